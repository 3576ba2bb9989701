/* Eight float64 lanes in a zmm register. */
#pragma once

#include <immintrin.h>

#include "vector.h"

#define REAL_TYPE PYCONV_FLOAT64
#define LANES 8
#define REGISTERS 32
#define HAS_STREAMS

typedef double real;
typedef real vec __attribute__((vector_size(64)));

INLINE __mmask8 first_lanes(int n) { return (__mmask8)((1u << n) - 1); }

INLINE vec vec_splat(real x) { return _mm512_set1_pd(x); }
INLINE vec vec_fma(vec a, vec b, vec c) { return _mm512_fmadd_pd(a, b, c); }
INLINE vec vec_accumulate(vec a, vec b, vec sum) { return FMA_IN_PLACE("pd", a, b, sum); }
#define vec_accumulate_from(p, b, sum) FMA_BROADCAST("vfmadd231pd", 8, p, b, sum)
INLINE vec vec_max(vec a, vec b) { return _mm512_max_pd(a, b); }
INLINE vec vec_min(vec a, vec b) { return _mm512_min_pd(a, b); }
INLINE vec vec_load(const void *p) { return _mm512_loadu_pd(p); }
INLINE void vec_store(void *p, vec v) { _mm512_storeu_pd(p, v); }
INLINE void vec_stream(void *p, vec v) { _mm512_stream_pd(p, v); }
INLINE vec vec_load_part(const void *p, int n) { return _mm512_maskz_loadu_pd(first_lanes(n), p); }
INLINE void vec_store_part(void *p, vec v, int n) { _mm512_mask_storeu_pd(p, first_lanes(n), v); }

typedef int64_t lane_index __attribute__((vector_size(64)));

INLINE lane_index lane_index_load(const int32_t *p) {
  return (lane_index)_mm512_cvtepi32_epi64(_mm256_loadu_si256((const void *)p));
}
INLINE vec vec_permute(vec v, lane_index index) { return _mm512_permutexvar_pd((__m512i)index, v); }

INLINE vec vec_evens(vec a, vec b) {
  return _mm512_permutex2var_pd(a, _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14), b);
}

INLINE vec vec_flip_blocks(vec v) {
  const __m128i order = _mm_setr_epi8(0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15);
  return (vec)_mm512_shuffle_epi8((__m512i)v, _mm512_broadcast_i32x4(order));
}

/* One round transposes the 2x2 block within each 128-bit quarter of two rows:
 *
 *   a0 a1  ->  a0 b0
 *   b0 b1      a1 b1
 *
 * Two more transpose the quarters of rows i, i + 2, i + 4 and i + 6:
 *
 *   A0 A1 A2 A3      A0 A2 B0 B2      A0 B0 C0 D0
 *   B0 B1 B2 B3  ->  A1 A3 B1 B3  ->  A1 B1 C1 D1
 *   C0 C1 C2 C3      C0 C2 D0 D2      A2 B2 C2 D2
 *   D0 D1 D2 D3      C1 C3 D1 D3      A3 B3 C3 D3 */
INLINE void vec_transpose(vec v[LANES]) {
  UNROLLED for (int i = 0; i < 8; i += 2) {
    const vec even = _mm512_unpacklo_pd(v[i], v[i + 1]);
    v[i + 1] = _mm512_unpackhi_pd(v[i], v[i + 1]);
    v[i] = even;
  }
  UNROLLED for (int i = 0; i < 2; i++) {
    const vec ab0 = _mm512_shuffle_f64x2(v[i], v[i + 2], 0x88);
    const vec ab1 = _mm512_shuffle_f64x2(v[i], v[i + 2], 0xdd);
    const vec cd0 = _mm512_shuffle_f64x2(v[i + 4], v[i + 6], 0x88);
    const vec cd1 = _mm512_shuffle_f64x2(v[i + 4], v[i + 6], 0xdd);
    v[i] = _mm512_shuffle_f64x2(ab0, cd0, 0x88);
    v[i + 2] = _mm512_shuffle_f64x2(ab1, cd1, 0x88);
    v[i + 4] = _mm512_shuffle_f64x2(ab0, cd0, 0xdd);
    v[i + 6] = _mm512_shuffle_f64x2(ab1, cd1, 0xdd);
  }
}

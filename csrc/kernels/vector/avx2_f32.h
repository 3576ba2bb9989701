/* Eight float32 lanes in a ymm register. */
#pragma once

#include "avx2_bytes.h"

#define REAL_TYPE PYCONV_FLOAT32
#define LANES 8
#define REGISTERS 16
#define HAS_HALVES

typedef float real;
typedef real vec __attribute__((vector_size(32)));
typedef uint32_t words __attribute__((vector_size(32)));

INLINE vec vec_splat(real x) { return _mm256_set1_ps(x); }
INLINE vec vec_fma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec vec_accumulate(vec a, vec b, vec sum) { return FMA_IN_PLACE("ps", a, b, sum); }
INLINE vec vec_max(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec vec_min(vec a, vec b) { return _mm256_min_ps(a, b); }
INLINE vec vec_load(const void *p) { return _mm256_loadu_ps(p); }
INLINE void vec_store(void *p, vec v) { _mm256_storeu_ps(p, v); }
INLINE vec vec_load_part(const void *p, int n) { return _mm256_maskload_ps(p, first_words(n)); }
INLINE void vec_store_part(void *p, vec v, int n) { store_bytes(p, (__m256i)v, 4 * n); }

typedef int32_t lane_index __attribute__((vector_size(32)));

INLINE lane_index lane_index_load(const int32_t *p) {
  return (lane_index)_mm256_loadu_si256((const void *)p);
}
INLINE vec vec_permute(vec v, lane_index index) {
  return _mm256_permutevar8x32_ps(v, (__m256i)index);
}

/* On AMD cores, only the shuffle of bytes takes an index and leaves a multiplier free. As an
 * intrinsic, its casts would cost GCC two registers. */
#define HAS_NEAR_PERMUTE
INLINE lane_index near_index(lane_index lanes) { return lanes * 0x04040404 + 0x03020100; }
INLINE vec vec_permute_near(vec v, const lane_index *index) {
  __asm__("vpshufb %1, %0, %0" : "+x"(v) : "m"(*index));
  return v;
}

/* a0 a2 b0 b2 a4 a6 b4 b6, and then the middle quarters change places. */
INLINE vec vec_evens(vec a, vec b) {
  return (vec)_mm256_permute4x64_pd((__m256d)_mm256_shuffle_ps(a, b, 0x88), 0xd8);
}

INLINE __m128i load_16_bit(const void *p, int n) {
  if (n == LANES) return _mm_loadu_si128(p);
  const __m128i pairs = _mm_maskload_epi32(p, _mm256_castsi256_si128(first_words(n / 2)));
  if (n % 2 == 0) return pairs;
  int16_t last;
  memcpy(&last, (const char *)p + 2 * (n - 1), 2);
  const __m128i lane = _mm_setr_epi16(0, 1, 2, 3, 4, 5, 6, 7);
  return pairs | (_mm_set1_epi16(last) & _mm_cmpeq_epi16(lane, _mm_set1_epi16((short)(n - 1))));
}

INLINE void store_16_bit(void *p, __m128i v, int n) {
  if (n == LANES) _mm_storeu_si128(p, v);
  else store_bytes(p, _mm256_castsi128_si256(v), 2 * n);
}

INLINE words halves_load(const void *p, int n) {
  return (words)_mm256_cvtepu16_epi32(load_16_bit(p, n));
}

INLINE void halves_store(void *p, words v, int n) {
  const __m128i low = _mm256_castsi256_si128((__m256i)v);
  store_16_bit(p, _mm_packus_epi32(low, _mm256_extracti128_si256((__m256i)v, 1)), n);
}

INLINE vec f16_load(const void *p, int n) { return _mm256_cvtph_ps(load_16_bit(p, n)); }

INLINE void f16_store(void *p, vec v, int n) {
  store_16_bit(p, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT), n);
}

/* Two rounds transpose the 4x4 block within each 128-bit half of four rows,
 * and a third the halves of rows i and i + 4:
 *
 *   a0 a1 a2 a3      a0 b0 a1 b1      a0 b0 c0 d0
 *   b0 b1 b2 b3  ->  a2 b2 a3 b3  ->  a1 b1 c1 d1        A0 A1  ->  A0 B0
 *   c0 c1 c2 c3      c0 d0 c1 d1      a2 b2 c2 d2        B0 B1      A1 B1
 *   d0 d1 d2 d3      c2 d2 c3 d3      a3 b3 c3 d3 */
INLINE void vec_transpose(vec v[LANES]) {
  UNROLLED for (int i = 0; i < 8; i += 4) {
    const vec ab0 = _mm256_unpacklo_ps(v[i], v[i + 1]), ab2 = _mm256_unpackhi_ps(v[i], v[i + 1]);
    const vec cd0 = _mm256_unpacklo_ps(v[i + 2], v[i + 3]);
    const vec cd2 = _mm256_unpackhi_ps(v[i + 2], v[i + 3]);
    v[i] = _mm256_shuffle_ps(ab0, cd0, 0x44);
    v[i + 1] = _mm256_shuffle_ps(ab0, cd0, 0xee);
    v[i + 2] = _mm256_shuffle_ps(ab2, cd2, 0x44);
    v[i + 3] = _mm256_shuffle_ps(ab2, cd2, 0xee);
  }
  UNROLLED for (int i = 0; i < 4; i++) {
    const vec low = _mm256_permute2f128_ps(v[i], v[i + 4], 0x20);
    v[i + 4] = _mm256_permute2f128_ps(v[i], v[i + 4], 0x31);
    v[i] = low;
  }
}

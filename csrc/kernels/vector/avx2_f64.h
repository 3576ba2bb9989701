/* Four float64 lanes in a ymm register. */
#pragma once

#include "avx2_bytes.h"

#define REAL_TYPE PYCONV_FLOAT64
#define LANES 4
#define REGISTERS 16

typedef double real;
typedef real vec __attribute__((vector_size(32)));

INLINE vec vec_splat(real x) { return _mm256_set1_pd(x); }
INLINE vec vec_fma(vec a, vec b, vec c) { return _mm256_fmadd_pd(a, b, c); }
INLINE vec vec_accumulate(vec a, vec b, vec sum) { return FMA_IN_PLACE("pd", a, b, sum); }
INLINE vec vec_max(vec a, vec b) { return _mm256_max_pd(a, b); }
INLINE vec vec_min(vec a, vec b) { return _mm256_min_pd(a, b); }
INLINE vec vec_load(const void *p) { return _mm256_loadu_pd(p); }
INLINE void vec_store(void *p, vec v) { _mm256_storeu_pd(p, v); }
INLINE vec vec_load_part(const void *p, int n) { return _mm256_maskload_pd(p, first_words(2 * n)); }
INLINE void vec_store_part(void *p, vec v, int n) { store_bytes(p, (__m256i)v, 8 * n); }

/* Each lane twice: AVX2 permutes by a variable only in 32-bit words. */
typedef int32_t lane_index __attribute__((vector_size(32)));

INLINE lane_index lane_index_load(const int32_t *p) {
  return (lane_index){p[0], p[0], p[1], p[1], p[2], p[2], p[3], p[3]};
}

INLINE vec vec_permute(vec v, lane_index index) {
  const lane_index words = 2 * index + (lane_index){0, 1, 0, 1, 0, 1, 0, 1};
  return (vec)_mm256_permutevar8x32_ps((__m256)v, (__m256i)words);
}

/* A shuffle of bytes reads its index from memory, which leaves the register to a sum. */
#define HAS_NEAR_PERMUTE
INLINE lane_index near_index(lane_index lanes) {
  return lanes * 0x08080808 + (lane_index)_mm256_set1_epi64x(0x0706050403020100);
}
INLINE vec vec_permute_near(vec v, const lane_index *index) {
  __asm__("vpshufb %1, %0, %0" : "+x"(v) : "m"(*index));
  return v;
}

INLINE vec vec_evens(vec a, vec b) { return _mm256_permute4x64_pd(_mm256_unpacklo_pd(a, b), 0xd8); }

INLINE vec vec_flip_blocks(vec v) {
  const __m128i order = _mm_setr_epi8(0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15);
  return (vec)_mm256_shuffle_epi8((__m256i)v, _mm256_broadcastsi128_si256(order));
}

/*   a0 a1 a2 a3      a0 b0 a2 b2      a0 b0 c0 d0
 *   b0 b1 b2 b3  ->  a1 b1 a3 b3  ->  a1 b1 c1 d1
 *   c0 c1 c2 c3      c0 d0 c2 d2      a2 b2 c2 d2
 *   d0 d1 d2 d3      c1 d1 c3 d3      a3 b3 c3 d3 */
INLINE void vec_transpose(vec v[LANES]) {
  const vec ab0 = _mm256_unpacklo_pd(v[0], v[1]), ab1 = _mm256_unpackhi_pd(v[0], v[1]);
  const vec cd0 = _mm256_unpacklo_pd(v[2], v[3]), cd1 = _mm256_unpackhi_pd(v[2], v[3]);
  v[0] = _mm256_permute2f128_pd(ab0, cd0, 0x20);
  v[1] = _mm256_permute2f128_pd(ab1, cd1, 0x20);
  v[2] = _mm256_permute2f128_pd(ab0, cd0, 0x31);
  v[3] = _mm256_permute2f128_pd(ab1, cd1, 0x31);
}

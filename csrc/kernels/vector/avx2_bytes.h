/* Partial loads and stores of a ymm register, for both AVX2 vector headers. */
#pragma once

#include <immintrin.h>

#include "vector.h"

INLINE __m256i first_words(int n) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(n), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

/* An even number of bytes under 32, by their binary digits: a masked store
 * costs tens of cycles on AMD cores, and has no 16-bit form. */
INLINE void store_bytes(void *to, __m256i v, int bytes) {
  char *p = to;
  __m128i rest = _mm256_castsi256_si128(v);
  if (bytes & 16) {
    _mm_storeu_si128((void *)p, rest);
    rest = _mm256_extracti128_si256(v, 1);
    p += 16;
  }
  uint64_t bits = (uint64_t)_mm_cvtsi128_si64(rest);
  if (bytes & 8) {
    memcpy(p, &bits, 8);
    bits = (uint64_t)_mm_extract_epi64(rest, 1);
    p += 8;
  }
  if (bytes & 4) {
    memcpy(p, &(uint32_t){(uint32_t)bits}, 4);
    bits >>= 32;
    p += 4;
  }
  if (bytes & 2) memcpy(p, &(uint16_t){(uint16_t)bits}, 2);
}

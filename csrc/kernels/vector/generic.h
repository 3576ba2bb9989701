/* 128-bit vectors of `real` in the compiler's own vector types: SSE2 on x86-64,
 * and whatever another 64-bit CPU has. */
#pragma once

#include "vector.h"

typedef real vec __attribute__((vector_size(16)));

#define REGISTERS 15 /* of SSE2's 16: a product needs one before it is added */

INLINE vec vec_fma(vec a, vec b, vec c) { return a * b + c; }

INLINE vec vec_accumulate(vec a, vec b, vec sum) { return vec_fma(a, b, sum); }

INLINE vec vec_splat(real x) {
  vec v = {0};
  UNROLLED for (int j = 0; j < LANES; j++) v[j] = x;
  return v;
}

typedef __typeof__((vec){0} < (vec){0}) vec_mask;

INLINE vec vec_select(vec_mask where, vec a, vec b) {
  return (vec)((where & (vec_mask)a) | (~where & (vec_mask)b));
}

INLINE vec vec_max(vec a, vec b) { return vec_select(a > b, a, b); }
INLINE vec vec_min(vec a, vec b) { return vec_select(a < b, a, b); }

INLINE vec vec_load(const void *p) {
  vec v;
  memcpy(&v, p, sizeof v);
  return v;
}

INLINE void vec_store(void *p, vec v) { memcpy(p, &v, sizeof v); }

/* Not inlined: it is rare, and long. */
static __attribute__((noinline, unused)) vec vec_load_few(const void *p, int n) {
  vec v = {0};
  UNROLLED for (int j = 0; j < LANES - 1; j++) {
    real x = 0;
    if (j < n) memcpy(&x, (const char *)p + j * sizeof x, sizeof x);
    v[j] = x;
  }
  return v;
}

INLINE vec vec_load_part(const void *p, int n) {
  return __builtin_expect(n == LANES, true) ? vec_load(p) : vec_load_few(p, n);
}

INLINE void vec_store_part(void *p, vec v, int n) {
  UNROLLED for (int j = 0; j < LANES - 1; j++) {
    if (j < n) memcpy((char *)p + j * sizeof(real), &(real){v[j]}, sizeof(real));
  }
}

typedef __typeof__(_Generic((real)0, float: (int32_t)0, double: (int64_t)0)) lane_number;
typedef lane_number lane_index __attribute__((vector_size(16)));

INLINE lane_index lane_index_load(const int32_t *p) {
  lane_index index = {0};
  UNROLLED for (int j = 0; j < LANES; j++) index[j] = p[j];
  return index;
}

INLINE vec vec_permute(vec v, lane_index index) {
  vec result = {0};
  UNROLLED for (int j = 0; j < LANES; j++) result[j] = v[index[j] & (LANES - 1)];
  return result;
}

INLINE vec vec_evens(vec a, vec b) {
  vec result = {0};
  UNROLLED for (int j = 0; j < LANES / 2; j++) result[j] = a[2 * j],
                                               result[LANES / 2 + j] = b[2 * j];
  return result;
}

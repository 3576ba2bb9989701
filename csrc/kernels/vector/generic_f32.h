/* Four float32 lanes on any CPU. */
#pragma once

#define REAL_TYPE PYCONV_FLOAT32
#define LANES 4
#define HAS_HALVES

typedef float real;

#include "generic.h"

typedef uint32_t words __attribute__((vector_size(16)));
typedef uint16_t halves __attribute__((vector_size(8)));

INLINE words halves_load(const void *p, int n) {
  halves v = {0};
  memcpy(&v, p, 2 * (size_t)n);
  return __builtin_convertvector(v, words);
}

INLINE void halves_store(void *p, words v, int n) {
  const halves narrow = __builtin_convertvector(v, halves);
  memcpy(p, &narrow, 2 * (size_t)n);
}

/* float16 has 13 fewer fraction bits than float32 and an exponent bias 112 lower.
 * Its subnormals are multiples of 2^-24, as are the float32 numbers from 0.5 to 1. */
enum { F16_SHIFT = 13, F16_REBIAS = 112 << 23, ONE_HALF_BITS = 0x3f000000 };

INLINE vec f16_load(const void *p, int n) {
  const words bits = halves_load(p, n), size = bits & 0x7fff;
  const words normal = (size << F16_SHIFT) + F16_REBIAS;
  vec v = vec_select(size < 0x400, (vec)(size | ONE_HALF_BITS) - 0.5f, (vec)normal);
  v = vec_select(size >= 0x7c00, (vec)(normal + F16_REBIAS), v);
  return (vec)((words)v | (bits & 0x8000) << 16);
}

INLINE void f16_store(void *p, vec v, int n) {
  const words size = (words)v & 0x7fffffff;
  const words normal = (size - F16_REBIAS + 0xfff + (size >> F16_SHIFT & 1)) >> F16_SHIFT;
  const words subnormal = (words)((vec)size + 0.5f) - ONE_HALF_BITS;
  const words not_finite = 0x7c00 | ((words)(v != v) & 0x200);
  vec bits = vec_select((vec)size < 0x1p-14f, (vec)subnormal, (vec)normal);
  bits = vec_select((vec)size < 0x1p16f, bits, (vec)not_finite);
  halves_store(p, (words)bits | ((words)v >> 16 & 0x8000), n);
}

/*   a0 a1 a2 a3      a0 b0 a1 b1      a0 b0 c0 d0
 *   b0 b1 b2 b3  ->  a2 b2 a3 b3  ->  a1 b1 c1 d1
 *   c0 c1 c2 c3      c0 d0 c1 d1      a2 b2 c2 d2
 *   d0 d1 d2 d3      c2 d2 c3 d3      a3 b3 c3 d3 */
INLINE void vec_transpose(vec v[LANES]) {
  const vec a = v[0], b = v[1], c = v[2], d = v[3];
  const vec ab0 = {a[0], b[0], a[1], b[1]}, ab2 = {a[2], b[2], a[3], b[3]};
  const vec cd0 = {c[0], d[0], c[1], d[1]}, cd2 = {c[2], d[2], c[3], d[3]};
  v[0] = (vec){ab0[0], ab0[1], cd0[0], cd0[1]};
  v[1] = (vec){ab0[2], ab0[3], cd0[2], cd0[3]};
  v[2] = (vec){ab2[0], ab2[1], cd2[0], cd2[1]};
  v[3] = (vec){ab2[2], ab2[3], cd2[2], cd2[3]};
}

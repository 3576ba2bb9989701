/* Two float64 lanes on any CPU. */
#pragma once

#define REAL_TYPE PYCONV_FLOAT64
#define LANES 2

typedef double real;

#include "generic.h"

INLINE vec vec_flip_blocks(vec v) {
  typedef uint16_t halves __attribute__((vector_size(16)));
  const halves h = (halves)v;
  return (vec)(halves){h[0], h[2], h[1], h[3], h[4], h[6], h[5], h[7]};
}

INLINE void vec_transpose(vec v[LANES]) {
  const vec a = v[0], b = v[1];
  v[0] = (vec){a[0], b[0]};
  v[1] = (vec){a[1], b[1]};
}

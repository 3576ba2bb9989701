/* What the two stencil kernels are compiled for. Include a vector header first. */
#pragma once

#include "kernels/shared/heights.h"
#include "row_prefetch.h"

/* One vector's sums wait for each other, and two fill whole cache lines of a half type. */
enum { STENCIL_VECTORS = REGISTERS == 32 ? 2 : 1 };

typedef struct stencil_shape {
  pyconv_dtype type; /* of A */
  int lines, taps;
  bool rolls;  /* neighbouring positions share columns of A */
  int vectors; /* side by side */
  bool plain;  /* they are whole; forward, they are not added, and leave as A's type */
  bool fused;
} stencil_shape;

INLINE stencil_shape plain_stencil(stencil_shape shape, int vectors) {
  shape.vectors = vectors, shape.plain = true;
  return shape;
}

#define EACH_VECTOR(v) UNROLLED for (int v = 0; v < shape.vectors; v++)

INLINE vec stencil_load(stencil_shape shape, pyconv_dtype type, uint64_t from, int vector,
                        int lanes) {
  const char *at = (const char *)from + vector * LANES * size_of(type);
  if (shape.plain) return load_as(type, at, LANES);
  return type == REAL_TYPE ? vec_load_part(at, lanes) : load_as(type, at, lanes);
}

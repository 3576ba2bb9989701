/* Transposes between two to four planes and their interleaved form, as an image's colours lie.
 * A square network would leave most of its lanes empty. Include a vector header first.
 *
 *   r0 g0 b0 r1 | g1 b1 r2 g2 | b2 r3 g3 b3   <->   r0 r1 r2 r3 | g0 g1 g2 g3 | b0 b1 b2 b3
 *
 * Each vector on one side is a blend of one permute of each vector on the other. */
#pragma once

#include "kernels/shared/elements.h"

enum { MAX_PLANES = 4 };

INLINE vec interleaved_vector(const vec *from, int planes, int which, bool interleave) {
  int32_t elements[LANES];
  UNROLLED for (int j = 0; j < LANES; j++) {
    const int flat = which * LANES + j;
    elements[j] = interleave ? flat % planes * LANES + flat / planes : j * planes + which;
  }
  const lane_index index = lane_index_load(elements);
  lane_index bits = {0};
  UNROLLED for (int i = 0; i < planes; i++) {
    bits |= (lane_index)vec_permute(from[i], index % LANES) & (index / LANES == i);
  }
  return (vec)bits;
}

INLINE void interleave_as(const move *m, int64_t pixels, int planes, bool interleave) {
  const int64_t to_next = interleave ? VEC_BYTES : m->to_row,
                from_next = interleave ? m->from_col : VEC_BYTES;
  char *to = m->to;
  const char *from = m->from;
  for (; pixels; pixels -= LANES) {
    vec v[MAX_PLANES];
    UNROLLED for (int i = 0; i < planes; i++) v[i] = vec_load(from + i * from_next);
    UNROLLED for (int i = 0; i < planes; i++) {
      vec_store(to + i * to_next, interleaved_vector(v, planes, i, interleave));
    }
    to += (interleave ? planes : 1) * VEC_BYTES, from += (interleave ? 1 : planes) * VEC_BYTES;
  }
}

INLINE void interleave_planes(const move *m, int64_t pixels, int64_t planes, bool interleave) {
  if (planes == 2) interleave_as(m, pixels, 2, interleave);
  else if (planes == 3) interleave_as(m, pixels, 3, interleave);
  else interleave_as(m, pixels, 4, interleave);
}

INLINE bool can_interleave(int64_t planes, int64_t pixel_pitch) {
  return planes > 1 && planes <= MAX_PLANES && planes < LANES &&
         pixel_pitch == planes * (int64_t)sizeof(real);
}

/* Does the whole vectors of a transpose of this kind, and takes them off `m`. */
static void interleave(move *m) {
  if (m->to_type != REAL_TYPE || m->from_type != REAL_TYPE) return;
  if (can_interleave(m->cols, m->to_row)) {
    const int64_t pixels = m->rows / LANES * LANES;
    interleave_planes(m, pixels, m->cols, true);
    m->rows -= pixels, m->to += pixels * m->to_row, m->from += pixels * m->from_row;
  } else if (can_interleave(m->rows, m->from_col)) {
    const int64_t pixels = m->cols / LANES * LANES;
    interleave_planes(m, pixels, m->rows, false);
    m->cols -= pixels, m->to += pixels * m->to_col, m->from += pixels * m->from_col;
  }
}

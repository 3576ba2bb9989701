/* The loop of `depthwise_weights` for three lines of at most three taps. It takes a column of A at
 * a time, and B rolls, as in stencil_weights.h. Include a vector header first. */
#pragma once

#include "steps.h"

/* One column of A, in every line, times b[row] for the rows from `first` to `last`. */
INLINE void long_stencil_column(depthwise_state *s, depthwise_shape shape, uint64_t at,
                                const vec *b, int first, int last, bool plain) {
  if (__builtin_expect(at >= s->window_bytes, false)) return;
  UNROLLED for (int line = 0; line < shape.lines; line++) {
    if (!plain && !(s->present >> line & 1)) continue;
    const char *from = (const char *)(s->window + (uint64_t)(line * s->a_line) + at);
    const vec a = depthwise_load(s, shape, from, !plain);
    UNROLLED for (int row = first; row <= last; row++) {
      s->sums[line][row] = vec_accumulate(a, b[row], s->sums[line][row]);
    }
  }
}

INLINE vec long_stencil_step(depthwise_state *s, depthwise_shape shape, bool plain) {
  if (plain) return vec_load(s->b);
  if (REGISTERS == 16 && shape.grouped) OPAQUE(s->b_lanes); /* no room to keep a second mask */
  return vec_load_part(s->b, shape.grouped ? s->b_lanes : s->a_lanes);
}

/* B has no step for the rows before `first`, at the end, or for those after `last`, at the start.
 */
INLINE void long_stencil_roll(depthwise_state *s, depthwise_shape shape, vec *b, int first,
                              int last, bool plain) {
  UNROLLED for (int row = last; row > 0; row--) b[row] = b[row - 1];
  if (!first) b[0] = long_stencil_step(s, shape, plain), s->b += s->b_step;
  long_stencil_column(s, shape, s->at, b, first, last, plain);
  s->at += (uint64_t)s->a_row;
}

INLINE void long_stencil(depthwise_state *s, depthwise_shape shape, int64_t depth, bool plain) {
  const int last = shape.rows - 1;
  vec b[STENCIL_TAPS];
  if (last && s->a_row == s->a_step && depth >= last) {
    UNROLLED for (int i = 0; i < last; i++) long_stencil_roll(s, shape, b, 0, i, plain);
    ROLLED for (depth -= last; depth; depth--) long_stencil_roll(s, shape, b, 0, last, plain);
    UNROLLED for (int i = 1; i <= last; i++) long_stencil_roll(s, shape, b, i, last, plain);
    return;
  }
  ROLLED for (; depth; depth--, s->at += (uint64_t)s->a_step, s->b += s->b_step) {
    const vec step = long_stencil_step(s, shape, plain);
    UNROLLED for (int row = 0; row <= last; row++) {
      b[row] = step;
      long_stencil_column(s, shape, s->at + (uint64_t)(row * s->a_row), b, row, row, plain);
    }
  }
}

/* One entry of the batch. It is plain if every line is present and every lane is used. */
INLINE void stencil_entry(depthwise_state *s, depthwise_shape shape, int64_t depth) {
  if (s->present == (1u << shape.lines) - 1 && s->whole_bytes && s->b_lanes == LANES)
    long_stencil(s, shape, depth, true);
  else long_stencil(s, shape, depth, false);
}

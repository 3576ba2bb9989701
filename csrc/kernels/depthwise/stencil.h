/* A depthwise filter of at most 3x3 taps, which stays in registers while one vector of channels
 * runs along a row. Include a vector header first.
 *
 * A tile of `depthwise` spends more instructions around so few multiplies than on them. Here the
 * sums roll instead: each column of A finishes one of them, continues the next, and starts another.
 *
 *   A:  a0 a1 a2 a3 a4        At a2, c0 is stored and c2 is begun. A strided or
 *   c0  b0 b1 b2              dilated filter shares no column, and so takes one
 *   c1     b0 b1 b2           sum at a time, in the same order.
 *   c2        b0 b1 b2 */
#pragma once

#include "kernels/shared/register_epilogue.h"
#include "steps.h"

typedef struct stencil_shape {
  int lines, taps;
  bool rolls;
  bool plain; /* the vector is whole, and is neither added nor streamed */
  bool fused;
} stencil_shape;

typedef struct stencil_state {
  vec b[STENCIL_TAPS][STENCIL_TAPS]; /* by line and tap */
  vec sums[STENCIL_TAPS];            /* by the tap that they take next */
  uint64_t lines[STENCIL_TAPS], window_bytes;
  int lanes;
} stencil_state;

INLINE vec stencil_load(const stencil_state *s, stencil_shape shape, uint64_t from) {
  return shape.plain ? vec_load((const char *)from) : vec_load_part((const char *)from, s->lanes);
}

/* The column at `at` times the taps from `first` to `last`, each into its own sum. */
INLINE void stencil_column(stencil_state *s, stencil_shape shape, uint64_t at, int first,
                           int last) {
  if (__builtin_expect(at >= s->window_bytes, false)) return;
  UNROLLED for (int line = 0; line < shape.lines; line++) {
    vec a = stencil_load(s, shape, s->lines[line] + at);
    if (first < last) IN_REGISTER(a);
    UNROLLED for (int tap = first; tap <= last; tap++) {
      s->sums[tap] = vec_fma(a, s->b[line][tap], s->sums[tap]);
    }
  }
}

INLINE void stencil_roll(stencil_state *s, stencil_shape shape, uint64_t at, int last) {
  UNROLLED for (int tap = last; tap >= 0; tap--) s->sums[tap] = tap ? s->sums[tap - 1] : vec_zero();
  stencil_column(s, shape, at, 0, last);
}

INLINE vec stencil_sum(stencil_state *s, stencil_shape shape, uint64_t at, uint64_t step) {
  UNROLLED for (int tap = 0; tap < shape.taps; tap++, at += step) {
    s->sums[tap] = tap ? s->sums[tap - 1] : vec_zero();
    stencil_column(s, shape, at, tap, tap);
  }
  return s->sums[shape.taps - 1];
}

INLINE void stencil_row(const lane_product *call, const depthwise_place *place, int64_t rows,
                        stencil_shape shape) {
  const product *p = &call->product;
  stencil_state s;
  s.window_bytes = (uint64_t)call->window_bytes, s.lanes = shape.plain ? LANES : place->lanes;
  UNROLLED for (int line = 0; line < shape.lines; line++) {
    s.lines[line] = place->window + (uint64_t)p->batch[line].a;
    UNROLLED for (int tap = 0; tap < shape.taps; tap++) {
      s.b[line][tap] =
          stencil_load(&s, shape, (uintptr_t)(place->b + p->batch[line].b + tap * p->b_step));
    }
  }
  const bool fused = shape.plain ? shape.fused : call->product.epilogue != NULL,
             add = !shape.plain && p->add, bypass = !shape.plain && call->bypass;
  const loaded_epilogue f =
      fused ? load_epilogue(call->product.epilogue, place->b - p->b, s.lanes, false)
            : (loaded_epilogue){0};
  const uint64_t a_row = (uint64_t)p->a_row, a_step = (uint64_t)p->a_step;
  const int64_t c_row = p->c_row;
  uint64_t at = place->at;
  const int lead = shape.rolls ? shape.taps - 1 : 0; /* columns before the first sum is done */
  UNROLLED for (int tap = 0; tap < lead; tap++, at += a_row) stencil_roll(&s, shape, at, tap);
  ROLLED for (char *c = place->c; rows; rows--, at += a_row, c += c_row) {
    if (shape.rolls) stencil_roll(&s, shape, at, shape.taps - 1);
    vec sum = shape.rolls ? s.sums[shape.taps - 1] : stencil_sum(&s, shape, at, a_step);
    if (fused) sum = apply_in_registers(&f, sum, c, s.lanes);
    if (bypass) stream_reals(c, sum);
    else put_reals(c, sum, s.lanes, add);
  }
}

INLINE void stencil_columns(const lane_product *call, depthwise_place at, int64_t rows, int lines,
                            int taps, bool rolls) {
  const product *p = &call->product;
  const bool plain = !call->bypass && !p->add, prefetches = looks_ahead(call);
  while (take_lanes(&at, NULL, p->n)) {
    if (prefetches) prefetch_for_rows(call, &at, rows);
    if (!plain || at.lanes < LANES)
      stencil_row(call, &at, rows, (stencil_shape){lines, taps, rolls, false, false});
    else if (call->product.epilogue)
      stencil_row(call, &at, rows, (stencil_shape){lines, taps, rolls, true, true});
    else stencil_row(call, &at, rows, (stencil_shape){lines, taps, rolls, true, false});
    pass_lanes(&at, false);
  }
}

#define DEFINE_STENCIL(lines, taps, rolls)                                                         \
  static void stencil_##lines##x##taps##_##rolls(const lane_product *restrict call,                \
                                                 const depthwise_place *at, int64_t rows) {        \
    stencil_columns(call, *at, rows, lines, taps, rolls);                                          \
  }
#define NAME_STENCIL(lines, taps, rolls) [lines][taps][rolls] = stencil_##lines##x##taps##_##rolls,
#define STENCILS_OF(lines, X)                                                                      \
  X(lines, 1, 0) X(lines, 2, 0) X(lines, 2, 1) X(lines, 3, 0) X(lines, 3, 1)

UP_TO(3, STENCILS_OF, DEFINE_STENCIL)

static void (*const stencils[][STENCIL_TAPS + 1][2])(const lane_product *, const depthwise_place *,
                                                     int64_t) = {
    UP_TO(3, STENCILS_OF, NAME_STENCIL)};

static void stencil(const lane_product *call) {
  const product *p = &call->product;
  const bool rolls = p->depth > 1 && p->a_row == p->a_step;
  even_rows split = even_rows_of(p->m, call->tallest);
  for (int64_t i = 0, rows; i < p->m; i += rows) {
    rows = next_rows(&split);
    const depthwise_place at = place_of_row(call, i);
    stencils[p->count][p->depth][rolls](call, &at, rows);
  }
  if (call->bypass) stream_fence();
}

/* The inner loop of a GEMM whose multiplies take one lane of a register, as NEON's do. A is loaded
 * in vectors too, along whichever axis its elements are adjacent:
 *
 *   along the depth   a vector of each row serves LANES steps     7x3: 19 loads for 84 multiplies
 *   along the rows    a vector serves LANES rows of one step      7x3: 5 loads for 21
 *
 * The order of a sum is the same either way, and in the steps that load single elements. */
#pragma once

#include "tile.h"

#define GEMM_KIND GEMM_BY_LANE

/* X(vectors, tallest): the accumulators, a vector of each row, and two of B fill the registers. */
#define TILE_WIDTHS(X) X(1, 14) X(2, 10) X(3, 7) X(4, 6) X(5, 5) X(6, 4) X(7, 3) X(8, 3)

enum { STEPS_PER_PREFETCH = 4 };

typedef struct tile_cursor {
  const char *a, *b;
  int64_t a_row, a_step, b_step;
} tile_cursor;

/* One row of B. Row i of the tile takes lane `lanes[i]` of `factors[i]`. */
INLINE void lane_step(tile_sums *s, tile_cursor *t, const vec *factors, const int *lanes, int rows,
                      int vectors) {
  UNROLLED for (int j = 0; j < vectors; j++) {
    const vec b = vec_load(t->b + j * VEC_BYTES);
    UNROLLED for (int i = 0; i < rows; i++) s->sums[i][j] =
        vec_accumulate_lane(b, factors[i], lanes[i], s->sums[i][j]);
  }
  t->b += t->b_step;
  OPAQUE(t->b);
}

INLINE void steps_along_depth(tile_sums *s, tile_cursor *t, int rows, int vectors) {
  vec factors[MAX_TILE_ROWS];
  int lanes[MAX_TILE_ROWS];
  const char *a = t->a;
  UNROLLED for (int i = 0; i < rows; i++, a += t->a_row) {
    OPAQUE(a);
    factors[i] = vec_load(a);
  }
  UNROLLED for (int lane = 0; lane < LANES; lane++) {
    UNROLLED for (int i = 0; i < rows; i++) lanes[i] = lane;
    lane_step(s, t, factors, lanes, rows, vectors);
  }
  t->a += VEC_BYTES;
}

/* The last vector overlaps the one before it, so that nothing beyond the rows is read. */
INLINE void step_along_rows(tile_sums *s, tile_cursor *t, int rows, int vectors) {
  vec factors[MAX_TILE_ROWS];
  int lanes[MAX_TILE_ROWS];
  UNROLLED for (int i = 0; i < rows; i++) {
    const int first = (int)min64(i / LANES * LANES, rows - LANES);
    factors[i] = i % LANES ? factors[i - 1] : vec_load(t->a + first * (int64_t)sizeof(real));
    lanes[i] = i - first;
  }
  lane_step(s, t, factors, lanes, rows, vectors);
  t->a += t->a_step;
}

INLINE void step_by_elements(tile_sums *s, tile_cursor *t, int rows, int vectors) {
  vec factors[MAX_TILE_ROWS];
  const char *a = t->a;
  UNROLLED for (int i = 0; i < rows; i++, a += t->a_row) {
    OPAQUE(a);
    factors[i] = vec_broadcast(a);
  }
  lane_step(s, t, factors, (int[MAX_TILE_ROWS]){0}, rows, vectors);
  t->a += t->a_step;
}

INLINE void tile_multiply(tile_sums *s, const product *p, const tile_place *at, int rows,
                          int vectors) {
  tile_cursor t = {.a_row = p->a_row, .a_step = p->a_step, .b_step = p->b_step};
  prefetcher ahead = at->ahead;
  for (const offset_pair *entry = p->batch, *end = entry + p->count; entry < end; entry++) {
    t.a = at->a + entry->a, t.b = at->b + entry->b;
    int64_t left = p->depth;
    if (t.a_step == sizeof(real)) {
      ROLLED for (; left >= STEPS_PER_PREFETCH; left -= STEPS_PER_PREFETCH) {
        prefetch_next(&ahead);
        UNROLLED for (int i = 0; i < STEPS_PER_PREFETCH; i += LANES)
            steps_along_depth(s, &t, rows, vectors);
      }
    } else if (t.a_row == sizeof(real) && rows >= LANES) {
      ROLLED for (; left >= STEPS_PER_PREFETCH; left -= STEPS_PER_PREFETCH) {
        prefetch_next(&ahead);
        UNROLLED for (int i = 0; i < STEPS_PER_PREFETCH; i++) step_along_rows(s, &t, rows, vectors);
      }
    }
    ROLLED for (; left; left--) step_by_elements(s, &t, rows, vectors);
  }
}

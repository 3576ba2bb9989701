/* Lane-wise products with many rows and short sums: a depthwise filter's forward pass.
 * Include a vector header first.
 *
 * Columns are the inner loop, so that channels-last memory is walked almost in order. */
#pragma once

#include "fusion.h"
#include "slide_steps.h"

INLINE void slide_tile(const lane_product *call, const slide_place *at, slide_shape shape) {
  const product *p = &call->product;
  const int rows = shape.rows;
  const bool scalar = shape.scalar, grouped = shape.grouped;
  slide_state s;
  slide_start(&s, shape, call, at);
  for (const offset_pair *entry = p->batch, *end = entry + p->count; entry < end; entry++) {
    for (int input = 0; input < (grouped ? call->groups->inputs : 1); input++) {
      s.window = at->window + entry->a + slide_take_input(&s, shape, call, input);
      s.at = at->at, s.b = at->b + entry->b + input * call->input_stride;
      slide_entry(&s, shape, p->depth);
    }
  }
  if (call->fusion) {
    const fuser f = fuser_of(call->fusion, at->b - p->b, at->lanes, scalar);
    const char *c = at->c;
    UNROLLED for (int i = 0; i < rows; i++, c += p->c_row) {
      OPAQUE(c);
      s.sums[0][i] = fuse(&f, s.sums[0][i], c, at->lanes);
    }
  }
#ifdef HAS_STREAMS
  if (!scalar && !grouped && call->bypass) {
    char *c = at->c;
    UNROLLED for (int i = 0; i < rows; i++, c += p->c_row) {
      OPAQUE(c);
      vec_stream(c, s.sums[0][i]);
    }
    return;
  }
#endif
  slide_store(call, at->c, s.sums[0], rows, at->lanes);
}

/* One tile after another, through all columns: a short filter's tile is too brief for a call. */
INLINE void slide_columns(const lane_product *call, slide_place at, slide_shape shape) {
  const product *p = &call->product;
  const bool prefetches = looks_ahead(call);
  for (int64_t done = 0; done < p->n; done += at.lanes) {
    take_lanes(&at, shape.grouped ? call->groups : NULL, p->n - done);
    if (prefetches) prefetch_for_rows(call, &at, shape.rows);
    slide_tile(call, &at, shape);
    pass_lanes(&at, shape.scalar);
  }
}

enum { SLIDE_VECTOR, SLIDE_BROADCAST, SLIDE_GROUPS, SLIDE_SPREAD };

#define DEFINE_SLIDE(rows, kind)                                                                   \
  static void slide_tile_##rows##_##kind(const lane_product *restrict call,                        \
                                         const slide_place *at) {                                  \
    slide_columns(call, *at,                                                                       \
                  (slide_shape){rows, 1, 1, SLIDE_##kind == SLIDE_BROADCAST,                       \
                                SLIDE_##kind >= SLIDE_GROUPS, SLIDE_##kind == SLIDE_SPREAD});      \
  }
#define NAME_SLIDE(rows, kind) [SLIDE_##kind][rows] = slide_tile_##rows##_##kind,
#define SLIDE_TILES(X)                                                                             \
  UP_TO(SLIDE_ROWS, X, VECTOR)                                                                     \
  UP_TO(SLIDE_ROWS, X, BROADCAST) UP_TO(GROUP_ROWS, X, GROUPS) UP_TO(SLIDE_ROWS, X, SPREAD)

SLIDE_TILES(DEFINE_SLIDE)

static slide_function *const slide_tiles[][SLIDE_ROWS + 1] = {SLIDE_TILES(NAME_SLIDE)};

static void slide(const lane_product *call, bool broadcast) {
  const product *p = &call->product;
  const int kind = spreads(call->groups) ? SLIDE_SPREAD
                   : call->groups        ? SLIDE_GROUPS
                   : broadcast           ? SLIDE_BROADCAST
                                         : SLIDE_VECTOR;
  even_rows split =
      even_rows_of(p->m, min64(call->tallest, kind == SLIDE_GROUPS ? GROUP_ROWS : SLIDE_ROWS));
  for (int64_t i = 0, rows; i < p->m; i += rows) {
    rows = next_rows(&split);
    const slide_place at = place_of_row(call, i);
    slide_tiles[kind][rows](call, &at);
  }
  if (call->bypass) stream_fence();
}

/* Lane-wise products with many rows and short sums: a depthwise filter's forward pass.
 * Include a vector header first.
 *
 * Columns are the inner loop, so that channels-last memory is walked almost in order. */
#pragma once

#include "kernels/shared/register_epilogue.h"
#include "steps.h"

INLINE void depthwise_tile(const lane_product *call, const depthwise_place *at,
                           depthwise_shape shape) {
  const product *p = &call->product;
  const int rows = shape.rows;
  const bool scalar = shape.scalar, grouped = shape.grouped;
  depthwise_state s;
  depthwise_start(&s, shape, call, at);
  for (const offset_pair *entry = p->batch, *end = entry + p->count; entry < end; entry++) {
    for (int input = 0; input < (grouped ? call->groups->inputs : 1); input++) {
      s.window = at->window + entry->a + depthwise_take_input(&s, shape, call, input);
      s.at = at->at, s.b = at->b + entry->b + input * call->input_stride;
      depthwise_entry(&s, shape, p->depth);
    }
  }
  if (call->product.epilogue) {
    const loaded_epilogue f =
        load_epilogue(call->product.epilogue, at->b - p->b, at->lanes, scalar);
    const char *c = at->c;
    UNROLLED for (int i = 0; i < rows; i++, c += p->c_row) {
      OPAQUE(c);
      s.sums[0][i] = apply_in_registers(&f, s.sums[0][i], c, at->lanes);
    }
  }
  if (CAN_STREAM && !scalar && !grouped && call->bypass) {
    char *c = at->c;
    UNROLLED for (int i = 0; i < rows; i++, c += p->c_row) {
      OPAQUE(c);
      stream_reals(c, s.sums[0][i]);
    }
    return;
  }
  depthwise_store(call, at->c, s.sums[0], rows, at->lanes);
}

/* One tile after another, through all columns: a short filter's tile is too brief for a call. */
INLINE void depthwise_columns(const lane_product *call, depthwise_place at, depthwise_shape shape) {
  const product *p = &call->product;
  const bool prefetches = looks_ahead(call);
  while (take_lanes(&at, shape.grouped ? call->groups : NULL, p->n)) {
    if (prefetches) prefetch_for_rows(call, &at, shape.rows);
    depthwise_tile(call, &at, shape);
    pass_lanes(&at, shape.scalar);
  }
}

enum { DEPTHWISE_VECTOR, DEPTHWISE_SCALAR, DEPTHWISE_GROUPS, DEPTHWISE_BROADCAST };

#define DEFINE_DEPTHWISE(rows, kind)                                                               \
  static void depthwise_tile_##rows##_##kind(const lane_product *restrict call,                    \
                                             const depthwise_place *at) {                          \
    depthwise_columns(call, *at,                                                                   \
                      (depthwise_shape){rows, 1, 1, DEPTHWISE_##kind == DEPTHWISE_SCALAR,          \
                                        DEPTHWISE_##kind >= DEPTHWISE_GROUPS,                      \
                                        DEPTHWISE_##kind == DEPTHWISE_BROADCAST});                 \
  }
#define NAME_DEPTHWISE(rows, kind) [DEPTHWISE_##kind][rows] = depthwise_tile_##rows##_##kind,
#define DEPTHWISE_TILES(X)                                                                         \
  UP_TO(DEPTHWISE_ROWS, X, VECTOR)                                                                 \
  UP_TO(DEPTHWISE_ROWS, X, SCALAR) UP_TO(GROUP_ROWS, X, GROUPS) UP_TO(DEPTHWISE_ROWS, X, BROADCAST)

DEPTHWISE_TILES(DEFINE_DEPTHWISE)

static depthwise_function *const depthwise_tiles[][DEPTHWISE_ROWS + 1] = {
    DEPTHWISE_TILES(NAME_DEPTHWISE)};

static void depthwise(const lane_product *call, bool scalar) {
  const product *p = &call->product;
  const int kind = is_broadcast(call->groups) ? DEPTHWISE_BROADCAST
                   : call->groups             ? DEPTHWISE_GROUPS
                   : scalar                   ? DEPTHWISE_SCALAR
                                              : DEPTHWISE_VECTOR;
  even_rows split = even_rows_of(
      p->m, min64(call->tallest, kind == DEPTHWISE_GROUPS ? GROUP_ROWS : DEPTHWISE_ROWS));
  for (int64_t i = 0, rows; i < p->m; i += rows) {
    rows = next_rows(&split);
    const depthwise_place at = place_of_row(call, i);
    depthwise_tiles[kind][rows](call, &at);
  }
  if (call->bypass) stream_fence();
}

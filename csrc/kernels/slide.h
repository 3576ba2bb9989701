/* Lane-wise products with many rows and short sums: a depthwise filter's forward pass.
 * Include a vector header first.
 *
 * Columns are the inner loop, so that channels-last memory is walked almost in order. */
#pragma once

#include "fusion.h"
#include "slide_steps.h"

INLINE void slide_tile(const lane_product *call, const slide_place *at, int rows, bool scalar,
                       bool grouped) {
  const product *p = &call->product;
  const slide_shape shape = {rows, 1, 1, scalar, grouped};
  slide_state s;
  slide_start(&s, shape, call, at);
  for (const offset_pair *entry = p->batch, *end = entry + p->count; entry < end; entry++) {
    s.window = at->window + entry->a;
    for (int input = 0; input < (grouped ? call->groups->inputs : 1); input++) {
      if (grouped) s.index = lane_index_load(call->groups->index) + input;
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

static __attribute__((noinline)) void prefetch_for_rows(const lane_product *call, uint64_t a,
                                                        const char *c, int64_t rows,
                                                        bool new_line) {
  const product *p = &call->product;
  const lane_streams *next = &call->streams;
  lookahead_burst(p->ahead, rows * p->count * p->depth * (call->groups ? call->groups->inputs : 1));
  if (!new_line) return;
  for (int i = 0; i < next->count; i++) prefetch_pixels(a + next->a[i], p->a_row, rows);
  if (next->other) prefetch_pixels((uintptr_t)c + next->other, p->c_row, rows);
}

/* One tile after another, through all columns: a short filter's tile is too brief for a call. */
INLINE void slide_columns(const lane_product *call, slide_place at, int rows, bool scalar,
                          bool grouped) {
  const product *p = &call->product;
  const int64_t size = sizeof(real);
  const bool prefetches = call->streams.count || (p->ahead && p->ahead->next < p->ahead->end);
  for (int64_t done = 0; done < p->n; done += at.lanes) {
    take_lanes(&at, grouped ? call->groups : NULL, p->n - done);
    if (prefetches)
      prefetch_for_rows(call, at.window + at.at, at.c, rows, done * size % CACHE_LINE < VEC_BYTES);
    slide_tile(call, &at, rows, scalar, grouped);
    at.window += at.a_lanes * size, at.c += at.lanes * size;
    if (!scalar) at.b += at.lanes * size;
  }
}

enum { SLIDE_VECTOR, SLIDE_BROADCAST, SLIDE_GROUPS };

#define DEFINE_SLIDE(rows, kind)                                                                   \
  static void slide_tile_##rows##_##kind(const lane_product *restrict call,                        \
                                         const slide_place *at) {                                  \
    slide_columns(call, *at, rows, SLIDE_##kind == SLIDE_BROADCAST, SLIDE_##kind == SLIDE_GROUPS); \
  }
#define NAME_SLIDE(rows, kind) [SLIDE_##kind][rows] = slide_tile_##rows##_##kind,
#define SLIDE_TILES(X)                                                                             \
  UP_TO(SLIDE_ROWS, X, VECTOR) UP_TO(SLIDE_ROWS, X, BROADCAST) UP_TO(GROUP_ROWS, X, GROUPS)

SLIDE_TILES(DEFINE_SLIDE)

static slide_function *const slide_tiles[][SLIDE_ROWS + 1] = {SLIDE_TILES(NAME_SLIDE)};

static void slide(const lane_product *call, bool broadcast) {
  const product *p = &call->product;
  const int kind = call->groups ? SLIDE_GROUPS : broadcast ? SLIDE_BROADCAST : SLIDE_VECTOR;
  even_rows split =
      even_rows_of(p->m, min64(call->tallest, call->groups ? GROUP_ROWS : SLIDE_ROWS));
  for (int64_t i = 0, rows; i < p->m; i += rows) {
    rows = next_rows(&split);
    slide_place at = first_place(call);
    at.at += (uint64_t)(i * p->a_row), at.c += i * p->c_row;
    slide_tiles[kind][rows](call, &at);
  }
#ifdef HAS_STREAMS
  if (call->bypass) _mm_sfence();
#endif
}

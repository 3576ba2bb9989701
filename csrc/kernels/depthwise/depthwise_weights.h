/* Lane-wise products with few rows and long sums: a depthwise filter's gradient.
 * Include a vector header first.
 *
 * A few rows alone cannot hide the multiplier's latency. So a tile holds three lines of them,
 * which share each load of B, or else sums one line in several sets. */
#pragma once

#include "long_stencil.h"

#if GROUP_ROWS > 7
#define LONG_GROUP_ROWS 7
#else
#define LONG_GROUP_ROWS GROUP_ROWS
#endif

enum { TILE_LINES = 3 };

INLINE void long_tile(const lane_product *call, const depthwise_place *at, int rows, int lines,
                      bool grouped, bool broadcast) {
  const product *p = &call->product;
  const int room = grouped ? GROUP_ROWS : DEPTHWISE_ROWS;
  const int sets = lines > 1 ? 1 : 4 * rows <= room ? 4 : 2 * rows <= room ? 2 : 1;
  const depthwise_shape shape = {rows, lines, sets, false, grouped, broadcast};
  depthwise_state s;
  depthwise_start(&s, shape, call, at);
  const uint64_t window = at->window + depthwise_take_input(&s, shape, call, at->input);
  for (int64_t t = 0; t < p->count; t++) {
    s.present = lines > 1 || call->present ? call->present[t] >> at->line & at->line_mask : 1;
    if (lines == 1 && !s.present) continue;
    s.window = window + p->batch[t].a, s.at = at->at, s.b = at->b + p->batch[t].b;
    if (lines > 1 && rows <= STENCIL_TAPS) stencil_entry(&s, shape, p->depth);
    else depthwise_entry(&s, shape, p->depth);
    if (lines == 1) lookahead_burst(p->ahead, rows * p->depth);
  }
  UNROLLED for (int set = 1; set < sets; set++) {
    UNROLLED for (int i = 0; i < rows; i++) s.sums[0][i] += s.sums[set][i];
  }
  UNROLLED for (int line = 0; line < lines; line++) {
    if (lines == 1 || at->line_mask >> line)
      depthwise_store(call, at->c + line * call->c_line, s.sums[line], rows, at->lanes);
  }
}

/* Bit 0: grouped. Bit 1: several lines. Bit 2: broadcast. */
enum {
  LONG_LINE,
  LONG_GROUP_LINE,
  LONG_LINES,
  LONG_GROUP_LINES,
  LONG_BROADCAST_LINE = 5,
  LONG_BROADCAST_LINES = 7
};

#define DEFINE_LONG(rows, kind)                                                                    \
  static void depthwise_tile_##rows##_##kind(const lane_product *call,                             \
                                             const depthwise_place *at) {                          \
    long_tile(call, at, rows, LONG_##kind & 2 ? TILE_LINES : 1, LONG_##kind & 1, LONG_##kind & 4); \
  }
#define NAME_LONG(rows, kind) [LONG_##kind][rows] = depthwise_tile_##rows##_##kind,
#define LONG_TILES(X)                                                                              \
  UP_TO(DEPTHWISE_ROWS, X, LINE)                                                                   \
  UP_TO(LONG_GROUP_ROWS, X, GROUP_LINE)                                                            \
  UP_TO(LINE_ROWS, X, LINES)                                                                       \
  UP_TO(LINE_ROWS, X, GROUP_LINES)                                                                 \
  UP_TO(LONG_GROUP_ROWS, X, BROADCAST_LINE) UP_TO(LINE_ROWS, X, BROADCAST_LINES)

LONG_TILES(DEFINE_LONG)

static depthwise_function *const long_tiles[][DEPTHWISE_ROWS + 1] = {LONG_TILES(NAME_LONG)};

static void prefetch_for_entries(const lane_product *call, const depthwise_place *at) {
  const product *p = &call->product;
  for (const offset_pair *entry = p->batch; entry < p->batch + p->count; entry++)
    prefetch_beside(call, at, at->window + at->at + entry->a, at->b + entry->b, p->depth);
}

/* All inputs, lines and rows of one vector, while its operands are in L1. */
static void long_column(const lane_product *call, const depthwise_place *first, bool several) {
  const product *p = &call->product;
  const bool grouped = call->groups;
  const int kind = 4 * is_broadcast(call->groups) + 2 * several + grouped;
  const even_rows all_lines = even_rows_of(call->lines, several ? TILE_LINES : 1);
  const even_rows all_rows = even_rows_of(p->m, grouped ? LONG_GROUP_ROWS : DEPTHWISE_ROWS);
  depthwise_place at = {.b = first->b, .a_lanes = first->a_lanes, .lanes = first->lanes};
  for (; at.input < (grouped ? call->groups->inputs : 1); at.input++) {
    even_rows line_split = all_lines;
    for (int64_t line = 0, lines; line < call->lines; line += lines) {
      lines = next_rows(&line_split);
      at.line = (int)line, at.line_mask = (1u << lines) - 1;
      at.window = first->window + line * call->a_line;
      even_rows split = all_rows;
      for (int64_t i = 0, rows; i < p->m; i += rows) {
        rows = next_rows(&split);
        at.at = first->at + (uint64_t)(i * p->a_row);
        at.c = first->c + at.input * call->input_stride + line * call->c_line + i * p->c_row;
        if (several) lookahead_burst(p->ahead, lines * rows * p->count * p->depth);
        long_tiles[kind][rows](call, &at);
      }
    }
  }
}

static void depthwise_weights(const lane_product *call) {
  const product *p = &call->product;
  const bool several = call->lines > 1 && p->m <= LINE_ROWS;
  depthwise_place at = place_of_row(call, 0);
  while (take_lanes(&at, call->groups, p->n)) {
    if (call->later.count) prefetch_for_entries(call, &at);
    long_column(call, &at, several);
    pass_lanes(&at, false);
  }
}

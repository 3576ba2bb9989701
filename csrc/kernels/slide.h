/* Lane-wise products: a short filter slides along a line of vectors.
 * Include a vector header first.
 *
 *   A:  a0 a1 a2 a3 a4 a5        With b0, b1 and b2 in registers, each load of A
 *   c0  b0 b1 b2                 feeds up to three accumulators. The forward
 *   c1     b0 b1 b2              pass has pixels in C and taps in B; the weight
 *   c2        b0 b1 b2           gradient has taps in C and dy in B.
 *   c3           b0 b1 b2
 *
 * For groups of several channels, each load is permuted to give every output's
 * lane one input of its group, and the inputs take turns:
 *
 *   a0 a1 b0 b1  ->  a0 a0 b0 b0,  then  a1 a1 b1 b1 */
#pragma once

#include "elements.h"
#include "heights.h"
#include "lookahead.h"

/* The accumulators, SLIDE_TAPS vectors of B, one of A and an index fill the register file. */
#if REGISTERS == 32
#define SLIDE_ROWS 14
#define SLIDE_HEIGHTS UP_TO_14
#define GROUP_ROWS 10
#define GROUP_HEIGHTS UP_TO_10
#else
#define SLIDE_ROWS 10
#define SLIDE_HEIGHTS UP_TO_10
#define GROUP_ROWS 7
#define GROUP_HEIGHTS UP_TO_7
#endif

enum { SLIDE_TAPS = 4 };

/* What a tile is compiled for. */
typedef struct slide_shape {
  int rows, sets;
  bool scalar, grouped;
} slide_shape;

typedef struct slide_state {
  vec sums[SLIDE_TAPS][SLIDE_ROWS]; /* tap j adds to set j % sets */
  const char *a, *b;
  int64_t a_row, a_step, b_step;
  uintptr_t window, window_bytes;
  lane_index index;
} slide_state;

INLINE bool in_window(const slide_state *s, const char *a) {
  return (uintptr_t)a - s->window < s->window_bytes;
}

/* Multiplies the next `taps` steps. More than one needs a_row == a_step. */
INLINE void slide_loads(slide_state *s, slide_shape shape, int taps, int first_set, bool guarded) {
  static const vec zeros;
  vec b[SLIDE_TAPS];
  UNROLLED for (int j = 0; j < taps; j++, s->b += s->b_step) {
    b[j] = shape.scalar ? vec_broadcast(s->b) : vec_load(s->b);
  }
  const char *from = s->a;
  UNROLLED for (int i = 0; i < shape.rows + taps - 1; i++, from += s->a_row) {
    OPAQUE(from);
    const char *at = guarded && !in_window(s, from) ? (const char *)&zeros : from;
    if (guarded) OPAQUE(at); /* a conditional move, and not a branch */
    vec a = vec_load(at);
    if (shape.grouped) a = vec_permute(a, s->index);
    if (taps > 1) IN_REGISTER(a);
    UNROLLED for (int j = 0; j < taps; j++) {
      if (i - j < 0 || i - j >= shape.rows) continue;
      vec *sum = &s->sums[(first_set + j) % shape.sets][i - j];
      if (shape.grouped) *sum = vec_accumulate(a, b[j], *sum);
      else *sum = vec_fma(a, b[j], *sum);
    }
  }
  s->a += taps * s->a_step;
}

/* Beside a permute, checking each load costs little, and saves a second copy of the code. */
INLINE void slide_taps(slide_state *s, slide_shape shape, int taps, int first_set) {
  const char *last = s->a + (shape.rows + taps - 2) * s->a_row;
  if (shape.scalar || (!shape.grouped && in_window(s, s->a) && in_window(s, last)))
    slide_loads(s, shape, taps, first_set, false);
  else slide_loads(s, shape, taps, first_set, true);
}

INLINE void slide_entry(slide_state *s, slide_shape shape, int64_t left) {
  if (s->a_row == s->a_step) {
    for (; left >= SLIDE_TAPS; left -= SLIDE_TAPS) slide_taps(s, shape, SLIDE_TAPS, 0);
    if (left == 3) slide_taps(s, shape, 3, 0), left = 0;
    else if (left == 2) slide_taps(s, shape, 2, 0), left = 0;
  }
  for (; shape.sets > 1 && left >= shape.sets; left -= shape.sets) {
    UNROLLED for (int set = 0; set < shape.sets; set++) slide_taps(s, shape, 1, set);
  }
  ROLLED for (; left; left--) slide_taps(s, shape, 1, 0);
}

/* Where one tile lies. It has `lanes` columns; 0 stands for their total. */
typedef struct slide_place {
  const char *a, *b;
  char *c;
  int64_t window_start;
  int lanes;
} slide_place;

static void slide_store(const product *p, const slide_place *at, const vec *sums, int rows) {
  char *c = at->c;
  for (int i = 0; i < rows; i++, c += p->c_row) {
    if (at->lanes) put_reals(c, sums[i], at->lanes, p->add);
    else *(real *)c = vec_total(sums[i]) + (p->add ? *(real *)c : 0);
  }
}

INLINE void slide_tile(const lane_product *call, const slide_place *at, int rows, slide_mode mode,
                       bool grouped) {
  const product *p = &call->product;
  /* A few rows alone cannot hide the multiplier's latency. */
  const int room = grouped && REGISTERS < 32 ? GROUP_ROWS : SLIDE_ROWS;
  const int sets = mode != SLIDE_LONG ? 1 : 4 * rows <= room ? 4 : 2 * rows <= room ? 2 : 1;
  const slide_shape shape = {rows, sets, mode == SLIDE_BROADCAST, grouped};
  slide_state s;
  s.a_row = p->a_row, s.a_step = p->a_step, s.b_step = p->b_step;
  s.window_bytes = (uintptr_t)call->window_bytes;
  UNROLLED for (int set = 0; set < sets; set++) {
    UNROLLED for (int i = 0; i < rows; i++) s.sums[set][i] = vec_zero();
  }
  for (const offset_pair *entry = p->batch, *end = entry + p->count; entry < end; entry++) {
    s.window = (uintptr_t)(at->a + entry->a) + (uintptr_t)at->window_start;
    for (int input = 0; input < (grouped ? call->inputs : 1); input++) {
      if (grouped) s.index = lane_index_load(call->index) + (call->first_input + input);
      s.a = at->a + entry->a, s.b = at->b + entry->b + input * call->b_input;
      slide_entry(&s, shape, p->depth);
    }
    if (mode == SLIDE_LONG) lookahead_burst(p->ahead, rows * p->depth);
  }
  UNROLLED for (int set = 1; set < sets; set++) {
    UNROLLED for (int i = 0; i < rows; i++) s.sums[0][i] += s.sums[set][i];
  }
  if (at->lanes == LANES && !p->add) {
    const int64_t c_row = p->c_row;
    char *c = at->c;
    UNROLLED for (int i = 0; i < rows; i++, c += c_row) {
      OPAQUE(c);
      vec_store(c, s.sums[0][i]);
    }
    return;
  }
  vec sums[SLIDE_ROWS];
  UNROLLED for (int i = 0; i < rows; i++) sums[i] = s.sums[0][i];
  slide_store(p, at, sums, rows);
}

typedef void slide_function(const lane_product *, const slide_place *);

enum { KIND_VECTOR, KIND_BROADCAST, KIND_LONG, KIND_GROUPS, KIND_LONG_GROUPS };

#define MODE_VECTOR SLIDE_VECTOR, false
#define MODE_BROADCAST SLIDE_BROADCAST, false
#define MODE_LONG SLIDE_LONG, false
#define MODE_GROUPS SLIDE_VECTOR, true
#define MODE_LONG_GROUPS SLIDE_LONG, true
#define DEFINE_SLIDE(rows, kind)                                                                   \
  static void slide_tile_##rows##_##kind(const lane_product *call, const slide_place *at) {        \
    slide_tile(call, at, rows, MODE_##kind);                                                       \
  }
#define NAME_SLIDE(rows, kind) [KIND_##kind][rows] = slide_tile_##rows##_##kind,
#define SLIDE_TILES(X)                                                                             \
  SLIDE_HEIGHTS(X, VECTOR)                                                                         \
  SLIDE_HEIGHTS(X, BROADCAST)                                                                      \
  SLIDE_HEIGHTS(X, LONG) GROUP_HEIGHTS(X, GROUPS) UP_TO_7(X, LONG_GROUPS)

SLIDE_TILES(DEFINE_SLIDE)

static slide_function *const slide_tiles[][SLIDE_ROWS + 1] = {SLIDE_TILES(NAME_SLIDE)};

static void slide(const lane_product *call, slide_mode mode) {
  static const int tallest[] = {SLIDE_ROWS, SLIDE_ROWS, SLIDE_ROWS, GROUP_ROWS, 7};
  const product *p = &call->product;
  const bool is_long = mode >= SLIDE_LONG;
  const int kind = call->index ? KIND_GROUPS + is_long : is_long ? KIND_LONG : (int)mode;
  const int64_t lanes = call->index ? call->outputs_per_vector : LANES, size = sizeof(real);
  const int64_t a_lanes = call->index ? call->inputs_per_vector : LANES;
  const int64_t multiplies = p->count * p->depth * (call->index ? call->inputs : 1);
  even_rows split = even_rows_of(p->m, tallest[kind]);
  for (int64_t i = 0, rows; i < p->m; i += rows) {
    rows = next_rows(&split);
    slide_place at = {p->a + i * p->a_row, p->b, p->c + i * p->c_row,
                      call->window_start - i * p->a_row, 0};
    for (int64_t left = p->n; left > 0; left -= lanes) {
      if (!is_long) lookahead_burst(p->ahead, rows * multiplies);
      if (mode != SLIDE_TOTAL) at.lanes = (int)min64(left, lanes);
      slide_tiles[kind][rows](call, &at);
      at.a += a_lanes * size, at.c += lanes * size;
      if (mode != SLIDE_BROADCAST) at.b += lanes * size;
    }
  }
}

/* Lane-wise products: a short filter slides along a line of vectors.
 * Include a vector header first.
 *
 *   A:  a0 a1 a2 a3 a4 a5        With b0, b1 and b2 in registers, each load of A
 *   c0  b0 b1 b2                 feeds up to three accumulators. The forward
 *   c1     b0 b1 b2              pass has pixels in C and taps in B; the weight
 *   c2        b0 b1 b2           gradient has taps in C and dy in B.
 *   c3           b0 b1 b2 */
#pragma once

#include "elements.h"
#include "heights.h"
#include "lookahead.h"

/* The accumulators, SLIDE_TAPS vectors of B and one of A fill the register file. */
#if REGISTERS == 32
#define SLIDE_ROWS 14
#define SLIDE_HEIGHTS UP_TO_14
#else
#define SLIDE_ROWS 10
#define SLIDE_HEIGHTS UP_TO_10
#endif

enum { SLIDE_TAPS = 4 };

typedef struct slide_state {
  vec sums[SLIDE_TAPS][SLIDE_ROWS]; /* tap j adds to set j % sets */
  const char *a, *b;
  int64_t a_row, a_step, b_step;
} slide_state;

/* Multiplies the next `taps` steps. More than one needs a_row == a_step. */
INLINE void slide_taps(slide_state *s, int rows, int taps, int sets, int first_set, bool scalar) {
  vec b[SLIDE_TAPS];
  UNROLLED for (int j = 0; j < taps; j++, s->b += s->b_step) {
    b[j] = scalar ? vec_broadcast(s->b) : vec_load(s->b);
  }
  const char *from = s->a;
  UNROLLED for (int i = 0; i < rows + taps - 1; i++) {
    vec a = vec_load(from + i % 2 * s->a_row);
    if (taps > 1) IN_REGISTER(a);
    if (i % 2) {
      from += 2 * s->a_row;
      OPAQUE(from);
    }
    UNROLLED for (int j = 0; j < taps; j++) {
      if (i - j < 0 || i - j >= rows) continue;
      vec *sum = &s->sums[(first_set + j) % sets][i - j];
      *sum = vec_fma(a, b[j], *sum);
    }
  }
  s->a += taps * s->a_step;
}

INLINE void slide_entry(slide_state *s, int64_t left, int rows, int sets, bool scalar) {
  if (s->a_row == s->a_step) {
    for (; left >= SLIDE_TAPS; left -= SLIDE_TAPS) slide_taps(s, rows, SLIDE_TAPS, sets, 0, scalar);
    if (left == 3) slide_taps(s, rows, 3, sets, 0, scalar);
    else if (left == 2) slide_taps(s, rows, 2, sets, 0, scalar);
    else if (left == 1) slide_taps(s, rows, 1, sets, 0, scalar);
    return;
  }
  for (; sets > 1 && left >= sets; left -= sets) {
    UNROLLED for (int set = 0; set < sets; set++) slide_taps(s, rows, 1, sets, set, scalar);
  }
  ROLLED for (; left; left--) slide_taps(s, rows, 1, sets, 0, scalar);
}

/* One vector of `lanes` columns; 0 stands for their total. */
INLINE void slide_tile(const product *p, const char *a, const char *b, char *c, int lanes, int rows,
                       slide_mode mode) {
  /* A few rows alone cannot hide the multiplier's latency. */
  const int sets = mode != SLIDE_LONG       ? 1
                   : 4 * rows <= SLIDE_ROWS ? 4
                   : 2 * rows <= SLIDE_ROWS ? 2
                                            : 1;
  slide_state s;
  s.a_row = p->a_row, s.a_step = p->a_step, s.b_step = p->b_step;
  UNROLLED for (int set = 0; set < sets; set++) {
    UNROLLED for (int i = 0; i < rows; i++) s.sums[set][i] = vec_zero();
  }
  for (const offset_pair *entry = p->batch, *end = entry + p->count; entry < end; entry++) {
    s.a = a + entry->a, s.b = b + entry->b;
    slide_entry(&s, p->depth, rows, sets, mode == SLIDE_BROADCAST);
    if (mode == SLIDE_LONG) lookahead_burst(p->ahead, rows * p->depth);
  }
  UNROLLED for (int set = 1; set < sets; set++) {
    UNROLLED for (int i = 0; i < rows; i++) s.sums[0][i] += s.sums[set][i];
  }
  const int64_t c_row = p->c_row;
  if (lanes == LANES && !p->add) {
    UNROLLED for (int i = 0; i < rows; i++, c += c_row) {
      OPAQUE(c);
      vec_store(c, s.sums[0][i]);
    }
    return;
  }
  vec sums[SLIDE_ROWS];
  UNROLLED for (int i = 0; i < rows; i++) sums[i] = s.sums[0][i];
  ROLLED for (int i = 0; i < rows; i++, c += c_row) {
    if (mode == SLIDE_LONG && !lanes) *(real *)c = vec_total(sums[i]) + (p->add ? *(real *)c : 0);
    else put_reals(c, sums[i], lanes, p->add);
  }
}

typedef void slide_function(const product *, const char *a, const char *b, char *c, int lanes);

#define DEFINE_SLIDE(rows, mode)                                                                   \
  static void slide_tile_##rows##_##mode(const product *p, const char *a, const char *b, char *c,  \
                                         int lanes) {                                              \
    slide_tile(p, a, b, c, lanes, rows, SLIDE_##mode);                                             \
  }
#define NAME_SLIDE(rows, mode) [SLIDE_##mode][rows] = slide_tile_##rows##_##mode,
#define SLIDE_TILES(X) SLIDE_HEIGHTS(X, VECTOR) SLIDE_HEIGHTS(X, BROADCAST) SLIDE_HEIGHTS(X, LONG)

SLIDE_TILES(DEFINE_SLIDE)

static slide_function *const slide_tiles[][SLIDE_ROWS + 1] = {SLIDE_TILES(NAME_SLIDE)};

static void slide(const product *p, slide_mode mode) {
  const bool total = mode == SLIDE_TOTAL;
  if (total) mode = SLIDE_LONG;
  even_rows split = even_rows_of(p->m, SLIDE_ROWS);
  for (int64_t i = 0, rows; i < p->m; i += rows) {
    rows = next_rows(&split);
    for (int64_t j = 0; j < p->n; j += LANES) {
      const int64_t along = j * (int64_t)sizeof(real);
      if (mode != SLIDE_LONG) lookahead_burst(p->ahead, rows * p->count * p->depth);
      slide_tiles[mode][rows](p, p->a + i * p->a_row + along,
                              mode == SLIDE_BROADCAST ? p->b : p->b + along,
                              p->c + i * p->c_row + along, total ? 0 : (int)min64(p->n - j, LANES));
    }
  }
}

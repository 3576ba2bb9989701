/* The inner loop of the lane-wise products: a short filter slides along a line of vectors.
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
 *   a0 a1 b0 b1  ->  a0 a0 b0 b0,  then  a1 a1 b1 b1
 *
 * Where a vector has room for only one group, the input is broadcast, with no permute.
 *
 * Steps at an edge jump over the loads that fall outside the window, and mask the
 * lanes that fall beyond the last channel. So a user's tensor is read where it is. */
#pragma once

#include "kernels/shared/heights.h"
#include "row_prefetch.h"

/* The tallest tiles: of one line, of one line of groups, and of three lines. With DEPTHWISE_TAPS
 * vectors of B, one of A, a mask and an index, they fill the register file. float64 and SSE2
 * make do with shorter ones, since the code grows with the square of the height. */
#if defined HAS_LANE_FMA && defined HAS_HALVES /* NEON has no mask registers, nor memory operands  \
                                                */
#define DEPTHWISE_ROWS 12
#define GROUP_ROWS 12
#define LINE_ROWS 5
#elif REGISTERS == 32 && defined HAS_HALVES
#define DEPTHWISE_ROWS 14
#define GROUP_ROWS 14
#define LINE_ROWS 7
#elif REGISTERS >= 16
#define DEPTHWISE_ROWS 10
#define GROUP_ROWS 7
#define LINE_ROWS 3
#else
#define DEPTHWISE_ROWS 5
#define GROUP_ROWS 4
#define LINE_ROWS 3
#endif

enum { DEPTHWISE_TAPS = 4 };

/* What a tile is compiled for. It has several lines or several sets, and never both. */
typedef struct depthwise_shape {
  int rows, lines;
  int sets; /* of accumulators for the same sums: tap j adds to set j % sets */
  bool scalar, grouped;
  bool broadcast; /* grouped, with one group to a vector: its inputs are broadcast */
} depthwise_shape;

typedef struct depthwise_state {
  vec sums[DEPTHWISE_TAPS][DEPTHWISE_ROWS]; /* by line or set, and by row */
  uint64_t window, at, window_bytes;        /* A is at window + at, both of which may wrap around */
  uint64_t whole_bytes;                     /* window_bytes, or 0 where lanes are masked */
  const char *b;
  int64_t a_row, a_step, a_line, b_step;
  uint64_t present; /* a bit for each line */
  int a_lanes, b_lanes;
  lane_index index;
} depthwise_state;

/* Where one tile lies. */
typedef struct depthwise_place {
  uint64_t window, at;
  const char *b;
  char *c;
  int64_t a_done, done; /* bytes of the columns before it */
  int a_lanes, lanes;
  int input, line; /* for depthwise_weights, with a bit for each line from that one on */
  uint64_t line_mask;
} depthwise_place;

INLINE void depthwise_start(depthwise_state *s, depthwise_shape shape, const lane_product *call,
                            const depthwise_place *at) {
  const product *p = &call->product;
  s->a_row = p->a_row, s->a_step = p->a_step, s->a_line = call->a_line, s->b_step = p->b_step;
  s->window_bytes = (uint64_t)call->window_bytes;
  s->a_lanes = at->a_lanes, s->b_lanes = at->lanes;
  s->whole_bytes = (shape.broadcast ? s->b_lanes : s->a_lanes) == LANES ? s->window_bytes : 0;
  UNROLLED for (int i = 0; i < shape.lines * shape.sets; i++) {
    UNROLLED for (int row = 0; row < shape.rows; row++) s->sums[i][row] = vec_zero();
  }
}

INLINE vec depthwise_load(const depthwise_state *s, depthwise_shape shape, const char *from,
                          bool masked) {
  if (shape.broadcast) return vec_broadcast(from);
  const vec a = masked ? vec_load_part(from, s->a_lanes) : vec_load(from);
  return shape.grouped ? vec_permute(a, s->index) : a;
}

/* Returns how far the input lies from where its vector starts. */
INLINE uint64_t depthwise_take_input(depthwise_state *s, depthwise_shape shape,
                                     const lane_product *call, int input) {
  if (shape.broadcast) return (uint64_t)input * sizeof(real);
  if (shape.grouped) s->index = lane_index_load(call->groups->index) + input;
  return 0;
}

INLINE bool is_broadcast(const lane_groups *g) { return g && g->broadcast; }

INLINE void depthwise_line(depthwise_state *s, depthwise_shape shape, const vec *b, int taps,
                           uint64_t window, int line, int first_set, bool edge) {
  uint64_t at = s->at;
  UNROLLED for (int i = 0; i < shape.rows + taps - 1; i++, at += (uint64_t)s->a_row) {
    OPAQUE(at);
    if (edge && __builtin_expect(at >= s->window_bytes, false)) continue;
    const char *from = (const char *)(window + at);
    const vec a = depthwise_load(s, shape, from, edge);
    UNROLLED for (int j = 0; j < taps; j++) {
      if (i - j < 0 || i - j >= shape.rows) continue;
      vec *sum = &s->sums[line + (first_set + j) % shape.sets][i - j];
      *sum = taps > 1 || edge ? vec_accumulate(a, b[j], *sum) : vec_fma(a, b[j], *sum);
    }
  }
}

/* Multiplies the next `taps` steps. More than one needs a_row == a_step. */
INLINE void depthwise_steps(depthwise_state *s, depthwise_shape shape, int taps, int first_set,
                            bool edge) {
  vec b[DEPTHWISE_TAPS];
  UNROLLED for (int j = 0; j < taps; j++, s->b += s->b_step) {
    b[j] = shape.scalar ? vec_broadcast(s->b)
           : edge       ? vec_load_part(s->b, shape.grouped ? s->b_lanes : s->a_lanes)
                        : vec_load(s->b);
  }
  uint64_t window = s->window;
  UNROLLED for (int line = 0; line < shape.lines; line++, window += (uint64_t)s->a_line) {
    if (shape.lines == 1 || s->present >> line & 1)
      depthwise_line(s, shape, b, taps, window, line, first_set, edge);
  }
  s->at += (uint64_t)(taps > 1 ? taps * s->a_row : s->a_step);
}

/* Beside a permute, checking each load costs little, and saves a second copy of the code. */
INLINE void depthwise_taps(depthwise_state *s, depthwise_shape shape, int taps, int first_set) {
  /* Multiples of the strides are cheaper to make again than to keep. */
  OPAQUE(s->a_row);
  OPAQUE(s->b_step);
  OPAQUE(s->at);
  OPAQUE(s->b);
  if (REGISTERS == 16 && 2 * shape.rows > DEPTHWISE_ROWS) OPAQUE(s->a_lanes); /* and so is a mask */
  if (shape.lines > 1) {
    OPAQUE(s->present);
    OPAQUE(s->window);
  }
  const uint64_t last = s->at + (uint64_t)((shape.rows + taps - 2) * s->a_row);
  if (shape.scalar ||
      ((!shape.grouped || shape.broadcast) && s->at < s->whole_bytes && last < s->window_bytes))
    depthwise_steps(s, shape, taps, first_set, false);
  else depthwise_steps(s, shape, taps, first_set, true);
}

/* One entry of the batch, `left` steps deep. */
INLINE void depthwise_entry(depthwise_state *s, depthwise_shape shape, int64_t left) {
  if (s->a_row == s->a_step) {
    /* Groups have a second mask, and may have no register left for it. */
    const int most = DEPTHWISE_TAPS -
                     (shape.grouped && shape.lines * shape.rows + DEPTHWISE_TAPS + 4 > REGISTERS);
    for (; left >= most; left -= most) depthwise_taps(s, shape, most, 0);
    if (most > 3 && left == 3) depthwise_taps(s, shape, 3, 0), left = 0;
    else if (left == 2) depthwise_taps(s, shape, 2, 0), left = 0;
  }
  for (; shape.sets > 1 && left >= shape.sets; left -= shape.sets) {
    UNROLLED for (int set = 0; set < shape.sets; set++) depthwise_taps(s, shape, 1, set);
  }
  ROLLED for (; left; left--) depthwise_taps(s, shape, 1, 0);
}

INLINE depthwise_place place_of_row(const lane_product *call, int64_t row) {
  const product *p = &call->product;
  return (depthwise_place){.window = (uintptr_t)p->a + (uint64_t)call->window_start,
                           .at = (uint64_t)(row * p->a_row) - (uint64_t)call->window_start,
                           .b = p->b,
                           .c = p->c + row * p->c_row};
}

/* Narrows a place to its next vector of `n` columns, and returns whether there is one. */
INLINE bool take_lanes(depthwise_place *at, const lane_groups *groups, int64_t n) {
  const int64_t left = n - (int64_t)((uint64_t)at->done / sizeof(real));
  if (left <= 0) return false;
  at->a_lanes = at->lanes = (int)min64(left, groups ? groups->outputs_per_vector : LANES);
  if (groups) at->a_lanes = groups->index[at->lanes - 1] + groups->inputs;
  return true;
}

INLINE void pass_lanes(depthwise_place *at, bool scalar) {
  const int64_t a_bytes = at->a_lanes * (int64_t)sizeof(real),
                bytes = at->lanes * (int64_t)sizeof(real);
  at->window += (uint64_t)a_bytes, at->a_done += a_bytes, at->c += bytes, at->done += bytes;
  if (!scalar) at->b += bytes;
}

static void put_rows(const lane_product *call, char *c, const vec *sums, int rows, int lanes) {
  const product p = call->product;
  for (int i = 0; i < rows; i++, c += p.c_row) {
    if (call->totals) *(real *)c = vec_total(sums[i]) + (p.add ? *(real *)c : 0);
    else put_reals(c, sums[i], lanes, p.add);
  }
}

INLINE void depthwise_store(const lane_product *call, char *c, const vec *sums, int rows,
                            int lanes) {
  const int64_t c_row = call->product.c_row;
  if (lanes < LANES || call->totals) {
    vec copies[DEPTHWISE_ROWS];
    UNROLLED for (int i = 0; i < rows; i++) copies[i] = sums[i];
    put_rows(call, c, copies, rows, lanes);
  } else if (call->product.add) {
    UNROLLED for (int i = 0; i < rows; i++, c += c_row) {
      OPAQUE(c);
      vec_store(c, sums[i] + vec_load(c));
    }
  } else {
    UNROLLED for (int i = 0; i < rows; i++, c += c_row) {
      OPAQUE(c);
      vec_store(c, sums[i]);
    }
  }
}

INLINE bool looks_ahead(const lane_product *call) {
  const lookahead *list = call->product.ahead;
  return call->later.count || (list && list->next < list->end);
}

/* `a` and `other` are where a place's vector starts, for `positions` positions. */
INLINE void prefetch_beside(const lane_product *call, const depthwise_place *at, uint64_t a,
                            const char *other, int64_t positions) {
  const int64_t size = sizeof(real);
  prefetch_rows(&call->later, (vector_place){a, at->a_done, at->a_lanes * size},
                (vector_place){(uintptr_t)other, at->done, at->lanes * size}, positions);
}

static __attribute__((noinline)) void prefetch_for_rows(const lane_product *call,
                                                        const depthwise_place *at, int64_t rows) {
  const product *p = &call->product;
  lookahead_burst(p->ahead, rows * p->count * p->depth * (call->groups ? call->groups->inputs : 1));
  prefetch_beside(call, at, at->window + at->at, at->c, rows);
}

typedef void depthwise_function(const lane_product *, const depthwise_place *);

/* Batch-reduce GEMM in register tiles. Include a vector header first.
 *
 *              B: one row of a panel for each step
 *              [ vec ][ vec ][ vec ]
 *   A: [a0] -> [ acc ][ acc ][ acc ]      Each step broadcasts one element of
 *      [a1] -> [ acc ][ acc ][ acc ]      each row of A. Edges cost nothing in
 *      [a2] -> [ acc ][ acc ][ acc ]      the loop: every height has its own
 *                                         tile, and only stores are masked.
 *
 * A file that multiplies pairs first defines PAIR_TYPE, pair_dot and pair_dot_from. */
#pragma once

#include "kernels/shared/elements.h"
#include "kernels/shared/heights.h"
#include "kernels/shared/lookahead.h"
#include "results.h"

#ifdef PAIR_TYPE
#define OPERAND_TYPE PAIR_TYPE
#define GEMM_KIND GEMM_PAIRS
#define OPERANDS_PER_LANE 2
#define multiply_add pair_dot
#define multiply_add_from pair_dot_from
#else
#define OPERAND_TYPE REAL_TYPE
#define GEMM_KIND GEMM_FMA
#define OPERANDS_PER_LANE 1
#define multiply_add vec_accumulate
#ifdef vec_accumulate_from
#define multiply_add_from vec_accumulate_from
#else
#define multiply_add_from(p, b, sum) vec_accumulate(vec_broadcast(p), b, sum)
#endif
#endif

/* X(vectors, tallest): the accumulators, the shorter of the two operands and one
 * element of the other fill the register file. */
#if REGISTERS == 32
#define TILE_WIDTHS(X) X(1, 14) X(2, 14) X(3, 9) X(4, 6) X(5, 5) X(6, 4) X(7, 3) X(8, 3)
#elif REGISTERS == 16
#define TILE_WIDTHS(X) X(1, 12) X(2, 6) X(3, 4) X(4, 3) X(5, 2) X(6, 2) X(7, 1) X(8, 1)
#else
#define TILE_WIDTHS(X) X(1, 12) X(2, 6) X(3, 3) X(4, 2) X(5, 2) X(6, 2) X(7, 1) X(8, 1)
#endif

enum {
  MAX_TILE_ROWS = 14,
  ROWS_PER_POINTER = 3, /* x86 reaches p, p + stride and p + 2 * stride from two registers */
  STEPS_PER_PREFETCH = REGISTERS == 32 ? 2 : 4
};

typedef struct tile_state {
  vec sums[MAX_TILE_ROWS][MAX_VECTORS];
  const char *a[(MAX_TILE_ROWS + ROWS_PER_POINTER - 1) / ROWS_PER_POINTER], *b;
  int64_t a_row, a_step, b_step;
} tile_state;

INLINE const char *tile_row(const tile_state *t, int i) {
  return t->a[i / ROWS_PER_POINTER] + i % ROWS_PER_POINTER * t->a_row;
}

INLINE void tile_step(tile_state *t, int rows, int vectors) {
  vec held[MAX_VECTORS];
  if (vectors == 1) {
    const vec b = vec_load(t->b);
    UNROLLED for (int i = 0; i < rows; i++) {
      vec sum = t->sums[i][0];
      t->sums[i][0] = multiply_add_from(tile_row(t, i), b, sum);
    }
  } else if (vectors <= rows) {
    UNROLLED for (int j = 0; j < vectors; j++) {
      held[j] = vec_load(t->b + j * VEC_BYTES);
      IN_REGISTER(held[j]);
    }
    UNROLLED for (int i = 0; i < rows; i++) {
      const vec a = vec_broadcast(tile_row(t, i));
      UNROLLED for (int j = 0; j < vectors; j++) {
        t->sums[i][j] = multiply_add(a, held[j], t->sums[i][j]);
      }
    }
  } else {
    UNROLLED for (int i = 0; i < rows; i++) held[i] = vec_broadcast(tile_row(t, i));
    UNROLLED for (int j = 0; j < vectors; j++) {
      vec b = vec_load(t->b + j * VEC_BYTES);
      if (rows > 1) IN_REGISTER(b);
      UNROLLED for (int i = 0; i < rows; i++) {
        t->sums[i][j] = multiply_add(held[i], b, t->sums[i][j]);
      }
    }
  }
  UNROLLED for (int i = 0; i < rows; i += ROWS_PER_POINTER) {
    t->a[i / ROWS_PER_POINTER] += t->a_step;
    OPAQUE(t->a[i / ROWS_PER_POINTER]);
  }
  t->b += t->b_step;
  OPAQUE(t->b);
}

INLINE void tile_store(const tile_state *t, int rows, int vectors, char *c, int64_t c_row,
                       int last_lanes, bool add) {
  UNROLLED for (int i = 0; i < rows; i++, c += c_row) {
    OPAQUE(c);
    UNROLLED for (int j = 0; j < vectors; j++) {
      const int n = j == vectors - 1 ? last_lanes : LANES;
      char *to = c + j * VEC_BYTES;
      put_reals(to, t->sums[i][j], n, add);
    }
  }
}

/* Where one tile lies. Its last vector has `last_lanes` columns. */
typedef struct tile_place {
  const char *a, *b;
  char *c;
  int64_t row, column;
  int last_lanes;
  prefetcher ahead;
} tile_place;

#define EACH_SUM(i, j)                                                                             \
  UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int j = 0; j < vectors; j++)

/* Adds a matrix of whole vectors. */
INLINE void tile_add(tile_state *t, int rows, int vectors, pyconv_dtype type, const char *from,
                     int64_t pitch) {
  UNROLLED for (int i = 0; i < rows; i++, from += pitch) {
    OPAQUE(from);
    UNROLLED for (int j = 0; j < vectors; j++) t->sums[i][j] +=
        load_as(type, from + j * LANES * size_of(type), LANES);
  }
}

/* Whole vectors of the operands' type leave from their registers, each step under one branch. */
INLINE void tile_put_results(const product *p, const tile_place *at, tile_state *t, int rows,
                             int vectors) {
  const register_epilogue *e = p->epilogue;
  char *d = result_at(p, at->row, at->column);
  if (p->add) tile_add(t, rows, vectors, REAL_TYPE, at->c, p->c_row);
  if (e->bias)
    tile_add(t, rows, vectors, REAL_TYPE, e->bias + at->column * (int64_t)sizeof(real), 0);
  if (e->addend)
    tile_add(t, rows, vectors, OPERAND_TYPE, (char *)((uintptr_t)d + (uintptr_t)e->addend),
             p->d_row);
  if (e->activation) EACH_SUM(i, j) t->sums[i][j] = vec_max(vec_zero(), t->sums[i][j]);
  if (e->activation == PYCONV_RELU6)
    EACH_SUM(i, j) t->sums[i][j] = vec_min(vec_splat(6), t->sums[i][j]);
  const int64_t d_row = p->d_row, bytes = LANES * size_of(OPERAND_TYPE);
  UNROLLED for (int i = 0; i < rows; i++, d += d_row) {
    OPAQUE(d);
    UNROLLED for (int j = 0; j < vectors; j += 2) {
      if (j + 1 < vectors)
        store_two_as(OPERAND_TYPE, d + j * bytes, t->sums[i][j], t->sums[i][j + 1]);
      else store_as(OPERAND_TYPE, d + j * bytes, t->sums[i][j], LANES);
    }
  }
}

/* The rest leave by way of the stack, so that tiles share the code for edges and other types. */
static __attribute__((noinline)) void put_sums(const product *p, const tile_place *at, vec *sums,
                                               int rows, int vectors) {
  for (int i = 0; p->add && i < rows; i++) {
    for (int j = 0; j < vectors; j++)
      sums[i * vectors + j] += load_reals(at->c + i * p->c_row + j * VEC_BYTES,
                                          j + 1 < vectors ? LANES : at->last_lanes);
  }
  put_results(p, (const char *)sums, vectors * VEC_BYTES,
              (result_block){at->row, at->column, rows, (vectors - 1) * LANES + at->last_lanes});
}

INLINE void tile_leave(const product *p, const tile_place *at, tile_state *t, int rows,
                       int vectors) {
  if (!p->epilogue) {
    if (at->last_lanes != LANES)
      tile_store(t, rows, vectors, at->c, p->c_row, at->last_lanes, p->add);
    else if (p->add) tile_store(t, rows, vectors, at->c, p->c_row, LANES, true);
    else tile_store(t, rows, vectors, at->c, p->c_row, LANES, false);
  } else if (at->last_lanes == LANES && p->d_type == OPERAND_TYPE) {
    tile_put_results(p, at, t, rows, vectors);
  } else {
    vec sums[REGISTERS];
    EACH_SUM(i, j) sums[i * vectors + j] = t->sums[i][j];
    put_sums(p, at, sums, rows, vectors);
  }
}

INLINE void tile(const product *p, const tile_place *at, int rows, int vectors) {
  tile_state t;
  t.a_row = p->a_row, t.a_step = p->a_step, t.b_step = p->b_step;
  const bool skips_c = p->epilogue && !p->add;
  const char *c = skips_c ? result_at(p, at->row, at->column) : at->c;
  const int64_t c_row = skips_c ? p->d_row : p->c_row;
  UNROLLED for (int i = 0; i < rows; i++, c += c_row) {
    OPAQUE(c);
    UNROLLED for (int j = 0; j < vectors; j++) {
      t.sums[i][j] = vec_zero();
      if (j * VEC_BYTES % CACHE_LINE == 0) __builtin_prefetch(c + j * VEC_BYTES);
    }
  }
  prefetcher ahead = at->ahead;
  for (const offset_pair *entry = p->batch, *end = entry + p->count; entry < end; entry++) {
    UNROLLED for (int i = 0; i < rows; i += ROWS_PER_POINTER) {
      t.a[i / ROWS_PER_POINTER] = at->a + entry->a + i * t.a_row;
    }
    t.b = at->b + entry->b;
    for (uint64_t left = (uint64_t)p->depth / STEPS_PER_PREFETCH; left; left--) {
      prefetch_next(&ahead);
      UNROLLED for (int step = 0; step < STEPS_PER_PREFETCH; step++) tile_step(&t, rows, vectors);
    }
    uint64_t rest = (uint64_t)p->depth % STEPS_PER_PREFETCH;
    OPAQUE(rest);
    ROLLED for (; rest; rest--) tile_step(&t, rows, vectors);
  }
  tile_leave(p, at, &t, rows, vectors);
}

typedef void tile_function(const product *, const tile_place *);

#define DEFINE_TILE(rows, vectors)                                                                 \
  static void brgemm_tile_##rows##x##vectors(const product *p, const tile_place *at) {             \
    tile(p, at, rows, vectors);                                                                    \
  }
#define DEFINE_TILES(vectors, tallest) UP_TO(tallest, DEFINE_TILE, vectors)
#define NAME_TILE(rows, vectors) [vectors][rows] = brgemm_tile_##rows##x##vectors,
#define NAME_TILES(vectors, tallest) UP_TO(tallest, NAME_TILE, vectors)
#define TALLEST(vectors, tallest) [vectors] = (tallest),

TILE_WIDTHS(DEFINE_TILES)

static tile_function *const tiles[MAX_VECTORS + 1][MAX_TILE_ROWS + 1] = {TILE_WIDTHS(NAME_TILES)};
static const int tallest_tile[MAX_VECTORS + 1] = {TILE_WIDTHS(TALLEST)};

/* Rows are the outer loop: a sliver of A stays in L1 while B comes from L2,
 * and C is written in memory order. */
static void brgemm(const product *p) {
  const int64_t width = p->vectors * LANES;
  const int64_t tallest = tallest_tile[min64(p->vectors, ceil_div(p->n, LANES))];
  even_rows split = even_rows_of(p->m, tallest);
  const tile_share share =
      share_for(p->ahead, p->count * (p->depth / STEPS_PER_PREFETCH),
                (split.height + (split.taller > 0)) * min64(p->vectors, ceil_div(p->n, LANES)) *
                    p->count * p->depth);
  for (int64_t i = 0, rows; i < p->m; i += rows) {
    rows = next_rows(&split);
    tile_place at = {.a = p->a + i * p->a_row, .b = p->b, .c = p->c + i * p->c_row, .row = i};
    for (int64_t left = p->n; left > 0; left -= width) {
      const int64_t columns = min64(left, width), vectors = (columns + LANES - 1) / LANES;
      at.last_lanes = (int)(columns - (vectors - 1) * LANES);
      at.ahead = lookahead_take(p->ahead, share);
      tiles[vectors][rows](p, &at);
      at.b += p->b_panel, at.column += width;
      at.c += width * (int64_t)sizeof(real);
    }
  }
}

#define GEMM_KERNELS                                                                               \
  {.kind = GEMM_KIND,                                                                              \
   .type = OPERAND_TYPE,                                                                           \
   .per_lane = OPERANDS_PER_LANE,                                                                  \
   .lanes = LANES,                                                                                 \
   .depth_unit = OPERANDS_PER_LANE,                                                                \
   .rows = {TILE_WIDTHS(TALLEST)},                                                                 \
   .multiply = brgemm}

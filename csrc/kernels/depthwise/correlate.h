/* Correlations of whole planes, one vector of channels at a time. Include a vector header first.
 *
 * Channels-last pixels fall on few sets of L1, and a kernel that reads them in place for every tap
 * waits for L2. Here the vector's plane of A is first copied, with its padding, to where its pixels
 * are adjacent. The inner loop then has no edges and no strides: a register tile is a few runs of
 * up to seven sums, and each step is one load of B and a multiply from memory for every sum. */
#pragma once

#include "kernels/shared/heights.h"
#include "kernels/shared/lookahead.h"
#include "kernels/shared/register_epilogue.h"

/* One vector of channels of a call. */
typedef struct plane {
  const correlation *call;
  int64_t a_row; /* in the buffer */
  patch b;
  int64_t done; /* bytes of the channels before it */
  int lanes;
  bool plain; /* whole vectors, which are stored as they are */
} plane;

/* One register tile. */
typedef struct plane_tile {
  const char *a[MOST_RUNS];
  char *c[MOST_RUNS];
  int kept[MOST_RUNS]; /* the last run of a row may be short */
  int64_t first, end;  /* the rows of B for which any run sees more than padding */
  bool plain;
} plane_tile;

static __attribute__((noinline)) void put_runs(const plane *p, const plane_tile *t, const vec *sums,
                                               int runs, int width) {
  const correlation *call = p->call;
  const int64_t pitch = call->c.stride[1];
  const int lanes = p->lanes;
  const bool add = call->add, has_epilogue = call->epilogue;
  const loaded_epilogue e =
      has_epilogue ? load_epilogue(call->epilogue, p->done, lanes, false) : (loaded_epilogue){0};
  for (int r = 0; r < runs; r++, sums += width) {
    char *c = t->c[r];
    for (int i = 0, kept = t->kept[r]; i < kept; i++, c += pitch)
      put_reals(c, has_epilogue ? apply_in_registers(&e, sums[i], c, lanes) : sums[i], lanes, add);
  }
}

#define EACH_OF_RUNS(r, i)                                                                         \
  UNROLLED for (int r = 0; r < runs; r++) UNROLLED for (int i = 0; i < width; i++)

INLINE void correlate_tile(const plane *p, const plane_tile *t, int runs, int width, int step) {
  const correlation *call = p->call;
  const int64_t a_row = call->b_step[0] * p->a_row, a_step = call->b_step[1] * VEC_BYTES,
                b_step = p->b.stride[1], columns = p->b.size[1];
  vec sums[CORRELATION_SUMS];
  EACH_OF_RUNS(r, i) sums[r * width + i] = vec_zero();
  for (int64_t row = t->first; row < t->end; row++) {
    const char *a[MOST_RUNS], *b = p->b.data + row * p->b.stride[0];
    UNROLLED for (int r = 0; r < runs; r++) a[r] = t->a[r] + row * a_row;
    ROLLED for (int64_t left = columns; left; left--, b += b_step) {
      vec factor = vec_load(b);
      IN_REGISTER(factor);
      EACH_OF_RUNS(r, i) {
        vec *sum = &sums[r * width + i];
        *sum = vec_fma(vec_load(a[r] + i * step * VEC_BYTES), factor, *sum);
      }
      UNROLLED for (int r = 0; r < runs; r++) {
        a[r] += a_step;
        OPAQUE(a[r]);
      }
    }
  }
  if (t->plain) {
    const int64_t pitch = call->c.stride[1];
    UNROLLED for (int r = 0; r < runs; r++) {
      char *c = t->c[r];
      UNROLLED for (int i = 0; i < width; i++, c += pitch) vec_store(c, sums[r * width + i]);
    }
    return;
  }
  vec copies[CORRELATION_SUMS];
  EACH_OF_RUNS(r, i) copies[r * width + i] = sums[r * width + i];
  put_runs(p, t, copies, runs, width);
}

#define DEFINE_CORRELATION(width, runs)                                                            \
  static void correlate_tile_##runs##x##width(const plane *p, const plane_tile *t) {               \
    if (p->call->c_step[1] == 1) correlate_tile(p, t, runs, width, 1);                             \
    else correlate_tile(p, t, runs, width, MAX_CORRELATION_STEP);                                  \
  }
#define NAME_CORRELATION(width, runs) [runs][width] = correlate_tile_##runs##x##width,
#define CORRELATION_TILES(X) UP_TO(7, X, 1) UP_TO(7, X, 2) UP_TO(4, X, 3) UP_TO(3, X, 4)

CORRELATION_TILES(DEFINE_CORRELATION)

static void (*const correlation_tiles[MOST_RUNS + 1][RUN_SUMS + 1])(const plane *,
                                                                    const plane_tile *) = {
    CORRELATION_TILES(NAME_CORRELATION)};

/* Takes C's runs row by row, as many to a tile as its registers hold. */
static void correlate_plane(const plane *p, int width, even_rows split) {
  const correlation *call = p->call;
  const patch c = call->c;
  const int64_t down = call->c_step[0], top = call->padding[0], bottom = top + call->a.size[0];
  for (int64_t row = 0, column = 0; row < c.size[0];) {
    const int runs = (int)next_rows(&split);
    plane_tile t;
    t.plain = p->plain;
    t.end = min64(ceil_div(bottom - row * down, call->b_step[0]), p->b.size[0]);
    int64_t last = row;
    for (int r = 0; r < runs; r++) {
      t.a[r] = call->buffer + row * down * p->a_row + column * call->c_step[1] * VEC_BYTES;
      t.c[r] = c.data + p->done + row * c.stride[0] + column * c.stride[1];
      t.kept[r] = (int)min64(c.size[1] - column, width), t.plain &= t.kept[r] == width;
      last = row;
      if ((column += width) >= c.size[1]) column = 0, row++;
    }
    t.first = max64(ceil_div(top - last * down, call->b_step[0]), 0);
    lookahead_burst(call->ahead, runs * width * p->b.size[0] * p->b.size[1]);
    correlation_tiles[runs][width](p, &t);
  }
}

INLINE void copy_plane(char *to, int64_t to_row, patch from, int lanes) {
  for (int64_t row = 0; row < from.size[0]; row++, to += to_row) {
    const char *pixel = from.data + row * from.stride[0];
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < from.size[1]; i++, pixel += from.stride[1])
        vec_store(to + i * VEC_BYTES, load_reals(pixel, lanes));
  }
}

static void pack_plane(char *to, int64_t to_row, patch from, const plane *p) {
  from.data += p->done;
  if (p->lanes == LANES) copy_plane(to, to_row, from, LANES);
  else copy_plane(to, to_row, from, p->lanes);
}

static void correlate(const correlation *call) {
  const correlation_runs cut = correlation_runs_of(call->c.size);
  const int64_t runs = cut.count, most_runs = cut.in_a_tile;
  const even_rows split = even_rows_of(runs, most_runs);
  plane p = {call, .a_row = correlation_span(call, 1) * VEC_BYTES};
  const int64_t a_bytes = correlation_span(call, 0) * p.a_row + CORRELATION_SLACK * VEC_BYTES;
  const patch packed_b = {call->buffer + a_bytes,
                          {call->b.size[0], call->b.size[1]},
                          {call->b.size[1] * VEC_BYTES, VEC_BYTES}};
  /* A single tile reads B once, and close pixels share L1 well. */
  const bool b_serves = runs <= most_runs || abs64(call->b.stride[1]) <= 4 * CACHE_LINE;
  memset(call->buffer, 0, (size_t)a_bytes);
  for (int64_t left = call->channels; left > 0; left -= LANES, p.done += VEC_BYTES) {
    p.lanes = (int)min64(left, LANES), p.plain = p.lanes == LANES && !call->add && !call->epilogue;
    pack_plane(call->buffer + call->padding[0] * p.a_row + call->padding[1] * VEC_BYTES, p.a_row,
               call->a, &p);
    if (b_serves && p.lanes == LANES) p.b = call->b, p.b.data += p.done;
    else p.b = packed_b, pack_plane(packed_b.data, packed_b.stride[0], call->b, &p);
    correlate_plane(&p, (int)cut.width, split);
  }
}

/* Batch-reduce GEMM on AMX tiles. Include a vector header and one of tile instructions first.
 *
 *              tmm6 tmm7      B: up to 16 pairs deep, 16 columns each
 *      tmm4    tmm0 tmm1
 *      tmm5    tmm2 tmm3      Four loads feed four multiplies.
 *       A
 *
 * Edges are exact: the tiles are configured to the rows, columns and depth that
 * there are, so nothing is read or written beyond them and no filler is multiplied.
 *
 * Unlike the vector kernels' sums, one that adds to C starts from C: tiles have no
 * addition. Each multiply sums its own depth from zero, and adds that. */
#pragma once

#include "kernels/shared/lookahead.h"
#include "results.h"

enum { BLOCK = 2 * AMX_ROWS, WORD = 4 };

/* The shape that this thread's tiles have; 0 while they are released. */
static _Thread_local int64_t configured;

/* Another library may use the tiles before the next call. */
static void amx_leave(void) {
  if (configured) amx_release();
  configured = 0;
}

static void shape_tile(amx_config *config, int tile, int64_t rows, int64_t words) {
  if (rows <= 0 || words <= 0) return;
  config->rows[tile] = (uint8_t)rows;
  config->row_bytes[tile] = (uint16_t)(words * WORD);
}

static void shape_tiles(int64_t rows, int64_t columns, int64_t depth) {
  const int64_t shape = rows << 16 | columns << 8 | depth;
  if (shape == configured) return;
  const int64_t height[2] = {min64(rows, AMX_ROWS), rows - AMX_ROWS};
  const int64_t width[2] = {min64(columns, AMX_WORDS), columns - AMX_WORDS};
  amx_config config = {.palette = 1};
  for (int i = 0; i < 2; i++) {
    for (int j = 0; j < 2; j++) shape_tile(&config, 2 * i + j, height[i], width[j]);
    shape_tile(&config, 4 + i, height[i], depth);
    shape_tile(&config, 6 + i, depth, width[i]);
  }
  amx_configure(&config);
  configured = shape;
}

/* One block of C, `tall` if it has a second row of tiles and `wide` if a second column. */
INLINE void amx_block(const product *p, const char *a, const char *b, result_block at, int64_t step,
                      bool tall, bool wide) {
  char *c = p->c + at.row * p->c_row + at.column * WORD;
  const int64_t a_row = p->a_row, b_step = p->b_step, c_row = p->c_row, depth = p->depth;
  const int64_t right = AMX_WORDS * WORD, a_below = AMX_ROWS * a_row, c_below = AMX_ROWS * c_row;
  if (p->add) {
    AMX_LOAD(0, c, c_row);
    if (wide) AMX_LOAD(1, c + right, c_row);
    if (tall) AMX_LOAD(2, c + c_below, c_row);
    if (tall && wide) AMX_LOAD(3, c + c_below + right, c_row);
  } else {
    AMX_ZERO(0);
    if (wide) AMX_ZERO(1);
    if (tall) AMX_ZERO(2);
    if (tall && wide) AMX_ZERO(3);
  }
  for (const offset_pair *entry = p->batch, *end = entry + p->count; entry < end; entry++) {
    const char *from_a = a + entry->a, *from_b = b + entry->b;
    for (int64_t done = 0; done < depth; done += step) {
      AMX_LOAD(4, from_a, a_row);
      AMX_LOAD(6, from_b, b_step);
      AMX_DOT(0, 4, 6);
      if (wide) AMX_LOAD(7, from_b + right, b_step);
      if (wide) AMX_DOT(1, 4, 7);
      if (tall) AMX_LOAD(5, from_a + a_below, a_row);
      if (tall) AMX_DOT(2, 5, 6);
      if (tall && wide) AMX_DOT(3, 5, 7);
      lookahead_burst(p->ahead, (tall ? BLOCK : AMX_ROWS) * (wide ? 2 : 1) * step);
      from_a += step * WORD, from_b += step * b_step;
    }
  }
  /* Complete sums go through the stack, and are rounded while the next block is multiplied. */
  _Alignas(CACHE_LINE) char complete[BLOCK * BLOCK * WORD];
  const int64_t pitch = p->epilogue ? BLOCK * WORD : c_row;
  if (p->epilogue) c = complete;
  AMX_STORE(0, c, pitch);
  if (wide) AMX_STORE(1, c + right, pitch);
  if (tall) AMX_STORE(2, c + AMX_ROWS * pitch, pitch);
  if (tall && wide) AMX_STORE(3, c + AMX_ROWS * pitch + right, pitch);
  if (p->epilogue) put_results(p, complete, pitch, at);
}

/* A range of rows or columns, in blocks of one size. */
typedef struct blocks {
  int64_t start, end, size;
} blocks;

static void amx_blocks(const product *p, blocks rows, blocks columns, int64_t step) {
  if (rows.start == rows.end || columns.start == columns.end) return;
  shape_tiles(rows.size, columns.size, step);
  const bool tall = rows.size > AMX_ROWS, wide = columns.size > AMX_WORDS;
  for (int64_t i = rows.start; i < rows.end; i += rows.size) {
    const char *a = p->a + i * p->a_row;
    const char *b = p->b + columns.start / (p->vectors * AMX_WORDS) * p->b_panel;
    for (int64_t j = columns.start; j < columns.end; j += columns.size, b += p->b_panel) {
      const result_block c = {i, j, rows.size, columns.size};
      if (tall && wide) amx_block(p, a, b, c, step, true, true);
      else if (tall) amx_block(p, a, b, c, step, true, false);
      else if (wide) amx_block(p, a, b, c, step, false, true);
      else amx_block(p, a, b, c, step, false, false);
    }
  }
}

/* Needs a_step == WORD. Loading a configuration zeroes the tiles, so one sum
 * has one depth for all its steps: the largest that divides the whole. */
static void brgemm_amx(const product *p) {
  int64_t step = clamp64(p->depth, 1, AMX_WORDS);
  while (p->depth % step) step--;
  const int64_t width = p->vectors * AMX_WORDS;
  const int64_t m = p->m / BLOCK * BLOCK, n = p->n / width * width;
  const blocks rows = {0, m, BLOCK}, last_rows = {m, p->m, p->m - m};
  const blocks columns = {0, n, width}, last_columns = {n, p->n, p->n - n};
  amx_blocks(p, rows, columns, step);
  amx_blocks(p, rows, last_columns, step);
  amx_blocks(p, last_rows, columns, step);
  amx_blocks(p, last_rows, last_columns, step);
}

#define AMX_KERNELS                                                                                \
  {.kind = GEMM_AMX,                                                                               \
   .type = PYCONV_BFLOAT16,                                                                        \
   .per_lane = 2,                                                                                  \
   .lanes = AMX_WORDS,                                                                             \
   .depth_unit = 2 * AMX_WORDS,                                                                    \
   .rows = {[1] = BLOCK, [2] = BLOCK},                                                             \
   .multiply = brgemm_amx,                                                                         \
   .leave = amx_leave}

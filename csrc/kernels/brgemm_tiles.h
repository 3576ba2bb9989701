/* Batch-reduce GEMM on AMX tiles. Include a header of tile instructions first.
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

#include "lookahead.h"

enum { BLOCK = 2 * TILE_ROWS, WORD = 4 };

/* The shape that this thread's tiles have; 0 for unknown. */
static _Thread_local int64_t configured;

/* Another library may have used the tiles since the last execution. */
static void tiles_enter(void) { configured = 0; }

static void tiles_leave(void) {
  if (configured) tiles_release();
  configured = 0;
}

static void shape_tile(tile_config *config, int tile, int64_t rows, int64_t words) {
  if (rows <= 0 || words <= 0) return;
  config->rows[tile] = (uint8_t)rows;
  config->row_bytes[tile] = (uint16_t)(words * WORD);
}

static void shape_tiles(int64_t rows, int64_t columns, int64_t depth) {
  const int64_t shape = rows << 16 | columns << 8 | depth;
  if (shape == configured) return;
  const int64_t height[2] = {min64(rows, TILE_ROWS), rows - TILE_ROWS};
  const int64_t width[2] = {min64(columns, TILE_WORDS), columns - TILE_WORDS};
  tile_config config = {.palette = 1};
  for (int i = 0; i < 2; i++) {
    for (int j = 0; j < 2; j++) shape_tile(&config, 2 * i + j, height[i], width[j]);
    shape_tile(&config, 4 + i, height[i], depth);
    shape_tile(&config, 6 + i, depth, width[i]);
  }
  tiles_configure(&config);
  configured = shape;
}

/* One block of C, `tall` if it has a second row of tiles and `wide` if a second column. */
INLINE void tile_block(const product *p, const char *a, const char *b, char *c, int64_t step,
                       bool tall, bool wide) {
  const int64_t a_row = p->a_row, b_step = p->b_step, c_row = p->c_row, depth = p->depth;
  const int64_t right = TILE_WORDS * WORD, a_below = TILE_ROWS * a_row, c_below = TILE_ROWS * c_row;
  if (p->add) {
    TILE_LOAD(0, c, c_row);
    if (wide) TILE_LOAD(1, c + right, c_row);
    if (tall) TILE_LOAD(2, c + c_below, c_row);
    if (tall && wide) TILE_LOAD(3, c + c_below + right, c_row);
  } else {
    TILE_ZERO(0);
    if (wide) TILE_ZERO(1);
    if (tall) TILE_ZERO(2);
    if (tall && wide) TILE_ZERO(3);
  }
  for (const offset_pair *entry = p->batch, *end = entry + p->count; entry < end; entry++) {
    const char *from_a = a + entry->a, *from_b = b + entry->b;
    for (int64_t done = 0; done < depth; done += step) {
      TILE_LOAD(4, from_a, a_row);
      TILE_LOAD(6, from_b, b_step);
      TILE_DOT(0, 4, 6);
      if (wide) TILE_LOAD(7, from_b + right, b_step);
      if (wide) TILE_DOT(1, 4, 7);
      if (tall) TILE_LOAD(5, from_a + a_below, a_row);
      if (tall) TILE_DOT(2, 5, 6);
      if (tall && wide) TILE_DOT(3, 5, 7);
      lookahead_burst(p->ahead, (tall ? BLOCK : TILE_ROWS) * (wide ? 2 : 1) * step);
      from_a += step * WORD, from_b += step * b_step;
    }
  }
  TILE_STORE(0, c, c_row);
  if (wide) TILE_STORE(1, c + right, c_row);
  if (tall) TILE_STORE(2, c + c_below, c_row);
  if (tall && wide) TILE_STORE(3, c + c_below + right, c_row);
}

/* A range of rows or columns, in blocks of one size. */
typedef struct blocks {
  int64_t start, end, size;
} blocks;

static void tile_blocks(const product *p, blocks rows, blocks columns, int64_t step) {
  if (rows.start == rows.end || columns.start == columns.end) return;
  shape_tiles(rows.size, columns.size, step);
  const bool tall = rows.size > TILE_ROWS, wide = columns.size > TILE_WORDS;
  for (int64_t i = rows.start; i < rows.end; i += rows.size) {
    const char *a = p->a + i * p->a_row;
    const char *b = p->b + columns.start / (p->vectors * TILE_WORDS) * p->b_panel;
    for (int64_t j = columns.start; j < columns.end; j += columns.size, b += p->b_panel) {
      char *c = p->c + i * p->c_row + j * WORD;
      if (tall && wide) tile_block(p, a, b, c, step, true, true);
      else if (tall) tile_block(p, a, b, c, step, true, false);
      else if (wide) tile_block(p, a, b, c, step, false, true);
      else tile_block(p, a, b, c, step, false, false);
    }
  }
}

/* Needs a_step == WORD. Loading a configuration zeroes the tiles, so one sum
 * has one depth for all its steps: the largest that divides the whole. */
static void brgemm_tiles(const product *p) {
  int64_t step = clamp64(p->depth, 1, TILE_WORDS);
  while (p->depth % step) step--;
  const int64_t width = p->vectors * TILE_WORDS;
  const int64_t m = p->m / BLOCK * BLOCK, n = p->n / width * width;
  const blocks rows = {0, m, BLOCK}, last_rows = {m, p->m, p->m - m};
  const blocks columns = {0, n, width}, last_columns = {n, p->n, p->n - n};
  tile_blocks(p, rows, columns, step);
  tile_blocks(p, rows, last_columns, step);
  tile_blocks(p, last_rows, columns, step);
  tile_blocks(p, last_rows, last_columns, step);
}

#define TILE_KERNELS                                                                               \
  {.type = PYCONV_BFLOAT16,                                                                        \
   .pack = 2,                                                                                      \
   .lanes = TILE_WORDS,                                                                            \
   .depth_unit = 2 * TILE_WORDS,                                                                   \
   .rows = {[1] = BLOCK, [2] = BLOCK},                                                             \
   .multiply = brgemm_tiles,                                                                       \
   .enter = tiles_enter,                                                                           \
   .leave = tiles_leave}

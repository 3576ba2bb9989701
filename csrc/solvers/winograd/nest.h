/* Winograd's tap solver, fused for each block of tiles.
 *
 *   task = a block of tiles, a range of columns
 *     V <- B^T source B            all inputs; screened, and kept for the block's other ranges
 *     for each chunk of inputs
 *       U <- G filter G^T          beforehand, or just now where tiles are few
 *       M[plane] += V[plane] U[plane]      a batch-reduce GEMM for each of the points
 *     output stage <- A^T M A              and plain sums, for outputs that the screen doubts
 *
 * U is [panel][chunk][plane][entry][input][column], four times a 3x3 filter's size.
 * Made in the task, it never leaves the cache. */
#pragma once

#include "plain_pixels.h"
#include "solvers/shared/output_stage.h"

/* The transforms amplify rounding errors, so sums are shorter than in the direct solver. */
enum { MAX_DEPTH = 256 };
enum { PLANE_KINDS = 4 }; /* each has its own batch */

typedef struct winograd_plan {
  plan base;
  tiling tiling;
  column_grid columns, panels;
  int64_t chunks;
  bool in_task, fetches_filter;
  int64_t taps_slice;                 /* inputs whose raw taps are held at a time */
  int64_t filter_plane, filter_chunk; /* bytes of U */
  int64_t sums_pitch, sums_plane;     /* bytes of M */
  int64_t source_at, sums_at, filter_at, taps_at, tile_at, batch_at;
  tile_screen screen;
  plain_plan plain; /* borrows M's memory */
  int64_t screened_at, measured_at, doubtful_at, rows_at, plain_source_at;
} winograd_plan;

PLAN_FITS(winograd_plan);

/* What a thread knows of the block that it holds. */
typedef struct screened_block {
  doubts doubts;
  tile_source source; /* of the plain sums */
} screened_block;

/* Entries of the batch that make one sum. */
static inline int64_t entries_together(const tiling *t) {
  return clamp64(MAX_DEPTH / t->chunk, 1, t->entries);
}

static inline int64_t plain_source_pitch(const job *j) {
  return round_up(j->inputs, j->vectors->lanes) * size_of(j->sum_type);
}

static inline int64_t tap_bytes(const winograd_plan *p) {
  return odd_lines(p->taps_slice * p->panels.size * size_of(p->base.job.sum_type));
}

static inline int64_t all_padded_taps(const winograd_plan *p) {
  return p->base.job.axes[AXIS_D].taps * padded_taps(&p->tiling.axes[AXIS_H]) *
         padded_taps(&p->tiling.axes[AXIS_W]);
}

/* The tasks that make one panel of one chunk of U. */
static inline int64_t pack_parts(const winograd_plan *p) {
  return ceil_div(p->tiling.chunk, p->taps_slice);
}

void winograd_pack_task(worker *w, int64_t task);
void winograd_task(worker *w, int64_t task);

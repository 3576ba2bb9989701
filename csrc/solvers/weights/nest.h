/* The loop nest of every weight-gradient solver: split-K over the pixels.
 *
 *   task = a split of the pixel blocks, a box of inputs and taps, a range of columns
 *     for each block of the split:  tile += method(block)
 *     partial[split] <- tile        or straight to dw, if there is one short split
 *   task = a slice of the filter
 *     dw <- partial[0] + partial[1] + ...
 *
 * Sums have levels (a block, a round of blocks, a split, the total), none more than
 * a few hundred terms long. Blocks and splits depend on the problem alone. */
#pragma once

#include "bias.h"
#include "solvers/shared/packed_input.h"
#include "solvers/shared/prefetch.h"

typedef struct weight_plan weight_plan;

/* One block's part in one tile. */
typedef struct weight_work {
  int64_t block;
  box taps;
  columns outputs;
  view sums;
  bool add;
} weight_work;

typedef struct weight_method {
  void (*accumulate)(worker *, const weight_work *);
  /* Lists what `accumulate` will read for a block. */
  void (*prefetch)(worker *, const weight_work *);
  /* Of `accumulate` on the largest block, box and range. */
  double (*cycles)(const weight_plan *);
  /* Reserves the method's own scratch, for the final box and range. */
  void (*reserve)(weight_plan *);
} weight_method;

struct weight_plan {
  plan base;
  /* Set by the solver. */
  const weight_method *method;
  grid blocks, chunks;
  column_grid columns;
  int64_t column_unit;
  int64_t block_pixels;
  int64_t visits;        /* how often one block adds to the tile, if more than once */
  bool pixel_blocks;     /* `blocks` is a grid of the target's pixels */
  bool taps_outermost;   /* the method needs the tile's inputs to continue from tap to tap */
  bool inputs_are_lanes; /* the tile has adjacent inputs, and not outputs */
  bool whole_inputs;     /* a tile must hold all inputs of a group */
  bool may_cut_taps;     /* the order of a sum does not depend on the box of taps */
  bool may_leak;         /* see exact.h */
  int64_t multiplies_per_weight; /* in one block, for pacing the prefetches */
  input_layout layout;
  int vectors;
  int64_t input_at, gathered_at, gradient_at, batch_at;
  /* Set by weight_prepare. */
  int64_t splits, round;
  bool has_partials;
  grid slices; /* of the final sum */
  int64_t sums_at, spare_at, exact_at, partials_at, partial_bytes;
  bias_plan bias;
};

/* Each solver's last knob. Proposals leave it 0, and weight_prepare fills in its own choice. */
#define SPLITS_KNOB {"splits", 0, 256}

const char *weight_prepare(weight_plan *p, int splits_knob);

/* The `prefetch` of methods whose blocks are pixels. */
void weight_prefetch_pixels(worker *w, const weight_work *work);

/* ---- Parts of a plan, for methods whose blocks are pixels --------------- */

/* Tiles of `inputs` by about `columns`, with as many taps as fit. Needs `column_unit`. */
void weight_cut_filter(weight_plan *p, bool spans_groups, int64_t inputs, int64_t columns);

/* The arguments are pixel_grid's. */
void weight_cut_pixels(weight_plan *p, int64_t pixels, int64_t width, int64_t unit);

/* Shrinks the tile's box of taps until its packed input fits in scratch, and chooses the packed
 * input's modes. */
const char *weight_fit_input(weight_plan *p, int64_t channels);

/* The most source channels that one tile takes. */
static inline int64_t weight_source_channels(const weight_plan *p) {
  return (groups_touched(&p->base.job, &p->columns) - 1) * p->base.job.inputs +
         p->chunks.size[AXIS_INPUTS];
}

static inline packed_input weight_largest_input(const weight_plan *p, int64_t channels) {
  return input_bound(&p->base.job, &p->layout, &p->blocks, &p->chunks, channels);
}

/* Of copying one block's dy, in lines of `width` pixels. */
double weight_gradient_cycles(const weight_plan *p, int64_t width, bool to_planar);

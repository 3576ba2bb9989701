/* The loop nest of every weight-gradient solver: split-K over the pixels.
 *
 *   task = a split of the blocks, a chunk of the filter (inputs by taps), a range of columns
 *     for each block of the split:  sums += method(block)
 *     partial[split] <- sums        or straight to dw, if there is one short split
 *   task = a slice of the filter
 *     dw <- partial[0] + partial[1] + ...
 *
 * Sums have levels (a block, a round of blocks, a split, the total), none more than
 * a few hundred terms long. Blocks and splits depend on the problem alone. */
#pragma once

#include "bias.h"
#include "solvers/cost.h"
#include "solvers/shared/prefetch.h"

typedef struct weight_plan weight_plan;

/* One block's part in one task. */
typedef struct weight_work {
  int64_t block;
  box taps;
  columns outputs;
  view sums;
  bool add;
} weight_work;

typedef struct weight_method {
  void (*accumulate)(worker *, const weight_work *);
  /* Optional: lists what `accumulate` will read for a block. */
  void (*prefetch)(worker *, const weight_work *);
  /* Of `accumulate` on the largest block, chunk and range. */
  double (*cycles)(const weight_plan *);
  /* Reserves the method's own scratch, for the final chunk and range. */
  void (*reserve)(weight_plan *);
  prefetch_need need;
  bool on_pixels; /* blocks are a grid of the target's pixels, so the bias is summed beside them */
  bool may_leak;  /* see exact.h */
} weight_method;

/* How a method needs its sums to lie. */
typedef enum sums_layout {
  SUMS_LIKE_DW,        /* adjacent outputs, and otherwise as dw lies */
  SUMS_BY_TAP,         /* adjacent outputs, and inputs that continue from tap to tap */
  SUMS_INPUTS_ADJACENT /* likewise, but one output after another */
} sums_layout;

/* How far threads may cut the filter without changing a sum's order. Each includes those before. */
typedef enum finest_cut { CUT_COLUMNS, CUT_INPUTS, CUT_TAPS } finest_cut;

/* What a solver makes of its config. */
typedef struct weight_settings {
  const weight_method *method;
  sums_layout sums;
  finest_cut finest_cut;
  grid blocks, chunks;
  column_grid columns;
  int64_t column_unit, input_unit; /* what cuts fall on; 0 for the usual 16 inputs */
  int64_t block_pixels;
  int64_t visits;                /* how often one block adds to the sums, if more than once */
  int64_t multiplies_per_weight; /* in one block, for pacing the prefetches */
} weight_settings;

/* A solver's own plan starts with this. */
struct weight_plan {
  plan base;
  weight_settings cut; /* as the solver sets it, and then finer for threads */
  int64_t splits, round;
  bool has_partials;
  grid slices; /* of the final sum */
  int64_t sums_at, spare_at, exact_at, partials_at, partial_bytes;
  bias_plan bias;
};

/* Each solver's last knob. Proposals leave it 0, and weight_prepare fills in its own choice. */
#define SPLITS_KNOB {"splits", 0, 256}

const char *weight_prepare(weight_plan *p, int splits_knob);

/* The loop nest of every tap solver but Winograd.
 *
 *   task = a block of positions, a range of columns, a phase of the stride
 *     for each chunk of the filter (some inputs by a box of taps)
 *       packed input   <- source          kept from task to task where all chunks fit
 *       weights <- filter          packed beforehand, or just now, or read in place
 *       tile    += method(packed input, weights)
 *     output stage <- tile                 often the tile is the target itself
 *
 * A chunk is a few hundred terms summed from zero, which keeps float32 accurate.
 * The packed filter is [panel][chunk][tap][input][column], with inputs in pairs for VNNI. */
#pragma once

#include "solvers/shared/output_stage.h"
#include "solvers/shared/packed_input.h"

typedef struct tap_plan tap_plan;

/* One chunk's part in one tile. */
typedef struct tap_work {
  box block, taps;
  columns outputs;
  int64_t phase[4];
  const packed_input *input;
  view weights;        /* of the first panel */
  int64_t panel_bytes; /* from one panel to the next */
  view sums;
  const register_epilogue *epilogue; /* optional: for the kernel to apply */
  bool in_place;                     /* the tile is the target itself */
  bool is_final;                     /* and nothing touches it after the kernel */
  bool add;
} tap_work;

typedef struct tap_method {
  bool planar;          /* packed inputs and tiles; lanes then run along the width */
  bool spans_groups;    /* a range of columns may hold several groups */
  bool prefetches_rows; /* in place, the kernel prefetches the tensors' next rows itself */
  bool fuses;           /* the kernel can apply a register epilogue */
  bool may_trim;        /* see trims_rows */
  bool lists_inputs;    /* in the batch, where a GEMM takes them as its depth */

  void (*multiply)(worker *, const tap_work *);
  /* Of `multiply` on the largest block and range, for a chunk of this many taps. */
  double (*cycles)(const tap_plan *, const int64_t taps[4]);
} tap_method;

typedef enum packing { PACK_SHARED, PACK_IN_TASK, PACK_NEVER } packing;

/* What a solver makes of its config. */
typedef struct tap_settings {
  const tap_method *method;
  const gemm_kernels *gemm; /* for the operands' type and pairing, whichever kernel multiplies */
  int vectors;
  int64_t panel; /* columns packed side by side */
  int64_t pixels, width, columns, depth;
  int flat;                    /* see run_axis_of */
  bool fold;                   /* phases along w become columns */
  bool pads_itself, even_taps; /* see input_layout */
  packing packing;
} tap_settings;

struct tap_plan {
  plan base;
  tap_settings settings;
  grid blocks, chunks;
  column_grid columns;
  input_layout layout;
  int64_t phases[4];     /* tasks along each axis */
  int64_t merged_phases; /* phases along w that share one tile */
  int64_t fold, fold_shift, unfolded_width;
  bool resident;   /* scratch holds the packed inputs of all chunks */
  bool own_filter; /* a filter that would be shared is so small that each thread packs its own */
  bool fetches_filter; /* tasks read a large filter where the user keeps it */
  bool trims_rows;     /* each tap along w is a call of its own, without the pixels that it pads */
  int64_t input_bytes, chunk_bytes;
  int64_t input_at, weights_at, sums_at, offsets_at, batch_at;
  output_plan output;
};

PLAN_FITS(tap_plan);

const char *tap_prepare(tap_plan *p, const tap_settings *settings);

/* Leaves enough rows for the halo to be the smaller part of a packed input, but does not halve a
 * row. */
static inline int block_width(const job *j, int64_t pixels) {
  const int64_t taps = j->axes[AXIS_H].taps, row = positions_of(&j->axes[AXIS_W]);
  const int64_t width = taps > 1 ? max64(pixels / min64(2 * taps, 8), 56) : pixels;
  return (int)(row > width && row <= 2 * width && row <= pixels / 4 ? row : width);
}

/* The job as tap_prepare plans it. */
job with_widest_strides(const job *j);

/* The most phases along w that can become columns; 1 for none. */
int64_t tap_fold_factor(const job *j);

/* The time that multiplies take with trims_rows, over that without. */
double tap_trimmed_share(const tap_plan *p);

/* ---- For tap_nest.c and tap_plan.c -------------------------------------- */

/* The tile in scratch for `count` pixels of the target. */
view tap_sums(const tap_plan *p, char *data, const int64_t count[4], int64_t columns);

void tap_pack_task(worker *w, int64_t task);
void tap_matrix_task(worker *w, int64_t task);
void tap_task(worker *w, int64_t task);
void tap_fused_task(worker *w, int64_t block);

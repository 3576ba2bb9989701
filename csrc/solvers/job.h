/* What a pass lowers to. Solvers see jobs, and never passes or transposition.
 *
 *   JOB_TAPS      target[o, k] = sum over taps u, inputs c of source[.., c] * filter[c, u, k]
 *   JOB_WEIGHTS   filter[c, u, k] = sum over pixels o of source[.., c] * target[o, k]
 *   JOB_BIAS      bias[k] = sum over pixels o of target[o, k]
 *
 * The forward pass is a tap job. So is backward-data, and so is a transposed
 * convolution, with the filter flipped and its channel axes swapped: no zeros
 * are inserted, because each tap reaches just one phase of the stride. */
#pragma once

#include "kernels/isa.h"
#include "tensor/view.h"

/* Target index q * phases + r takes from each tap u of phase r the source at
 * q * step + tap_offset(u), or zero where that is out of range.
 *
 *   forward, stride 2    step 2, phases 1     q:   0   1   2
 *                                             x: . a b c d e f     offsets -1, 0, 1
 *   backward, stride 2   step 1, phases 2    dx: a b c d e f       tap 1: phase 0, offset 0
 *                                            dy: 0   1   2         taps 0, 2: phase 1, offsets 0, 1
 */
typedef struct tap_axis {
  int64_t source, target; /* lengths */
  int64_t taps, dilation, origin;
  int64_t step, phases; /* one of the two is 1 */
} tap_axis;

static inline int64_t tap_offset(const tap_axis *a, int64_t tap) {
  return ceil_div(a->origin + tap * a->dilation, a->phases);
}

static inline int64_t tap_phase(const tap_axis *a, int64_t tap) {
  return tap_offset(a, tap) * a->phases - (a->origin + tap * a->dilation);
}

/* The number of values that q takes. */
static inline int64_t positions_of(const tap_axis *a) { return ceil_div(a->target, a->phases); }

/* The most taps that one phase has. */
static inline int64_t taps_in_phase(const tap_axis *a, int64_t taps) {
  return ceil_div(taps, a->phases / gcd64(a->phases, a->dilation));
}

/* Whether a phase's taps lie as far apart as its positions, so that one load serves several. */
static inline bool shares_loads(const tap_axis *a) {
  return a->step * a->phases == a->dilation || (a->step == 1 && a->dilation == 1) || a->taps == 1;
}

static inline bool sees_source(const tap_axis *a, int64_t position, int64_t tap) {
  const int64_t source = position * a->step + tap_offset(a, tap);
  return source >= 0 && source < a->source;
}

typedef struct interval {
  int64_t skipped, count;
} interval;

/* Those of `count` positions from `first` on at which a tap sees the source. */
static inline interval positions_seeing(const tap_axis *a, int64_t tap, int64_t first,
                                        int64_t count) {
  const int64_t source = first * a->step + tap_offset(a, tap);
  const int64_t skipped = clamp64(ceil_div(-source, a->step), 0, count);
  return (interval){skipped,
                    clamp64(ceil_div(a->source - source, a->step), skipped, count) - skipped};
}

typedef enum job_kind { JOB_TAPS, JOB_WEIGHTS, JOB_BIAS } job_kind;

/* All that a plan may know of the tensors. Plans are cached by these bits. */
typedef enum trait {
  SOURCE_PLANAR = 1, /* pixels lie closer together than channels do */
  TARGET_PLANAR = 2,
  FILTER_PLAIN = 4,  /* not blocked */
  FILTER_MATRIX = 8, /* plain, with adjacent inputs */
  FILTER_FROZEN = 16,
  TRAIT_SETS = 32
} trait;

typedef struct job {
  job_kind kind;
  const isa *isa;
  const vector_kernels *vectors;
  pyconv_dtype type, sum_type;
  unsigned traits;
  int64_t n, groups, inputs, outputs; /* channels of one group */
  tap_axis axes[4];                   /* by AXIS_D to AXIS_W; AXIS_N is the batch, with one tap */
  bool flipped; /* the filter's inputs count through all groups, and its outputs through one */
  bool bias_of_source; /* JOB_WEIGHTS: dy is the source, as in a transposed convolution */
  pyconv_activation activation;
  double negative_slope;
  const struct output_kind *output; /* JOB_TAPS: see output_stage.h */
  int64_t matrix_columns;           /* of a second GEMM, which alone looks at it */
} job;

/* The views of one execution. Those that are optional have NULL data when absent. */
typedef struct operands {
  view source, target, filter;
  view bias, residual, matrix; /* bias runs along AXIS_C, and matrix from AXIS_INPUTS to it */
  bool accumulate;
  float concentration; /* of the filter, where Winograd must hide its errors; otherwise 0 */
  char *shared;        /* scratch for all threads */
  char *packed;        /* the packed filter: in `shared`, or kept by frozen weights */
} operands;

static inline int64_t taps_of(const job *j) {
  return j->axes[AXIS_D].taps * j->axes[AXIS_H].taps * j->axes[AXIS_W].taps;
}
static inline int64_t weights_of(const job *j) {
  return j->groups * j->inputs * j->outputs * taps_of(j);
}

/* The source pixels under one position, as far as block sizes allow for them. */
static inline int64_t source_growth(const job *j) {
  return min64(j->axes[AXIS_H].step * j->axes[AXIS_W].step, 4);
}

/* Of the source, the target and the filter together. */
static inline double tensor_bytes(const job *j) {
  double sources = (double)(j->groups * j->inputs), targets = (double)(j->groups * j->outputs);
  for (int axis = 0; axis < 4; axis++)
    sources *= (double)j->axes[axis].source, targets *= (double)j->axes[axis].target;
  return (sources + targets + (double)weights_of(j)) * (double)size_of(j->type);
}

static inline int64_t vector_bytes(const job *j) {
  return j->vectors->lanes * size_of(j->sum_type);
}

/* Whether kernels can load a tensor's channels in vectors, where they are. */
static inline bool has_lanes(const job *j, const view *tensor) {
  return tensor->type == j->sum_type && runs_along(tensor, AXIS_C);
}

typedef enum side { SOURCE, TARGET } side;

/* A dense tensor with the job's traits. The cost model asks of it what the run asks of the real
 * one, such as whether it can be read in place. It has no data. */
static inline view typical_view(const job *j, side which) {
  const int64_t size = size_of(j->type),
                channels = j->groups * (which == SOURCE ? j->inputs : j->outputs);
  int64_t count[4];
  for (int axis = 0; axis < 4; axis++)
    count[axis] = which == SOURCE ? j->axes[axis].source : j->axes[axis].target;
  if (channels == 1 || !(j->traits & (which == SOURCE ? SOURCE_PLANAR : TARGET_PLANAR)))
    return pixel_view(NULL, j->type, count, channels * size, size);
  view v = pixel_view(NULL, j->type, count, size, 0);
  v.stride[AXIS_C] = v.stride[AXIS_N], v.stride[AXIS_N] *= channels;
  return v;
}

/* Whether addresses in the padding could be too far from the tensor to compute. */
static inline bool reaches_far(const job *j) {
  for (int axis = AXIS_D; axis <= AXIS_W; axis++) {
    const tap_axis *a = &j->axes[axis];
    if (abs64(a->origin) + a->taps * a->dilation + a->target * a->step > 4 * a->source + 256)
      return true;
  }
  return false;
}

/* What the two lanewise solvers share: lanes are channels, through all groups. */
#pragma once

#include "packed_input.h"

const char *lanewise_obstacle(const job *j);

/* As many whole groups as one vector holds, on either side. */
lane_groups lane_groups_of(const job *j);

static inline bool is_depthwise(const job *j) { return j->inputs * j->outputs == 1; }

/* Whether each phase has a depthwise filter that stays in registers. */
bool fits_stencil(const job *j);

/* Whether a vector holds one group, whose inputs are then broadcast and not permuted. */
static inline bool is_broadcast(const job *j) {
  return 2 * max64(j->inputs, j->outputs) > j->vectors->lanes;
}

/* For depthwise_cycles. */
static inline unsigned depthwise_manner(const job *j) {
  return (shares_loads(&j->axes[AXIS_W]) ? SHARED_LOADS : 0) |
         (is_depthwise(j) || is_broadcast(j) ? 0 : PERMUTED);
}

/* Whether pixels of the tensors straddle vectors. */
static inline bool has_ragged_pixels(const job *j) {
  return !is_broadcast(j) && j->groups * j->inputs % j->vectors->lanes;
}

/* Where a kernel that reads the tensor itself will be `rows` rows later: the source pixels that
 * no earlier row has touched. */
later_rows later_source_rows(const job *j, const packed_input *s, const box *taps, int64_t rows);

/* The same for the target, of which a call has one phase along w. */
later_row later_target_row(const job *j, const view *target, int64_t channels, int64_t phase,
                           int64_t rows);

/* Whether the job only waits for memory, and kernels should walk it a few pixels at a time. */
bool is_memory_bound(const job *j, int64_t columns);

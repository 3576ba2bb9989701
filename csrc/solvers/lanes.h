/* What the two lanewise solvers share: lanes are channels, through all groups. */
#pragma once

#include "cost.h"

const char *lanewise_obstacle(const job *j);

/* As many whole groups as one vector holds, on either side. */
lane_groups lane_groups_of(const job *j);

static inline bool is_depthwise(const job *j) { return j->inputs * j->outputs == 1; }

/* For slide_cycles. */
static inline unsigned how_it_slides(const job *j) {
  return (slides(&j->axes[AXIS_W]) ? SLIDING : 0) | (is_depthwise(j) ? 0 : PERMUTED);
}

/* Whether pixels of the tensors straddle vectors. */
static inline bool has_ragged_pixels(const job *j) {
  return j->groups * j->inputs % j->vectors->lanes;
}

/* Where a kernel that reads the tensor itself will be `rows` rows later: the source pixels that
 * no earlier row has touched, and the same pixels of `target`, which is optional. */
lane_streams lane_streams_of(const job *j, const strip *s, const box *taps, const view *target,
                             int64_t rows);

/* Whether the job only waits for memory, and kernels should walk it a few pixels at a time. */
bool is_memory_bound(const job *j, int64_t columns);

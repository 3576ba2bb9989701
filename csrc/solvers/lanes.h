/* What the two lanewise solvers share: lanes are channels, through all groups. */
#pragma once

#include "strip.h"

const char *lanewise_obstacle(const job *j);

/* As many whole groups as one vector holds, on either side. */
lane_groups lane_groups_of(const job *j);

/* The fields of a lane_product that say where A is and how its lanes are used. */
lane_product lane_product_on(const job *j, const strip *s, const lane_groups *g);

/* Where a kernel that reads the tensor itself will be `rows` rows later: the source pixels that
 * no earlier row has touched, and the same pixels of `target`, which is optional. */
lane_streams lane_streams_of(const job *j, const strip *s, const box *taps, const view *target,
                             int64_t rows);

/* Whether the job only waits for memory, and kernels should walk it a few pixels at a time. */
bool is_memory_bound(const job *j, int64_t columns);

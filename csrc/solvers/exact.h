/* Winograd's transforms, and kernels that multiply filler zeros, carry a NaN or an
 * infinity to sums whose window does not cover it. They never make a wrong sum
 * finite, though. So such solvers look at each finished tile, and these functions
 * replace what is not finite by the plain sum of products. Finite sums keep their
 * bits, however the work was cut. */
#pragma once

#include "region.h"
#include "solver.h"

/* Returns where the functions below find their scratch. */
int64_t exact_reserve(plan *p);

/* `tile` holds the region's sums, with adjacent channels of one group. The job has no phases. */
void mend_targets(worker *w, int64_t scratch_at, const region *r, const view *tile);

/* `tile` holds the sums over all pixels for a box of the filter, with adjacent outputs. */
void mend_weights(worker *w, int64_t scratch_at, const box *taps, columns outputs,
                  const view *tile);

/* In a weight gradient, Winograd's transforms and kernels that multiply filler zeros carry a NaN
 * or an infinity to taps that never meet it. They never make a wrong sum finite, though. So such
 * solvers look at their finished sums, and replace what is not finite by the plain sum of
 * products. Finite sums keep their bits, however the work was cut. */
#pragma once

#include "solvers/region.h"
#include "solvers/solver.h"

/* Returns where mend_weights finds its scratch. */
int64_t exact_reserve(plan *p);

/* `sums` are over all pixels for a box of the filter, with adjacent outputs. */
void mend_weights(worker *w, int64_t scratch_at, const box *taps, columns outputs,
                  const view *sums);

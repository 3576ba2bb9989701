/* Batch, group and instance norm, with residual and activation, as a few sweeps over memory.
 *
 *   forward    measure x        | settle the statistics    | write y
 *   backward   sum dz and dz x  | settle the coefficients  | write dx
 *
 * A cell is some channels, in whole groups, of one sample; batch norm takes the batch as one
 * sample. Cells need nothing of each other, so where there are enough, a thread takes each through
 * all steps while it is in cache. Otherwise the threads share a cell's splits, step by step.
 *
 *              cell 0    cell 1
 *   split 0  [ . . . . | . . . . ]     a row for each pixel, a column for each channel
 *            [ . . . . | . . . . ]
 *   split 1  [ . . . . | . . . . ]
 *            [ . . . . | . . . . ]
 *
 * Each split has its own sums, and splits follow from the problem alone. So the thread count
 * changes no bit. */
#pragma once

#include "kernels/isa.h"
#include "tensor/view.h"

/* A checked call. */
typedef struct norm_job {
  const isa *isa;
  pyconv_norm_problem p;
  bool backward;
  int threads;
  int64_t size[AXES];
  /* Data is NULL for what is not there. Statistics and parameters run along AXIS_C, and the
   * statistics of samples along AXIS_N. */
  view views[PYCONV_NORM_SLOTS];
} norm_job;

/* Enough for any job of so many channels and threads. */
int64_t norm_scratch_bytes(int64_t channels, int threads);

/* The runner's scratch, if it has any, is large enough. Leaves results' spare lanes alone. */
pyconv_status norm_run(const norm_job *job, const pyconv_runner *runner);

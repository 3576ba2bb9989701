/* One run of a plan on particular tensors. It copies what it needs of them, so
 * that a thread which is late to leave never looks at newer bindings. */
#pragma once

#include "solvers/solver.h"
#include "tensor/tensor.h"

typedef struct execution execution;

/* The runner's scratch, if it has any, is large enough for the plan. */
pyconv_status execution_open(const route *r, const operands *o, const tensor *result,
                             pyconv_frozen *frozen, const pyconv_runner *runner,
                             execution **opened);

/* Works on it until it is finished. */
void execution_work(execution *e);

/* The same on the runner's threads. `allowed` is run_with's. */
void execution_run(execution *e, int allowed);

/* Once it is, nothing touches its tensors or its scratch again. */
bool execution_finished(const execution *e);

/* Once it is finished: gives back scratch that the library provided, and says how it ended. */
pyconv_status execution_conclude(execution *e);

void execution_close(execution *e);

/* One run of a plan on particular tensors. It copies what it needs of them, so
 * that a thread which is late to leave never looks at newer bindings. */
#pragma once

#include "solvers/solver.h"

typedef struct execution execution;

/* `scratch` is large enough for the plan, or NULL to have some provided. */
pyconv_status execution_open(const route *r, const operands *o, const tensor *result,
                             pyconv_frozen *frozen, void *scratch, execution **opened);

/* Works on it until it is finished. */
void execution_work(execution *e);

/* The same on the library's threads, of which it wakes no more than are `allowed`. */
void execution_run(execution *e, int allowed);

/* Once it is, nothing touches its tensors or its scratch again. */
bool execution_finished(const execution *e);

/* Returns scratch that the library provided. The execution must be finished. */
void execution_drop_scratch(execution *e);

void execution_close(execution *e);

/* The library's threads: which pool, and how many. */
#pragma once

#include "common.h"

/* How many of `wanted` would have a CPU. The rest would only take turns, each with cold scratch. */
int threads_with_cpu(int wanted);

/* Calls `body` with 0 on this thread, and with other indices below `needed` on threads that have a
 * CPU and come in time. Others may wake and do nothing, up to `allowed` in all. A thread has the
 * same index from call to call, and in others' OpenMP loops. */
void run_on_threads(int needed, int allowed, pyconv_body *body, void *work);

/* The calling thread's count before any limit. Where the process has OpenMP, that is OpenMP's;
 * elsewhere threadpoolctl sets it here, as it would there. */
int usual_threads(void);
void set_usual_threads(int threads);

/* Zero passes: it stands for the default. */
pyconv_status check_threads(int threads);

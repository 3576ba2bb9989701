/* The library's own threads. */
#pragma once

#include "common.h"

/* Calls `body` on up to `needed` threads, the caller among them, and waits for all. Others may
 * wake and do nothing, up to `allowed` in all. A thread has the same index from call to call,
 * and in others' OpenMP loops. */
void run_on_threads(int needed, int allowed, pyconv_body *body, void *context);

/* False in a build without OpenMP, where `body` runs on the caller alone. */
bool has_threads(void);

/* Zero passes: it stands for the default. */
pyconv_status check_threads(int threads);

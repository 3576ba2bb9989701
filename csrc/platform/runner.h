/* A pyconv_runner at work: its threads or the library's, and asking it whether to stop. */
#pragma once

#include "common.h"

extern const pyconv_runner default_runner;

/* Calls `body` for up to `needed` indices. The library's threads wake no more than `allowed`. */
void run_with(const pyconv_runner *runner, int needed, int allowed, pyconv_body *body, void *work);

/* One thread's. Start it at zero. */
typedef struct poll_timer {
  unsigned polls;
  double next;
} poll_timer;

/* Whether it is time for this thread to call the runner's `should_stop`. */
bool is_poll_due(const pyconv_runner *runner, poll_timer *timer);

/* A pyconv_runner at work: its threads or the library's, and asking it whether to stop. */
#pragma once

#include "float_mode.h"

extern const pyconv_runner default_runner;

/* Calls `body` for up to `needed` indices. The library's threads wake no more than `allowed`. */
void run_with(const pyconv_runner *runner, int needed, int allowed, pyconv_body *body, void *work);

/* What the threads of one pass share. */
typedef struct pass_state {
  pyconv_runner runner;
  float_mode mode;
  _Atomic bool stopped;
} pass_state;

void pass_start(pass_state *pass, const pyconv_runner *runner);

/* One thread's stay in a pass, during which it has the pass's floating-point mode. */
typedef struct stay {
  pass_state *pass;
  void (*release)(void); /* optional: gives up whatever else kernels keep in the thread */
  float_mode own_mode;
  unsigned polls;
  double next_poll;
} stay;

stay stay_in(pass_state *pass);
void stay_end(const stay *s);

/* Asks the runner, if that is due, with the thread in the state that it came in. */
bool stay_should_stop(stay *s);

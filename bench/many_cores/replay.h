/* Runs a pass for many workers on one thread, and works out how long they would have taken. */
#pragma once

#include "platform/common.h"

typedef struct replay {
  double seconds;   /* from start to end */
  double work;      /* the sum of the tasks' times */
  char stages[256]; /* the tasks and microseconds of each */
} replay;

typedef struct call {
  pyconv_handle *handle;
  pyconv_pass pass;
  const pyconv_tensor *tensors;
} call;

/* Each task's time is the least of `runs`. */
replay simulate(const call *c, int runs);

/* Runs it once, and calls `done` after each worker's share of a stage. */
void run_by_worker(const call *c, void (*done)(void));

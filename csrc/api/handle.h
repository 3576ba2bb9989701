/* A handle's state, shared by handle.c (its life and plans), bind.c, execute.c and explain.c. */
#pragma once

#include "execution.h"
#include "import.h"
#include "lowering.h"
#include "planner.h"
#include "platform/system.h"

/* An execution that calls are inside of. The last one out closes it. */
typedef struct run {
  execution *execution;
  int callers;
  int64_t number; /* among those of pyconv_execute_thread; -1 for pyconv_execute */
} run;

typedef struct tid_state {
  int64_t calls;
  bool busy;
} tid_state;

/* What the calls of one execution must agree on, and how it ended. */
typedef struct request {
  uint8_t pass;
  bool accumulate, cancelled;
} request;

/* A call that is later than this many executions is not checked against its own. */
enum { HISTORY = 256 };

struct pyconv_handle {
  /* Constant, or filled in once by whichever thread needs it first. */
  geometry geometry;
  pass_slots slots[PYCONV_PASSES];
  const isa *isa;
  preferences allowed;
  choice forced[PYCONV_PASSES];
  route *_Atomic routes[PYCONV_PASSES][TRAIT_SETS][2]; /* for all its threads, and for fewer */
  _Atomic int64_t scratch_needed[PYCONV_PASSES];

  _Atomic int generation; /* of the process that the rest belongs to */
  mutex mutex;            /* guards the rest */
  tensor tensors[PYCONV_SLOTS];
  pyconv_runner runner;
  run *latest;        /* NULL once its last caller has left */
  int64_t executions; /* opened by pyconv_execute_thread so far */
  request history[HISTORY];
  tid_state tids[];
};

/* pyconv_handle_create on any kernel tables. */
pyconv_status handle_create_on(const isa *isa, const pyconv_problem *problem,
                               const pyconv_options *options, pyconv_handle **handle);

void handle_lock(pyconv_handle *h);
void handle_unlock(pyconv_handle *h);

pyconv_status check_pass(const pyconv_handle *handle, pyconv_pass pass);

/* The tensors that a pass uses: imported from one for each slot, or those that are bound. */
pyconv_status import_for_pass(const pyconv_handle *h, pyconv_pass pass, const pyconv_tensor *given,
                              tensor tensors[ROLES]);
void bound_for_pass(const pyconv_handle *h, pyconv_pass pass, tensor tensors[ROLES]);

/* Of the routes for fewer threads than the handle's, the first one made serves for any count. */
pyconv_status route_for(pyconv_handle *h, pyconv_pass pass, unsigned traits, int threads,
                        const route **found);

/* The mutex must be held. */
pyconv_status check_idle(const pyconv_handle *h, const char *action);

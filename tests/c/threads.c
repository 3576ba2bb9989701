/* Passes on plain pthreads: every schedule and thread count gives the same bits. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/handle.h"
#include "foreign_tiles.h"
#include "suites.h"
#include "trial.h"

enum { MAX_CALLERS = 7, START_THREAD = 10 };

typedef enum arrival { TOGETHER, LATE, SERIAL, ARRIVALS } arrival;

typedef struct caller {
  const trial *trial;
  pyconv_handle *handle;
  int tid, executions;
  useconds_t delay;
  const char *whole; /* the result that must be there when the last call returns */
  bool ok;
} caller;

static const array *result_of_trial(const trial *t) { return &t->op.arrays[t->expected[0].slot]; }

/* NaNs may differ in their payloads, which depend on the order of a register's operands. */
static bool same_bits(const array *a, const char *other) {
  const int64_t size = size_of(a->tensor.dtype);
  if (!memcmp(a->memory, other, (size_t)a->bytes)) return true;
  for (int64_t i = 0; i < a->bytes; i += size) {
    const double mine = get(a->tensor.dtype, a->memory + i),
                 theirs = get(a->tensor.dtype, other + i);
    if (memcmp(a->memory + i, other + i, (size_t)size) && (mine == mine || theirs == theirs))
      return false;
  }
  return true;
}

/* Nothing makes callers wait for each other between executions. */
static void *call(void *context) {
  caller *c = context;
  const trial *t = c->trial;
  if (c->delay) usleep(c->delay);
  c->ok = true;
  for (int i = 0; i < c->executions; i++) {
    foreign_tiles_load(t->isa);
    c->ok &= !pyconv_execute_thread(c->handle, t->pass, START_THREAD, c->tid, t->flags);
  }
  c->ok &= same_bits(result_of_trial(t), c->whole);
  return NULL;
}

static void run_callers(caller model, int threads, arrival how) {
  caller callers[MAX_CALLERS];
  pthread_t ids[MAX_CALLERS];
  for (int i = 0; i < threads; i++) {
    callers[i] = model, callers[i].tid = START_THREAD + threads - 1 - i;
    callers[i].delay = how == LATE ? (useconds_t)between(0, 500) : 0;
    if (how == SERIAL) call(&callers[i]);
    else if (pthread_create(&ids[i], NULL, call, &callers[i])) abort();
  }
  for (int i = 0; i < threads; i++) {
    if (how != SERIAL) pthread_join(ids[i], NULL);
    CHECK(callers[i].ok, "tid %d of %d, arrival %d: a call failed, or the bits differ",
          callers[i].tid, threads, how);
  }
}

/* Returns the result of `executions` runs on one thread, after checking that of the first. */
static const char *run_alone(const trial *t, int executions) {
  const array *result = result_of_trial(t);
  pyconv_handle *handle;
  if (!trial_run(t, (pyconv_options){.threads = 1}) ||
      trial_open(t, (pyconv_options){.threads = 1}, &handle))
    return NULL;
  trial_reset(t);
  for (int i = 0; i < executions; i++) SUCCEEDS(pyconv_execute(handle, t->pass, t->flags));
  pyconv_handle_destroy(handle);
  return memcpy(guarded(result->bytes, NO_FILL), result->memory, (size_t)result->bytes);
}

/* Returns the most threads that a plan had work for. */
static int schedules_case(trial *t) {
  static const int thread_counts[ARRIVALS] = {2, 3, MAX_CALLERS};
  caller model = {.trial = t, .executions = (int)between(1, 3)};
  const bool frozen = one_in(3);
  if (frozen) t->tensors[PYCONV_WEIGHT].frozen = pyconv_frozen_create();
  model.whole = run_alone(t, model.executions);
  int most = 0;
  const int64_t shift = between(0, ARRIVALS - 1);
  for (arrival how = TOGETHER; model.whole && how < ARRIVALS; how++) {
    const int threads = thread_counts[(how + shift) % ARRIVALS];
    /* Each handle's callers start with nothing packed. */
    pyconv_frozen_destroy(t->tensors[PYCONV_WEIGHT].frozen);
    if (frozen) t->tensors[PYCONV_WEIGHT].frozen = pyconv_frozen_create();
    if (!SUCCEEDS(trial_open(t, (pyconv_options){.threads = threads}, &model.handle))) break;
    if (one_in(2)) bind_exact_scratch(t, model.handle);
    trial_reset(t);
    run_callers(model, threads, how);
    pyconv_plan_info info = {0};
    SUCCEEDS(pyconv_explain(model.handle, t->pass, NULL, &info));
    most = (int)max64(most, info.threads);
    pyconv_handle_destroy(model.handle);
  }
  pyconv_frozen_destroy(t->tensors[PYCONV_WEIGHT].frozen);
  return most;
}

/* ---- On a caller's parallel_for, and stopped ----------------------------- */

typedef struct host {
  arrival how;
  _Atomic int64_t polls_left; /* it stops the pass when they are spent */
} host;

typedef struct hosted_call {
  pyconv_body *body;
  void *work;
  int index;
} hosted_call;

static void *call_body(void *context) {
  const hosted_call *c = context;
  c->body(c->work, c->index);
  return NULL;
}

/* A late call is never begun. */
static void parallel_for(void *context, int count, pyconv_body *body, void *work) {
  const arrival how = ((host *)context)->how;
  hosted_call calls[MAX_CALLERS];
  pthread_t ids[MAX_CALLERS];
  for (int i = 0; i < (how == LATE ? 1 : count); i++) {
    calls[i] = (hosted_call){body, work, count - 1 - i};
    if (how != TOGETHER) call_body(&calls[i]);
    else if (pthread_create(&ids[i], NULL, call_body, &calls[i])) abort();
  }
  for (int i = 0; how == TOGETHER && i < count; i++) pthread_join(ids[i], NULL);
}

static int spend_poll(void *context) { return ((host *)context)->polls_left-- <= 0; }

static pyconv_runner runner_on(host *h) {
  return (pyconv_runner){.parallel_for = parallel_for, .should_stop = spend_poll, .context = h};
}

/* However early a pass is stopped, the next on the same handle and frozen weights is right. */
static void runner_case(trial *t) {
  t->tensors[PYCONV_WEIGHT].frozen = pyconv_frozen_create();
  const char *whole = run_alone(t, 1);
  pyconv_handle *handle = NULL;
  if (whole) SUCCEEDS(trial_open(t, (pyconv_options){.threads = MAX_CALLERS}, &handle));
  for (int64_t polls = 0; handle && polls < 100; polls = 3 * polls + 1) {
    pyconv_frozen_destroy(t->tensors[PYCONV_WEIGHT].frozen);
    t->tensors[PYCONV_WEIGHT].frozen = pyconv_frozen_create();
    host h = {(arrival)between(0, ARRIVALS - 1), polls};
    const pyconv_runner runner = runner_on(&h);
    const pyconv_status status = pyconv_run(handle, t->pass, t->tensors, t->flags, &runner);
    CHECK(status == (h.polls_left < 0 ? PYCONV_CANCELLED : PYCONV_OK), "status %d", status);
    trial_reset(t), h.polls_left = INT64_MAX;
    SUCCEEDS(pyconv_run(handle, t->pass, t->tensors, t->flags, &runner));
    CHECK(same_bits(result_of_trial(t), whole), "the bits differ after %" PRId64 " polls", polls);
  }
  pyconv_handle_destroy(handle);
  pyconv_frozen_destroy(t->tensors[PYCONV_WEIGHT].frozen);
  t->tensors[PYCONV_WEIGHT].frozen = NULL;
}

/* A tid that comes after its execution was stopped must not take the result for whole. */
static void late_stop_case(const trial *t) {
  pyconv_handle *handle;
  if (trial_open(t, (pyconv_options){.threads = 2}, &handle)) return;
  host h = {SERIAL, 0};
  const pyconv_runner runner = runner_on(&h);
  SUCCEEDS(pyconv_bind_runner(handle, &runner));
  const pyconv_status first = pyconv_execute_thread(handle, t->pass, 0, 0, t->flags);
  CHECK(first == (h.polls_left < 0 ? PYCONV_CANCELLED : PYCONV_OK), "status %d", first);
  h.polls_left = INT64_MAX;
  SUCCEEDS(pyconv_execute_thread(handle, t->pass, 0, 0, t->flags));
  CHECK(pyconv_execute_thread(handle, t->pass, 0, 1, t->flags) == first, "the late tid differs");
  SUCCEEDS(pyconv_execute_thread(handle, t->pass, 0, 1, t->flags));
  pyconv_handle_destroy(handle);
}

/* ---- Whole calls at once, on one handle and one frozen filter ------------ */

typedef struct sharer {
  trial trial;
  pyconv_handle *handle;
  pyconv_status status;
} sharer;

static void *execute_with(void *context) {
  sharer *s = context;
  for (int i = 0; i < 2 && !s->status; i++)
    s->status = pyconv_execute_with(s->handle, s->trial.pass, s->trial.tensors, 0);
  return NULL;
}

static void sharing_case(const isa *isa, const pyconv_problem *p, int64_t effort) {
  enum { SHARERS = 4 };
  static sharer sharers[SHARERS];
  pthread_t ids[SHARERS];
  pyconv_handle *handle;
  if (!SUCCEEDS(handle_create_on(isa, p, &(pyconv_options){.threads = 1}, &handle))) return;
  pyconv_frozen *frozen = pyconv_frozen_create();
  const uint64_t filter_key = random_bits();
  for (int i = 0; i < SHARERS; i++) {
    trial *t = &sharers[i].trial;
    sharers[i].handle = handle, sharers[i].status = PYCONV_OK;
    trial_lay_out(t, isa, p, i % 2 ? PYCONV_FORWARD : PYCONV_BACKWARD_DATA, LAYOUT_LAST, 0);
    t->op.arrays[PYCONV_WEIGHT].key = filter_key, t->tensors[PYCONV_WEIGHT].frozen = frozen;
    trial_fill(t, effort);
    trial_reset(t);
  }
  for (int i = 0; i < SHARERS; i++) {
    if (pthread_create(&ids[i], NULL, execute_with, &sharers[i])) abort();
  }
  for (int i = 0; i < SHARERS; i++) pthread_join(ids[i], NULL);
  for (int i = 0; i < SHARERS; i++) {
    if (CHECK(!sharers[i].status, "status %d", sharers[i].status)) trial_verify(&sharers[i].trial);
  }
  pyconv_handle_destroy(handle);
  pyconv_frozen_destroy(frozen);
}

void test_threads(const isa *isa, const settings *s) {
  /* Small problems are planned for one thread, so these are few and large. */
  const int64_t cases = ceil_div(s->count, 25), size = max64(s->size, 3000000);
  int most = 0;
  for (int64_t i = 0; i < cases; i++) {
    begin_case(s->seed + (uint64_t)i);
    trial t;
    trial_randomize(&t, isa, random_problem(size), s->effort / 4);
    most = (int)max64(most, schedules_case(&t));
    if (i % 2) runner_case(&t), late_stop_case(&t);
    begin_case(s->seed + (uint64_t)i);
    describe("%s, calls at once on one handle", isa->name);
    const pyconv_problem shared = random_problem(s->size);
    sharing_case(isa, &shared, s->effort / 4);
  }
  CHECK(most > 1 || cases < 4, "no plan had work for a second thread");
}

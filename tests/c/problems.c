/* Whole problems through the C API. */
#include <stdio.h>

#include "suites.h"
#include "trial.h"

/* Runs each case on a trial of its own, whose filter is sometimes frozen. */
static void on_random_trials(const isa *isa, const settings *s, int64_t cases,
                             void (*run)(const trial *)) {
  for (int64_t i = 0; i < cases; i++) {
    begin_case(s->seed + (uint64_t)i);
    trial t;
    trial_randomize(&t, isa, random_problem(s->size), s->effort);
    pyconv_tensor *weight = &t.tensors[PYCONV_WEIGHT];
    if (weight->data && one_in(3)) weight->frozen = pyconv_frozen_create();
    run(&t);
    pyconv_frozen_destroy(weight->frozen);
  }
}

/* A frozen filter is packed by one run and found by the next, under the same plan or another. */
static void run_some_plan(const trial *t) {
  if (!trial_run(t, random_options()) || t->tensors[PYCONV_WEIGHT].frozen)
    trial_run(t, (pyconv_options){.threads = 1});
}

void test_problems(const isa *isa, const settings *s) {
  on_random_trials(isa, s, s->count, run_some_plan);
}

/* A config with some of its numbers changed. It may be refused, but it may not be wrong. */
static void turn_knobs(const char *config, char *turned, size_t capacity) {
  for (size_t length = 0; *config && length < capacity - 32;) {
    turned[length++] = *config;
    if (*config++ == '=' && one_in(3)) {
      const int64_t value = PICK(between(0, 2), between(1, 8), between(1, 40), between(16, 600));
      length += (size_t)snprintf(turned + length, capacity - length, "%" PRId64, value);
      config += strspn(config, "0123456789");
    }
    turned[length] = '\0';
  }
}

static void run_every_plan_of(const trial *t, pyconv_algorithm algorithm) {
  pyconv_plan_info plans[64];
  int count = 0;
  pyconv_handle *handle;
  if (trial_open(t, (pyconv_options){.threads = 1, .algorithm = algorithm}, &handle)) return;
  SUCCEEDS(pyconv_list_plans(handle, t->pass, NULL, plans, COUNT_OF(plans), &count));
  pyconv_handle_destroy(handle);
  for (const pyconv_plan_info *p = plans; p < plans + min64(count, COUNT_OF(plans)); p++) {
    if (p->reason) continue;
    char turned[256];
    pyconv_options options = {.threads = random_threads(), .algorithm = algorithm};
    options.config[t->pass] = p->config;
    CHECK(trial_run(t, options), "%s is listed, but refused: %s", p->config, pyconv_last_error());
    trial_run_on_subnormals(t, options);
    turn_knobs(p->config, turned, sizeof turned);
    options.config[t->pass] = turned;
    trial_run(t, options);
  }
}

/* Under 'auto', Winograd would be refused or fall back in some of these trials. */
static void run_every_plan(const trial *t) {
  run_every_plan_of(t, PYCONV_DIRECT);
  run_every_plan_of(t, one_in(3) ? PYCONV_AUTO : PYCONV_WINOGRAD);
}

void test_solvers(const isa *isa, const settings *s) {
  /* A case is some twenty runs. */
  on_random_trials(isa, s, ceil_div(s->count, 10), run_every_plan);
}

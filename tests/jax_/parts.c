/* The handler's pool and cache, against stand-ins for XLA and for the library. */
#include <assert.h>
#include <stdlib.h>

#include "handles.h"
#include "pool.h"

/* ---- A pool that runs tasks at once, too late, or not at all ------------ */

static enum { AT_ONCE, LATE, REFUSED } manner;
static xla_task queue[8];
static int queued, live_errors;

static xla_error *schedule(xla_task *task) {
  if (manner == REFUSED) return live_errors++, (xla_error *)queue;
  if (manner == AT_ONCE) task->run(task->data);
  else queue[queued++] = *task;
  return NULL;
}

static xla_error *count_threads(xla_pool_query *query) {
  *query->threads = 3;
  return NULL;
}

static void destroy_error(xla_old_error *old) { live_errors -= old->error != NULL; }

static void note(void *work, int index) { *(int *)work += 1 << 4 * index; }

/* A hexadecimal digit for each index: how often the body got it. */
static int calls_made(int count) {
  const xla_api api = {
      .destroy_error = destroy_error, .schedule = schedule, .count_threads = count_threads};
  int calls = 0;
  run_on_xla_pool(&(xla_frame){.api = &api}, count, note, &calls);
  while (queued--) queue[queued].run(queue[queued].data);
  queued = 0;
  return calls;
}

static void check_pool(void) {
  manner = AT_ONCE;
  assert(calls_made(2) == 0x11 && calls_made(7) == 0x111);
  manner = LATE;
  assert(calls_made(3) == 1);
  manner = REFUSED;
  assert(calls_made(3) == 1 && !live_errors);
}

/* ---- Handles that only count themselves --------------------------------- */

struct pyconv_handle {
  int64_t n;
};

static int created, destroyed;

pyconv_status pyconv_handle_create(const pyconv_problem *problem, const pyconv_options *options,
                                   pyconv_handle **handle) {
  (void)options;
  *handle = malloc(sizeof **handle);
  (*handle)->n = problem->n, created++;
  return PYCONV_OK;
}

void pyconv_handle_destroy(pyconv_handle *handle) {
  handle->n = -1, destroyed++;
  free(handle);
}

static shared_handle *borrow(int64_t n) {
  static xla_call call;
  shared_handle *shared;
  call.problem.n = n;
  assert(borrow_handle(&call, &shared) == PYCONV_OK && shared->handle->n == n);
  return shared;
}

static void check_cache(void) {
  enum { NETWORK = 500, CAP = 2048 };
  for (int i = 0; i < 3 * NETWORK; i++) return_handle(borrow(i % NETWORK));
  assert(created == NETWORK && !destroyed);

  shared_handle *running = borrow(0);
  for (int n = 1; n < 20 * CAP; n++) return_handle(borrow(n));
  assert(running->handle->n == 0 && created - destroyed == CAP + 1);
  return_handle(running);
  assert(created - destroyed == CAP);
}

int main(void) {
  check_pool();
  check_cache();
}

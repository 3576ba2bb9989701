#include "execution.h"

#include <fenv.h>

#include "parallel.h"
#include "planner.h"
#include "pool.h"
#include "spare_lanes.h"
#include "status.h"

struct execution {
  schedule schedule;
  void (*run[MAX_PHASES])(worker *, int64_t); /* NULL for `conclude` */
  const plan *plan;
  operands operands;
  tensor result;
  form *filling;
  void *own_scratch;
  pthread_t opener;
  fenv_t mode; /* the opener's rounding and flush-to-zero bits */
  counter claimed[];
};

/* The last task, where there is something left to do. */
static void conclude(execution *e) {
  if (e->filling) form_publish(e->filling);
  tensor_clear_spare_lanes(e->plan->job.isa, &e->result);
}

static void schedule_phase(execution *e, void (*run)(worker *, int64_t), int64_t tasks) {
  if (!tasks) return;
  e->run[e->schedule.phases] = run;
  e->schedule.tasks[e->schedule.phases++] = tasks;
}

/* A plan for an empty batch has a packed form, but no task that would fill it. */
static bool packs_filter(const plan *p) {
  for (const phase *each = p->phases; each < p->phases + p->phase_count; each++) {
    if (each->when == UNLESS_PACKED && each->tasks) return true;
  }
  return false;
}

/* Points the operands at the packed filter. Returns whether it is packed already. */
static bool find_packed(execution *e, pyconv_frozen *frozen) {
  const plan *p = e->plan;
  const int64_t weight_bytes = weights_of(&p->job) * size_of(p->job.sum_type);
  char *kept = frozen && packs_filter(p) ? frozen_find(frozen, p->job.isa, &p->form,
                                                       p->packed_bytes, weight_bytes, &e->filling)
                                         : NULL;
  e->operands.packed = kept ? kept : e->operands.shared;
  return kept && !e->filling;
}

pyconv_status execution_open(const plan *p, const operands *o, const tensor *result,
                             pyconv_frozen *frozen, void *scratch, execution **opened) {
  execution *e =
      pool_take(POOL_RESULTS, sizeof *e + MAX_PHASES * (size_t)p->threads * sizeof(counter));
  void *own_scratch = scratch ? NULL : pool_take(POOL_SCRATCH, (size_t)plan_scratch_bytes(p));
  if (!e || (!scratch && !own_scratch)) {
    pool_give(POOL_RESULTS, e), pool_give(POOL_SCRATCH, own_scratch);
    return fail(PYCONV_OUT_OF_MEMORY, "could not allocate %" PRId64 " bytes of scratch",
                plan_scratch_bytes(p));
  }
  e->plan = p, e->operands = *o, e->result = *result, e->filling = NULL;
  e->own_scratch = own_scratch, e->opener = pthread_self();
  fegetenv(&e->mode);
  char *start = scratch ? scratch : own_scratch;
  e->operands.shared = start + -(uintptr_t)start % CACHE_LINE;
  const bool packed = find_packed(e, frozen);

  e->schedule.phases = 0, e->schedule.workers = p->threads, e->schedule.claimed = e->claimed;
  for (const phase *each = p->phases; each < p->phases + p->phase_count; each++) {
    const bool skip = each->when == UNLESS_PACKED ? packed : each->when == IF_BIAS && !o->bias.data;
    if (!skip) schedule_phase(e, each->run, each->tasks);
  }
  schedule_phase(e, NULL, e->filling || tensor_has_spare_lanes(result));
  schedule_start(&e->schedule);
  *opened = e;
  return PYCONV_OK;
}

typedef struct participant {
  execution *execution;
  worker worker;
  int phase;
} participant;

static void run_task(void *context, int phase, int64_t task) {
  participant *self = context;
  if (phase != self->phase) self->phase = phase, self->worker.held = -1;
  self->worker.ahead.next = self->worker.ahead.end = 0;
  if (self->execution->run[phase]) self->execution->run[phase](&self->worker, task);
  else conclude(self->execution);
}

static void work_at(void *context, int place) {
  execution *e = context;
  const plan *p = e->plan;

  participant self = {e, {.plan = p, .operands = &e->operands}, -1};
  if (place < p->threads) {
    self.worker.scratch = e->operands.shared + p->shared_bytes + place * p->thread_bytes;
    self.worker.ahead.lines = (const char **)(self.worker.scratch + p->lookahead_at);
  }
  const bool guest = !pthread_equal(pthread_self(), e->opener);
  fenv_t own_mode;
  if (guest) fegetenv(&own_mode), fesetenv(&e->mode);
  if (p->gemm && p->gemm->enter) p->gemm->enter();
  schedule_work(&e->schedule, place, run_task, &self);
  if (p->gemm && p->gemm->leave) p->gemm->leave();
  if (guest) fesetenv(&own_mode);
}

void execution_work(execution *e) { work_at(e, schedule_join(&e->schedule)); }

/* Each thread keeps its place, and so finds its part of the tensors in its own cache. */
void execution_run(execution *e, int allowed) {
  run_on_threads(e->plan->threads, allowed, work_at, e);
}

bool execution_finished(const execution *e) { return schedule_finished(&e->schedule); }

void execution_drop_scratch(execution *e) {
  pool_give(POOL_SCRATCH, e->own_scratch);
  e->own_scratch = NULL;
}

void execution_close(execution *e) {
  execution_drop_scratch(e);
  schedule_end(&e->schedule);
  pool_give(POOL_RESULTS, e);
}

#include "execution.h"

#include <stdatomic.h>

#include "float_mode.h"
#include "parallel.h"
#include "planner.h"
#include "pool.h"
#include "solvers/filter_screen.h"
#include "spare_lanes.h"
#include "status.h"

/* One of the plan's phases, or else one of the execution's own. */
typedef struct step {
  void (*solve)(worker *, int64_t task);
  void (*manage)(execution *, int64_t task);
} step;

struct execution {
  schedule schedule;
  step steps[MAX_PHASES];
  const route *route;
  const plan *plan; /* once the filter is screened */
  operands operands;
  tensor result;
  pyconv_frozen *frozen;
  form *filling;
  filter_screen screen;
  _Atomic int64_t unscreened; /* tasks */
  void *own_scratch;
  float_mode mode;
  counter claimed[];
};

static void add_step(execution *e, step s, int64_t tasks) {
  if (!tasks) return;
  e->steps[e->schedule.phases] = s;
  schedule_add(&e->schedule, tasks, s.solve ? e->plan->threads : e->schedule.workers);
}

/* A form of the frozen filter, or NULL. One made without subnormals serves no call with them. */
static char *find_form(execution *e, form_key key, int64_t bytes) {
  const job *j = &e->route->main.plan.job;
  if (!e->frozen) return NULL;
  key.field[COUNT_OF(key.field) - 1] = e->mode;
  return frozen_find(e->frozen, j->isa, &key, bytes, weights_of(j) * size_of(j->sum_type),
                     &e->filling);
}

/* ---- The plan ----------------------------------------------------------- */

/* The last task, where there is something left to do. */
static void conclude(execution *e, int64_t task) {
  (void)task;
  if (e->filling) form_publish(e->filling);
  tensor_clear_spare_lanes(e->plan->job.isa, &e->result);
}

/* A plan for an empty batch has a packed form, but no task that would fill it. */
static bool packs_filter(const plan *p) {
  for (const phase *each = p->phases; each < p->phases + p->phase_count; each++) {
    if (each->when == UNLESS_PACKED && each->tasks) return true;
  }
  return false;
}

static void follow_plan(execution *e, const plan *p) {
  char *kept = packs_filter(p) ? find_form(e, p->form, p->packed_bytes) : NULL;
  e->plan = p, e->operands.packed = kept ? kept : e->operands.shared;
  for (const phase *each = p->phases; each < p->phases + p->phase_count; each++) {
    const bool skip = each->when == UNLESS_PACKED ? kept && !e->filling
                                                  : each->when == IF_BIAS && !e->operands.bias.data;
    if (!skip) add_step(e, (step){.solve = each->run}, each->tasks);
  }
  add_step(e, (step){.manage = conclude}, e->filling || tensor_has_spare_lanes(&e->result));
}

/* ---- The choice between two plans --------------------------------------- */

static void follow_screen(execution *e, const filter_screen *screen) {
  const route *r = e->route;
  e->operands.concentration = r->hides ? screen->concentration : 0;
  follow_plan(e, passes_screen(&r->main.plan.job, screen, r->hides) ? &r->main.plan
                                                                    : &r->fallback.plan);
}

static void screen_task(execution *e, int64_t task) {
  screen_filter(&e->route->main.plan.job, &e->operands.filter, task, &e->screen);
  if (atomic_fetch_sub(&e->unscreened, 1) > 1) return;
  if (e->filling) {
    memcpy(e->operands.packed, &e->screen, sizeof e->screen);
    form_publish(e->filling), e->filling = NULL;
  }
  follow_screen(e, &e->screen);
}

/* A frozen filter keeps what the screen found as one more form. */
static void start_with_screen(execution *e) {
  const job *j = &e->route->main.plan.job;
  e->operands.packed = find_form(e, (form_key){{-2, j->flipped, j->groups}}, sizeof e->screen);
  if (e->operands.packed && !e->filling) {
    follow_screen(e, (const filter_screen *)e->operands.packed);
    return;
  }
  memset(&e->screen, 0, sizeof e->screen);
  atomic_init(&e->unscreened, filter_screen_tasks(j));
  add_step(e, (step){.manage = screen_task}, e->unscreened);
}

/* ---- Life --------------------------------------------------------------- */

pyconv_status execution_open(const route *r, const operands *o, const tensor *result,
                             pyconv_frozen *frozen, void *scratch, execution **opened) {
  const int threads = route_threads(r);
  execution *e =
      pool_take(POOL_RESULTS, sizeof *e + MAX_PHASES * (size_t)threads * sizeof(counter));
  void *own_scratch = scratch ? NULL : pool_take(POOL_SCRATCH, (size_t)route_scratch_bytes(r));
  if (!e || (!scratch && !own_scratch)) {
    pool_give(POOL_RESULTS, e), pool_give(POOL_SCRATCH, own_scratch);
    return fail(PYCONV_OUT_OF_MEMORY, "could not allocate %" PRId64 " bytes of scratch",
                route_scratch_bytes(r));
  }
  e->route = r, e->plan = NULL, e->operands = *o, e->result = *result;
  e->frozen = frozen, e->filling = NULL;
  e->own_scratch = own_scratch, e->mode = float_mode_for_calls();
  char *start = scratch ? scratch : own_scratch;
  e->operands.shared = start + -(uintptr_t)start % CACHE_LINE;
  schedule_start(&e->schedule, threads, e->claimed);
  if (r->fallback.plan.solver) start_with_screen(e);
  else follow_plan(e, &r->main.plan);
  *opened = e;
  return PYCONV_OK;
}

typedef struct participant {
  execution *execution;
  int place, phase;
  worker worker; /* without a plan until its first task of one */
} participant;

static void take_up_plan(participant *self) {
  const execution *e = self->execution;
  const plan *p = e->plan;
  char *scratch = e->operands.shared + p->shared_bytes + self->place * p->thread_bytes;
  self->worker =
      (worker){p, &e->operands, scratch, .ahead.lines = (const char **)(scratch + p->lookahead_at)};
  if (p->gemm && p->gemm->enter) p->gemm->enter();
}

static void run_task(void *context, int phase, int64_t task) {
  participant *self = context;
  const step *s = &self->execution->steps[phase];
  if (s->manage) {
    s->manage(self->execution, task);
    return;
  }
  if (!self->worker.plan) take_up_plan(self);
  if (phase != self->phase) self->phase = phase, self->worker.held = -1;
  self->worker.ahead.next = self->worker.ahead.end = 0;
  s->solve(&self->worker, task);
}

static void work_at(void *context, int place) {
  execution *e = context;
  participant self = {e, place, .phase = -1};
  const float_mode own_mode = swap_float_mode(e->mode);
  schedule_work(&e->schedule, place, run_task, &self);
  const gemm_kernels *gemm = self.worker.plan ? self.worker.plan->gemm : NULL;
  if (gemm && gemm->leave) gemm->leave();
  swap_float_mode(own_mode);
}

void execution_work(execution *e) { work_at(e, schedule_join(&e->schedule)); }

/* Each thread keeps its place, and so finds its part of the tensors in its own cache. */
void execution_run(execution *e, int allowed) {
  run_on_threads(e->schedule.workers, allowed, work_at, e);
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

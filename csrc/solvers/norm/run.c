/* Takes the cells of a norm through their steps, on a runner's threads. */
#include "platform/pool.h"
#include "platform/runner.h"
#include "platform/scheduler.h"
#include "platform/status.h"
#include "steps.h"

/* About 5 microseconds of work, which is what waking a thread costs. */
enum { THREAD_ELEMENTS = 16384 };

typedef struct norm_execution {
  norm_plan plan;
  norm_step steps[MAX_NORM_STEPS];
  int step_count, threads;
  pass_state pass;
  norm_buffers *buffers; /* for each thread */
  counter *claimed;

  /* Of the present wave. */
  char *cells;
  int64_t first_sample;
  bool whole_cells; /* a task is all steps of a cell */
  schedule schedule;
} norm_execution;

typedef struct participant {
  norm_worker worker;
  norm_execution *execution;
  stay stay;
} participant;

static bool should_stop(norm_worker *w) { return stay_should_stop(&((participant *)w)->stay); }
static void poll_while_idle(void *context) { should_stop(context); }

static int64_t tasks_of(const norm_plan *p, const norm_step *step) {
  return step->sweep ? p->splits : p->parts;
}

/* A thread takes `run` of the cell's tasks in a row, and `backwards` turns each run around. */
static void run_step(participant *self, const norm_step *step, const cell *c, int64_t task,
                     int64_t run) {
  const norm_plan *p = self->worker.plan;
  if (self->execution->pass.stopped) return;
  if (step->backwards && p->splits % run == 0) task += run - 1 - 2 * (task % run);
  if (step->sweep) step->sweep(&self->worker, c, task);
  else step->settle(p, (cell[]){narrowed_cell(c, task * p->part, p->part)});
}

static void run_task(void *context, int stage, int64_t task) {
  participant *self = context;
  const norm_execution *e = self->execution;
  const norm_plan *p = &e->plan;
  const int64_t tasks = e->whole_cells ? 1 : tasks_of(p, &e->steps[stage]);
  const cell c = norm_cell(p, e->cells, e->first_sample, task / tasks);
  if (!e->whole_cells) {
    const int64_t share = e->schedule.tasks[stage] / e->schedule.workers;
    run_step(self, &e->steps[stage], &c, task % tasks, clamp64(share, 1, tasks));
    return;
  }
  for (const norm_step *step = e->steps; step < e->steps + e->step_count; step++) {
    for (int64_t i = 0; i < tasks_of(p, step); i++) run_step(self, step, &c, i, p->splits);
  }
}

static void work_at(void *context, int place) {
  norm_execution *e = context;
  participant self = {{&e->plan, e->buffers + place, should_stop}, e, stay_in(&e->pass)};
  schedule_work(&e->schedule, place, &(duties){run_task, poll_while_idle, &self});
  stay_end(&self.stay);
}

static void run_wave(norm_execution *e, int64_t cells) {
  const int threads = (int)min64(e->threads, cells * e->plan.splits);
  e->whole_cells = e->plan.splits == 1 || cells % threads == 0 || cells >= 8 * threads;
  schedule_start(&e->schedule, threads, e->claimed);
  if (e->whole_cells) schedule_add(&e->schedule, cells, threads);
  for (int step = 0; !e->whole_cells && step < e->step_count; step++)
    schedule_add(&e->schedule, cells * tasks_of(&e->plan, &e->steps[step]), threads);
  run_with(&e->pass.runner, threads, e->plan.job->threads, work_at, e);
  schedule_end(&e->schedule);
}

static void run_waves(norm_execution *e, double *totals) {
  const norm_plan *p = &e->plan;
  const norm_job *j = p->job;
  const bool sums = j->views[PYCONV_NORM_DSCALE].data || j->views[PYCONV_NORM_DSHIFT].data;
  if (sums) memset(totals, 0, 2 * (size_t)j->p.c * sizeof *totals);
  for (; p->pixels && e->first_sample < p->samples && !e->pass.stopped;
       e->first_sample += p->wave) {
    const int64_t cells = min64(p->wave, p->samples - e->first_sample) * p->cells;
    run_wave(e, cells);
    for (int64_t i = 0; sums && !e->pass.stopped && i < cells; i++) {
      const cell c = norm_cell(p, e->cells, e->first_sample, i);
      add_parameter_gradients(p, &c, totals);
    }
  }
  if (sums && !e->pass.stopped) store_parameter_gradients(j, totals);
}

/* Scratch holds each thread's buffers and counters, a wave's cells, and dshift and dscale. */
static int64_t scratch_bytes(int64_t channels, int threads, int64_t wave_bytes) {
  return CACHE_LINE + threads * (int64_t)(sizeof(norm_buffers) + MAX_STAGES * sizeof(counter)) +
         wave_bytes + 2 * channels * (int64_t)sizeof(double);
}

int64_t norm_scratch_bytes(int64_t channels, int threads) {
  return scratch_bytes(channels, threads, norm_wave_bytes(channels));
}

pyconv_status norm_run(const norm_job *j, const pyconv_runner *runner) {
  norm_execution e = {0};
  pass_start(&e.pass, runner);
  const norm_plan *p = &e.plan;
  norm_plan_of(j, &e.plan);
  e.step_count = norm_steps(p, e.steps);
  e.threads = (int)clamp64(p->samples * p->pixels * j->p.c / THREAD_ELEMENTS, 1, j->threads);

  const int64_t wave_bytes = p->wave * p->cells * p->cell_bytes;
  const int64_t bytes = scratch_bytes(j->p.c, e.threads, wave_bytes);
  char *scratch = runner->scratch ? runner->scratch : pool_take(POOL_SCRATCH, (size_t)bytes);
  if (!scratch)
    return fail(PYCONV_OUT_OF_MEMORY, "could not allocate %" PRId64 " bytes of scratch", bytes);
  e.buffers = (norm_buffers *)(scratch + -(uintptr_t)scratch % CACHE_LINE);
  e.claimed = (counter *)(e.buffers + e.threads);
  e.cells = (char *)(e.claimed + MAX_STAGES * e.threads);
  run_waves(&e, (double *)(e.cells + wave_bytes));
  if (!runner->scratch) pool_give(POOL_SCRATCH, scratch);
  return e.pass.stopped ? cancelled() : PYCONV_OK;
}

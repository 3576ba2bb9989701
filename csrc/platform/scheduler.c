#include "scheduler.h"

#include <stdatomic.h>

/* Most last tasks end within the spin. */
enum { SPIN_MICROSECONDS = 50, IDLE_MILLISECONDS = 10 };

void schedule_add(schedule *s, int64_t tasks, int workers) {
  const int stage = s->stages;
  s->tasks[stage] = tasks, s->takers[stage] = workers;
  atomic_init(&s->done[stage].value, 0);
  for (int i = 0; i < s->workers; i++) atomic_init(&s->claimed[stage * s->workers + i].value, 0);
  s->stages = stage + 1;
}

void schedule_start(schedule *s, int workers, counter *claimed) {
  s->workers = workers, s->claimed = claimed;
  atomic_init(&s->stages, 0);
  atomic_init(&s->finished, false);
  atomic_init(&s->arrivals, 0);
  wait_queue_init(&s->progress);
}

void schedule_end(schedule *s) { wait_queue_destroy(&s->progress); }

int schedule_join(schedule *s) { return atomic_fetch_add(&s->arrivals, 1); }

bool schedule_finished(const schedule *s) { return s->finished; }

typedef struct goal {
  const counter *done;
  int64_t tasks;
} goal;

static bool is_reached(const void *context) {
  const goal *g = context;
  return g->done->value == g->tasks;
}

static void await_stage(schedule *s, int stage, const duties *d) {
  const goal all = {&s->done[stage], s->tasks[stage]};
  if (spin_until(is_reached, &all, SPIN_MICROSECONDS)) return;
  while (!sleep_until(&s->progress, is_reached, &all, IDLE_MILLISECONDS)) d->idle(d->context);
}

static void report(schedule *s, int stage, int64_t finished) {
  if (!finished) return;
  const int64_t done = atomic_fetch_add(&s->done[stage].value, finished) + finished;
  if (done == s->tasks[stage]) wake_all(&s->progress);
}

/* Returns the number of tasks that this worker ran. */
static int64_t drain(schedule *s, int stage, int worker, const duties *d) {
  const int takers = s->takers[stage];
  int64_t finished = 0;
  for (int i = 0; i < takers; i++) {
    const int owner = (worker + i) % takers;
    const task_range own = own_tasks(s->tasks[stage], takers, owner);
    _Atomic int64_t *claimed = &s->claimed[stage * s->workers + owner].value;
    for (int64_t task; *claimed < own.count && (task = atomic_fetch_add(claimed, 1)) < own.count;
         finished++) {
      d->run(d->context, stage, own.first + task);
    }
  }
  return finished;
}

void schedule_work(schedule *s, int worker, const duties *d) {
  for (int stage = 0; stage < s->stages; stage++) {
    if (worker < s->takers[stage]) report(s, stage, drain(s, stage, worker, d));
    await_stage(s, stage, d);
  }
  s->finished = true;
}

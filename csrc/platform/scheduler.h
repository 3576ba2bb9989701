/* Runs stages of independent tasks on however many threads turn up.
 *
 *   stage 0   [ worker 0's tasks | worker 1's tasks | worker 2's tasks ]
 *   stage 1   [ ...
 *
 * Each worker claims tasks from its own range, in order, so that neighbours share
 * a cache and the next task can be prefetched; then from the others' ranges.
 * It enters the next stage when every task of this one is done. As all are
 * claimed by then, it only ever waits for a task that a thread is running:
 * there is no barrier for a missing thread to hang. */
#pragma once

#include "waiting.h"

enum { MAX_STAGES = 7 };

typedef struct counter {
  _Alignas(CACHE_LINE) _Atomic int64_t value;
} counter;

typedef struct schedule {
  _Atomic int stages;
  int workers;
  int64_t tasks[MAX_STAGES];
  int takers[MAX_STAGES]; /* the first so many workers take a stage's tasks */
  counter done[MAX_STAGES];
  counter *claimed; /* stages * workers of them */
  _Atomic int arrivals;
  _Atomic bool finished;
  wait_queue progress;
} schedule;

typedef struct task_range {
  int64_t first, count;
} task_range;

/* Those of a stage's tasks that a worker starts with. */
static inline task_range own_tasks(int64_t tasks, int takers, int worker) {
  const int64_t share = tasks / takers, extra = tasks % takers;
  return (task_range){worker * share + min64(worker, extra), share + (worker < extra)};
}

/* `claimed` has room for MAX_STAGES * workers counters. */
void schedule_start(schedule *s, int workers, counter *claimed);

/* Before any worker starts, or from the task that ends the last stage so far. */
void schedule_add(schedule *s, int64_t tasks, int workers);
void schedule_end(schedule *s);

/* The calling thread's place among the workers. Those past the last only wait. */
int schedule_join(schedule *s);

/* What a worker does. While it waits for others, `idle` is called about every 10 ms. */
typedef struct duties {
  void (*run)(void *context, int stage, int64_t task);
  void (*idle)(void *context);
  void *context;
} duties;

/* Returns when all stages are done. */
void schedule_work(schedule *s, int worker, const duties *d);

bool schedule_finished(const schedule *s);

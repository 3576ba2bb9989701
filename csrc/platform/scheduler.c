#include "scheduler.h"

#include <stdatomic.h>
#include <time.h>

/* About 50 microseconds of spinning, which most last tasks end within. */
enum { SPINS = 2000 };
enum { IDLE_NANOSECONDS = 10000000, SECOND = 1000000000 };

static void relax(void) {
#if defined(__x86_64__)
  __asm__ volatile("pause");
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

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
  atomic_init(&s->sleepers, 0);
  pthread_mutex_init(&s->mutex, NULL);
  pthread_cond_init(&s->progress, NULL);
}

void schedule_end(schedule *s) {
  pthread_cond_destroy(&s->progress);
  pthread_mutex_destroy(&s->mutex);
}

int schedule_join(schedule *s) { return atomic_fetch_add(&s->arrivals, 1); }

static bool stage_done(const schedule *s, int stage) {
  return s->done[stage].value == s->tasks[stage];
}

bool schedule_finished(const schedule *s) { return s->finished; }

static void sleep_on(schedule *s, int stage) {
  struct timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  until.tv_nsec += IDLE_NANOSECONDS;
  until.tv_sec += until.tv_nsec / SECOND, until.tv_nsec %= SECOND;
  pthread_mutex_lock(&s->mutex);
  s->sleepers++;
  if (!stage_done(s, stage)) pthread_cond_timedwait(&s->progress, &s->mutex, &until);
  s->sleepers--;
  pthread_mutex_unlock(&s->mutex);
}

static void await_stage(schedule *s, int stage, const duties *d) {
  for (int spin = 0; spin < SPINS; spin++, relax()) {
    if (stage_done(s, stage)) return;
  }
  while (sleep_on(s, stage), !stage_done(s, stage)) d->idle(d->context);
}

static void report(schedule *s, int stage, int64_t finished) {
  if (!finished) return;
  const int64_t done = atomic_fetch_add(&s->done[stage].value, finished) + finished;
  if (done < s->tasks[stage] || !s->sleepers) return;
  pthread_mutex_lock(&s->mutex);
  pthread_cond_broadcast(&s->progress);
  pthread_mutex_unlock(&s->mutex);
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

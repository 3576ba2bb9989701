#include "scheduler.h"

#include <stdatomic.h>

/* About 50 microseconds of spinning, which most last tasks end within. */
enum { SPINS = 2000 };

static void relax(void) {
#if defined(__x86_64__)
  __asm__ volatile("pause");
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

void schedule_add(schedule *s, int64_t tasks, int workers) {
  const int phase = s->phases;
  s->tasks[phase] = tasks, s->takers[phase] = workers;
  atomic_init(&s->done[phase].value, 0);
  for (int i = 0; i < s->workers; i++) atomic_init(&s->claimed[phase * s->workers + i].value, 0);
  s->phases = phase + 1;
}

void schedule_start(schedule *s, int workers, counter *claimed) {
  s->workers = workers, s->claimed = claimed;
  atomic_init(&s->phases, 0);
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

static bool phase_done(const schedule *s, int phase) {
  return s->done[phase].value == s->tasks[phase];
}

bool schedule_finished(const schedule *s) { return s->finished; }

static void await_phase(schedule *s, int phase) {
  for (int spin = 0; spin < SPINS; spin++, relax()) {
    if (phase_done(s, phase)) return;
  }
  pthread_mutex_lock(&s->mutex);
  s->sleepers++;
  while (!phase_done(s, phase)) pthread_cond_wait(&s->progress, &s->mutex);
  s->sleepers--;
  pthread_mutex_unlock(&s->mutex);
}

static void report(schedule *s, int phase, int64_t finished) {
  if (!finished) return;
  const int64_t done = atomic_fetch_add(&s->done[phase].value, finished) + finished;
  if (done < s->tasks[phase] || !s->sleepers) return;
  pthread_mutex_lock(&s->mutex);
  pthread_cond_broadcast(&s->progress);
  pthread_mutex_unlock(&s->mutex);
}

/* Returns the number of tasks that this worker ran. */
static int64_t drain(schedule *s, int phase, int worker, task_function *run, void *context) {
  const int takers = s->takers[phase];
  const int64_t share = s->tasks[phase] / takers, extra = s->tasks[phase] % takers;
  int64_t finished = 0;
  for (int i = 0; i < takers; i++) {
    const int owner = (worker + i) % takers;
    const int64_t first = owner * share + min64(owner, extra), count = share + (owner < extra);
    _Atomic int64_t *claimed = &s->claimed[phase * s->workers + owner].value;
    for (int64_t task; *claimed < count && (task = atomic_fetch_add(claimed, 1)) < count;
         finished++) {
      run(context, phase, first + task);
    }
  }
  return finished;
}

void schedule_work(schedule *s, int worker, task_function *run, void *context) {
  for (int phase = 0; phase < s->phases; phase++) {
    if (worker < s->takers[phase]) report(s, phase, drain(s, phase, worker, run, context));
    await_phase(s, phase);
  }
  s->finished = true;
}

#include "waiting.h"

#include <stdatomic.h>

static void relax(void) {
#if defined(__x86_64__)
  __asm__ volatile("pause");
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

/* A few microseconds. */
static bool holds_soon(predicate *holds, const void *context) {
  for (int spin = 0; spin < 200; spin++, relax()) {
    if (holds(context)) return true;
  }
  return false;
}

/* It yields between spins, as the thread that it waits for may be waiting for this core. */
bool spin_until(predicate *holds, const void *context, int microseconds) {
  if (holds_soon(holds, context)) return true;
  for (const double end = steady_seconds() + 1e-6 * microseconds; steady_seconds() < end;) {
    yield_thread();
    if (holds_soon(holds, context)) return true;
  }
  return false;
}

void wait_queue_init(wait_queue *q) {
  atomic_init(&q->sleepers, 0);
  mutex_init(&q->mutex);
  condition_init(&q->changed);
}

void wait_queue_destroy(wait_queue *q) {
  condition_destroy(&q->changed);
  mutex_destroy(&q->mutex);
}

/* Either this sees the change, or `wake_all` sees the sleeper: each writes before it reads. */
bool sleep_until(wait_queue *q, predicate *holds, const void *context, int milliseconds) {
  mutex_lock(&q->mutex);
  q->sleepers++;
  if (!holds(context)) condition_wait(&q->changed, &q->mutex, milliseconds);
  q->sleepers--;
  mutex_unlock(&q->mutex);
  return holds(context);
}

void wake_all(wait_queue *q) {
  if (!q->sleepers) return;
  mutex_lock(&q->mutex);
  condition_broadcast(&q->changed);
  mutex_unlock(&q->mutex);
}

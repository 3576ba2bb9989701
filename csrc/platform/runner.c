#include "runner.h"

#include <time.h>

#include "threads.h"

const pyconv_runner default_runner;

void run_with(const pyconv_runner *runner, int needed, int allowed, pyconv_body *body, void *work) {
  if (needed == 1) body(work, 0);
  else if (runner->parallel_for) runner->parallel_for(runner->context, needed, body, work);
  else run_on_threads(needed, allowed, body, work);
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Few polls read the clock, so a short pass never does. */
bool is_poll_due(const pyconv_runner *runner, poll_timer *timer) {
  enum { POLLS_PER_READING = 8 };
  if (!runner->should_stop) return false;
  if (runner->poll_seconds <= 0) return true;
  if (++timer->polls % POLLS_PER_READING) return false;
  const double now = seconds(), next = timer->next;
  if (now < next) return false;
  timer->next = now + runner->poll_seconds;
  return next > 0;
}

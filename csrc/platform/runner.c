#include "runner.h"

#include <stdatomic.h>

#include "system.h"
#include "threads.h"

const pyconv_runner default_runner;

void run_with(const pyconv_runner *runner, int needed, int allowed, pyconv_body *body, void *work) {
  if (needed == 1) body(work, 0);
  else if (runner->parallel_for) runner->parallel_for(runner->context, needed, body, work);
  else run_on_threads(needed, allowed, body, work);
}

void pass_start(pass_state *pass, const pyconv_runner *runner) {
  pass->runner = *runner, pass->mode = float_mode_for_calls();
  atomic_init(&pass->stopped, false);
}

stay stay_in(pass_state *pass) { return (stay){pass, .own_mode = swap_float_mode(pass->mode)}; }

void stay_end(const stay *s) {
  if (s->release) s->release();
  swap_float_mode(s->own_mode);
}

/* Few polls read the clock, so a short pass never does. */
static bool is_poll_due(const pyconv_runner *runner, stay *s) {
  enum { POLLS_PER_READING = 8 };
  if (!runner->should_stop) return false;
  if (runner->poll_seconds <= 0) return true;
  if (++s->polls % POLLS_PER_READING) return false;
  const double now = steady_seconds(), next = s->next_poll;
  if (now < next) return false;
  s->next_poll = now + runner->poll_seconds;
  return next > 0;
}

bool stay_should_stop(stay *s) {
  pass_state *pass = s->pass;
  if (!pass->stopped && is_poll_due(&pass->runner, s)) {
    stay_end(s);
    if (pass->runner.should_stop(pass->runner.context)) pass->stopped = true;
    s->own_mode = swap_float_mode(pass->mode);
  }
  return pass->stopped;
}

/* XLA's thread pool as a parallel_for.
 *
 * The handler may itself occupy a thread of the pool, with its helpers queued behind it or behind
 * other handlers. So it never waits for a helper to begin. It works until the pass is done, closes
 * the team, and waits only for those that are inside. A later helper touches nothing but the team,
 * which therefore lies on the heap until its last owner has left. */
#include "pool.h"

#include <stdbool.h>
#include <stdlib.h>

#include "abi.h"
#include "platform/system.h"

typedef struct team {
  pyconv_body *body;
  void *work;
  _Atomic int owners, joined, inside;
  _Atomic bool closed;
} team;

static void disown(team *t) {
  if (!--t->owners) free(t);
}

/* Either this sees `closed`, or the handler sees it inside: each writes before it reads. */
static void help(void *data) {
  team *t = data;
  t->inside++;
  if (!t->closed) t->body(t->work, ++t->joined);
  t->inside--;
  disown(t);
}

/* XLA may run without a pool, which leaves all the work to the handler's thread. */
static bool granted(const xla_api *api, xla_error *error) {
  if (error) api->destroy_error(&(xla_old_error){{.bytes = sizeof(xla_old_error)}, error});
  return !error;
}

static int64_t pool_threads(const xla_frame *frame) {
  int64_t threads;
  xla_pool_query query = {{.bytes = sizeof query}, frame->context, &threads};
  return granted(frame->api, frame->api->count_threads(&query)) ? threads : 1;
}

void run_on_xla_pool(void *context, int count, pyconv_body *body, void *work) {
  const xla_frame *frame = context;
  team *t = malloc(sizeof *t);
  if (!t) {
    body(work, 0);
    return;
  }
  *t = (team){.body = body, .work = work, .owners = 1};
  const int64_t threads = pool_threads(frame);
  for (int member = 1; member < count && member < threads; member++) {
    xla_task task = {{.bytes = sizeof task}, frame->context, help, t};
    t->owners++;
    if (!granted(frame->api, frame->api->schedule(&task))) t->owners--;
  }
  body(work, 0);
  t->closed = true;
  while (t->inside) yield_thread(); /* no work is left, so they are on their way out */
  disown(t);
}

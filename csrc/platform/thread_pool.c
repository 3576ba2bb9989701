#include "thread_pool.h"

#include <stdlib.h>

#include "waiting.h"

/* Waking a helper takes as long as a small layer, so it stays up over the gap between two layers.
 * The caller waits for helpers that have no work left. */
enum { HELPER_MICROSECONDS = 1000, CALLER_MICROSECONDS = 50 };

/* A call is its number times CALL_STEP, plus its members; a closed one has none. */
enum { CALL_STEP = PYCONV_MAX_THREADS + 1 };

typedef struct member {
  thread_entry entry;
  struct team *team;
  int index;
  int64_t served; /* the last call that it saw */
  wait_queue queue;
} member;

typedef struct team {
  _Atomic int64_t call;
  _Atomic int inside;
  pyconv_body *body; /* these two change only while the call is closed and no body runs */
  void *work;
  struct team *next_idle;
  int size;
  member *members[PYCONV_MAX_THREADS];
} team;

static int members_of(int64_t call) { return (int)(call % CALL_STEP); }

static void take_part(const team *t, int index, int members) {
  for (int next = 2 * index + 1; next <= 2 * index + 2 && next < members; next++)
    wake_all(&t->members[next]->queue);
  t->body(t->work, index);
}

/* ---- Helpers ------------------------------------------------------------ */

static int helper_microseconds = HELPER_MICROSECONDS;

static bool is_news_for(const member *m, int64_t call) {
  return call != m->served && m->index < members_of(call);
}

static bool is_called(const void *context) {
  const member *m = context;
  return is_news_for(m, m->team->call);
}

static void await_member(member *m, predicate *holds, int microseconds) {
  if (spin_until(holds, m, microseconds)) return;
  while (!sleep_until(&m->queue, holds, m, FOREVER)) continue;
}

/* Either this sees the call closed, or the caller sees it inside: each writes before it reads. */
static void help(thread_entry *entry) {
  member *self = (member *)entry;
  for (team *t = self->team;;) {
    await_member(self, is_called, helper_microseconds);
    t->inside++;
    const int64_t call = t->call;
    if (is_news_for(self, call)) self->served = call, take_part(t, self->index, members_of(call));
    if (!--t->inside) wake_all(&t->members[0]->queue);
  }
}

/* A thread is not given the last room in the address space. */
static bool add_member(team *t) {
  member *m = malloc(sizeof *m);
  if (!m) return false;
  *m = (member){.entry = {help}, .team = t, .index = t->size};
  wait_queue_init(&m->queue);
  if (m->index == 0 || (stacks_fit(2) && start_thread(&m->entry))) {
    t->members[t->size++] = m;
    return true;
  }
  wait_queue_destroy(&m->queue);
  free(m);
  return false;
}

/* ---- Teams -------------------------------------------------------------- */

static mutex idle_mutex = MUTEX_INITIAL;
static team *idle_teams; /* latest first, so that a lone caller keeps its helpers */

static team *borrow_team(void) {
  mutex_lock(&idle_mutex);
  team *t = idle_teams;
  if (t) idle_teams = t->next_idle;
  mutex_unlock(&idle_mutex);
  return t ? t : calloc(1, sizeof *t);
}

static void return_team(team *t) {
  mutex_lock(&idle_mutex);
  t->next_idle = idle_teams, idle_teams = t;
  mutex_unlock(&idle_mutex);
}

static void forget_teams(void) { mutex_init(&idle_mutex), idle_teams = NULL; }

__attribute__((constructor)) static void prepare_pool(void) {
  const char *policy = getenv("OMP_WAIT_POLICY");
  if (policy && (!strcmp(policy, "passive") || !strcmp(policy, "PASSIVE"))) helper_microseconds = 0;
  on_fork(NULL, NULL, forget_teams);
}

static bool is_left_alone(const void *context) { return !((const member *)context)->team->inside; }

static void lead(team *t, int members, pyconv_body *body, void *work) {
  const int64_t closed = t->call + CALL_STEP;
  t->body = body, t->work = work;
  t->call = closed + members;
  take_part(t, 0, members);
  t->call = closed;
  await_member(t->members[0], is_left_alone, CALLER_MICROSECONDS);
}

void run_on_own_pool(int members, pyconv_body *body, void *work) {
  team *t = borrow_team();
  while (t && t->size < members && add_member(t)) continue;
  if (t && t->size > 1) lead(t, (int)min64(members, t->size), body, work);
  else body(work, 0);
  if (t) return_team(t);
}

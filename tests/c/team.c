/* The library's own pool, with more threads than there are CPUs. */
#include "team.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "platform/system.h"
#include "platform/thread_pool.h"
#include "platform/threads.h"
#include "suites.h"

void answer_roll(void *context, int member) {
  enum { PATIENCE_SECONDS = 60 };
  static _Thread_local int last = -1;
  roll_call *roll = context;
  roll->visits[member]++;
  if (last < 0) roll->newcomers++;
  else if (last != member) roll->moved++;
  last = member, roll->present++;
  const double end = steady_seconds() + PATIENCE_SECONDS;
  while (!member && roll->present < roll->expected && steady_seconds() < end) yield_thread();
}

bool all_came(const roll_call *roll) {
  for (int i = 0; i < MOST_MEMBERS; i++) {
    if (roll->visits[i] != (i < roll->expected)) return false;
  }
  return !roll->moved;
}

bool own_pool_gives(int members) {
  roll_call roll = {.expected = members};
  run_on_own_pool(members, answer_roll, &roll);
  return all_came(&roll);
}

static void test_waking(void) {
  begin_case(0);
  describe("the pool's helpers come, from a spin and from sleep");
  for (int turn = 0; turn < 20; turn++) {
    const int members = (int)between(2, MOST_MEMBERS);
    if (turn % 2) usleep(5000);
    CHECK(own_pool_gives(members), "not each of %d came once, with its last index", members);
  }
}

static void test_keeping(void) {
  begin_case(0);
  describe("the pool keeps its threads over small work");
  roll_call roll = {.expected = 5};
  CHECK(own_pool_gives(5) && own_pool_gives(2), "some did not come");
  run_on_own_pool(5, answer_roll, &roll);
  CHECK(all_came(&roll) && !roll.newcomers, "%d threads are new", roll.newcomers);
}

static void test_cap(void) {
  begin_case(0);
  describe("no more threads run than there are CPUs");
  roll_call roll = {.expected = (int)min64(allowed_cpus(), MOST_MEMBERS)};
  run_on_threads(MOST_MEMBERS, MOST_MEMBERS, answer_roll, &roll);
  CHECK(all_came(&roll), "%d ran on %d CPUs", roll.present, roll.expected);
}

static void call_again(void *right, int member) {
  if (!member) *(bool *)right = own_pool_gives(3);
}

static void test_nesting(void) {
  begin_case(0);
  describe("a call inside a call, as from a signal handler, has a team of its own");
  bool right = false;
  run_on_own_pool(3, call_again, &right);
  CHECK(right, "some did not come");
}

/* Most calls close while helpers are on their way. One that came later would spoil the next. */
static void *call_often(void *right) {
  enum { CALLS = 2000 };
  for (int call = 0; call < CALLS; call++) {
    const int members = 2 + call % 6;
    roll_call roll = {.expected = call % 100 ? 1 : members};
    run_on_own_pool(members, answer_roll, &roll);
    int visits = 0;
    for (int i = 0; i < members; i++) visits += roll.visits[i] == 1;
    if (visits != roll.present || visits < roll.expected || roll.moved) return NULL;
  }
  return right;
}

static void test_callers_at_once(void) {
  begin_case(0);
  describe("several threads call on the pool at once");
  pthread_t ids[4];
  for (int i = 0; i < COUNT_OF(ids); i++) {
    if (pthread_create(&ids[i], NULL, call_often, ids)) abort();
  }
  for (int i = 0; i < COUNT_OF(ids); i++) {
    void *right;
    pthread_join(ids[i], &right);
    CHECK(right, "a member came twice, late or not at all");
  }
}

void test_team(void) {
  test_waking(), test_keeping(), test_cap(), test_nesting(), test_callers_at_once();
}

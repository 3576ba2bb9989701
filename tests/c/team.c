/* The library's own threads. Each case has a process to itself, as libgomp ends one that it
 * cannot start a thread in. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "platform/threads.h"
#include "suites.h"

#if defined(BUILT_openmp) && defined(__linux__)
int omp_get_thread_num(void);
void omp_set_num_threads(int threads);

enum { MANY = 64 };

static _Atomic int workers, newcomers;

static void count_in(void *unused, int member) {
  static _Thread_local bool known;
  (void)unused;
  atomic_fetch_add(&workers, member == omp_get_thread_num());
  atomic_fetch_add(&newcomers, !known);
  known = true;
}

static int workers_of(int needed, int allowed) {
  workers = 0;
  run_on_threads(needed, allowed, count_in, NULL);
  return workers;
}

static bool holds_in_child(bool (*claim)(void)) {
  const pid_t child = fork();
  if (!child) _exit(!claim());
  int status;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

/* Caps the address space at what is in use and so many stacks more. */
static void leave_room_for(double stacks) {
  size_t stack;
  pthread_attr_t defaults;
  if (pthread_getattr_default_np(&defaults) || pthread_attr_getstacksize(&defaults, &stack))
    abort();
  int64_t pages;
  FILE *file = fopen("/proc/self/statm", "r");
  if (!file || fscanf(file, "%" SCNd64, &pages) != 1) abort();
  fclose(file);
  const rlim_t bytes = (rlim_t)(pages * getpagesize() + (int64_t)(stacks * (double)stack));
  if (setrlimit(RLIMIT_AS, &(struct rlimit){bytes, bytes})) abort();
}

static bool runs_alone_without_room(void) {
  leave_room_for(0.5);
  return workers_of(MANY, MANY) == 1;
}

static bool starts_as_many_as_fit(void) {
  leave_room_for(10);
  const int count = workers_of(MANY, MANY);
  return count > 1 && count < MANY;
}

/* A fork ends the pool's threads, so their stacks must be found again. */
static bool counts_anew_after_fork(void) {
  return workers_of(MANY, MANY) == MANY && holds_in_child(starts_as_many_as_fit);
}

static bool keeps_threads_over_small_work(void) {
  enum { USUAL = 5 };
  omp_set_num_threads(USUAL);
  return workers_of(USUAL, USUAL) == USUAL && workers_of(2, USUAL) == 2 &&
         workers_of(USUAL, USUAL) == USUAL && newcomers == USUAL;
}

void test_team(void) {
  static const struct {
    const char *name;
    bool (*holds)(void);
  } claims[] = {{"runs alone where no stack fits", runs_alone_without_room},
                {"starts as many threads as fit", starts_as_many_as_fit},
                {"counts its threads anew after a fork", counts_anew_after_fork},
                {"keeps its threads over small work", keeps_threads_over_small_work}};
  for (int i = 0; i < COUNT_OF(claims); i++) {
    begin_case(0);
    describe("the team %s", claims[i].name);
    CHECK(holds_in_child(claims[i].holds), "it does not");
  }
}
#else
void test_team(void) { puts("the team is not tested: that needs OpenMP and Linux"); }
#endif

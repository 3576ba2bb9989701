/* Both pools across a fork, under a cap on address space, and as OpenMP is loaded. Each case has a
 * process to itself. */
#include <stdio.h>

#include "suites.h"

#ifdef __linux__
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "platform/openmp.h"
#include "platform/thread_pool.h"
#include "platform/threads.h"
#include "team.h"

enum { HOLDS, FAILS, UNTESTED };

static int verdict_in_child(bool (*claim)(void)) {
  enum { HUNG_SECONDS = 120 };
  const pid_t child = fork();
  if (!child) alarm(HUNG_SECONDS), _exit(claim() ? HOLDS : FAILS);
  int status;
  if (child < 0 || waitpid(child, &status, 0) != child || !WIFEXITED(status)) return FAILS;
  return WEXITSTATUS(status);
}

static void give_up(const char *reason) { printf("untested: %s\n", reason), _exit(UNTESTED); }

/* ---- Whichever pool the process has ------------------------------------- */

static void call_roll(int members, int allowed, roll_call *roll) {
  const openmp *omp = runnable_openmp();
  if (omp) run_on_openmp(omp, members, allowed, answer_roll, roll);
  else run_on_own_pool(members, answer_roll, roll);
}

static bool gives_a_whole_team(void) {
  roll_call roll = {.expected = 7};
  call_roll(7, 7, &roll);
  return all_came(&roll);
}

static bool has_threads_after_fork(void) {
  return gives_a_whole_team() && verdict_in_child(gives_a_whole_team) == HOLDS &&
         gives_a_whole_team();
}

static _Atomic bool forking;

/* Forks begin once its threads are up: a starting one holds locks of AddressSanitizer's. */
static void *keep_calling(void *unused) {
  call_roll(3, 3, &(roll_call){.expected = 3});
  forking = true;
  while (forking) call_roll(3, 3, &(roll_call){0});
  return unused;
}

static bool forks_during_calls(void) {
  pthread_t caller;
  bool right = !pthread_create(&caller, NULL, keep_calling, NULL);
  while (right && !forking) usleep(100);
  for (int i = 0; i < 10 && right; i++) right = verdict_in_child(gives_a_whole_team) == HOLDS;
  forking = false;
  return right && !pthread_join(caller, NULL);
}

static int64_t status_number(const char *format) {
  int64_t number = -1;
  FILE *file = fopen("/proc/self/status", "r");
  for (char line[256]; fgets(line, sizeof line, file);) sscanf(line, format, &number);
  fclose(file);
  return number;
}

/* Caps the address space at what is in use and so many stacks more. */
static int threads_with_room_for(double stacks) {
  size_t stack;
  pthread_attr_t defaults;
  if (pthread_getattr_default_np(&defaults) || pthread_attr_getstacksize(&defaults, &stack))
    abort();
  const rlim_t bytes = (rlim_t)(status_number("VmSize: %" SCNd64) * KIB + stacks * (double)stack);
  struct rlimit cap = {bytes, bytes};
  if (setrlimit(RLIMIT_AS, &cap) || getrlimit(RLIMIT_AS, &cap) || cap.rlim_cur != bytes)
    give_up("this system does not cap address space");
  call_roll(MOST_MEMBERS, MOST_MEMBERS, &(roll_call){0});
  return (int)status_number("Threads: %" SCNd64);
}

static bool runs_alone_without_room(void) { return threads_with_room_for(0.5) == 1; }

static bool starts_as_many_as_fit(void) {
  const int count = threads_with_room_for(10);
  return count > 1 && count < MOST_MEMBERS;
}

/* A fork ends the pool's threads, so their stacks must be found again. */
static bool counts_anew_after_fork(void) {
  call_roll(MOST_MEMBERS, MOST_MEMBERS, &(roll_call){0});
  _exit(verdict_in_child(starts_as_many_as_fit));
}

/* ---- OpenMP's ----------------------------------------------------------- */

static void *runtime;

static void set_openmp_threads(int count) {
  ((void (*)(int))dlsym(runtime, "omp_set_num_threads"))(count);
}

static bool needs_no_fork_handler(void) {
  return !setenv("KMP_INIT_AT_FORK", "FALSE", true) && has_threads_after_fork();
}

static bool keeps_threads_over_small_work(void) {
  set_openmp_threads(7);
  roll_call small = {.expected = 2}, usual = {.expected = 7};
  const bool started = gives_a_whole_team();
  call_roll(2, 7, &small), call_roll(7, 7, &usual);
  return started && all_came(&small) && all_came(&usual) && !usual.newcomers;
}

static void compare_index(void *strangers, int member) {
  *(_Atomic int *)strangers += member != ((int (*)(void))dlsym(runtime, "omp_get_thread_num"))();
}

static bool is_shared(void) {
  _Atomic int strangers = 0;
  run_on_threads(2, 2, compare_index, (void *)&strangers);
  set_openmp_threads(1);
  return loaded_openmp() && !strangers && pyconv_get_num_threads() == 1;
}

/* ---- Cases -------------------------------------------------------------- */

enum { OWN = 1, GNU = 2, LLVM = 4 };

static const struct pool {
  unsigned kind;
  const char *file;
  int mode;
} *pool, pools[] = {
             {OWN, NULL, 0}, {GNU, "libgomp.so.1", RTLD_LOCAL}, {LLVM, "libomp.so.5", RTLD_GLOBAL}};

static const struct claim {
  const char *name;
  bool (*holds)(void);
  unsigned kinds;
} *claim,
    claims[] = {{"has threads after a fork", has_threads_after_fork, OWN | GNU | LLVM},
                {"survives forks during calls", forks_during_calls, OWN | GNU | LLVM},
                {"has threads after a fork that it was not told of", needs_no_fork_handler, LLVM},
                {"runs alone where no stack fits", runs_alone_without_room, OWN | GNU},
                {"starts as many threads as fit", starts_as_many_as_fit, OWN | GNU},
                {"counts its threads anew after a fork", counts_anew_after_fork, GNU},
                {"keeps its threads over small work", keeps_threads_over_small_work, GNU | LLVM},
                {"is used once it is loaded", is_shared, GNU | LLVM}};

static bool claim_holds_on_pool(void) {
  if (loaded_openmp()) return false;
  if (!pool->file) return claim->holds();
  runtime = dlopen(pool->file, RTLD_NOW | pool->mode);
  if (!runtime) give_up(dlerror());
  usleep(60000);
  return claim->holds();
}

void test_processes(void) {
  for (pool = pools; pool < pools + COUNT_OF(pools); pool++) {
    for (claim = claims; claim < claims + COUNT_OF(claims); claim++) {
      if (!(claim->kinds & pool->kind)) continue;
      const int verdict = verdict_in_child(claim_holds_on_pool);
      if (verdict == UNTESTED) continue;
      begin_case(0);
      describe("the pool of %s %s", pool->file ? pool->file : "the library", claim->name);
      CHECK(verdict == HOLDS, "it does not");
    }
  }
}
#else
void test_processes(void) { puts("untested: forks, caps on memory and OpenMP, which need Linux"); }
#endif

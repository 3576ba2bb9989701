#include "threads.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cgroup.h"
#include "status.h"

/* ---- The team ----------------------------------------------------------- */

#ifdef BUILT_openmp
/* libgomp's entry points, and not pragmas: Clang would turn those into calls to a
 * second runtime, whose spinning threads and PyTorch's would ruin each other. */
void GOMP_parallel(void (*body)(void *), void *context, unsigned threads, unsigned flags);
int omp_get_max_threads(void);
int omp_get_num_places(void);
int omp_get_thread_limit(void);
int omp_get_thread_num(void);
int omp_pause_resource_all(int kind);

/* libgomp keeps a pool for each calling thread, as large as its latest team. */
static _Thread_local int running = 1;

/* A forked child would wait forever for the pool's threads, which it does not have. */
static void release_pool(void) {
  enum { PAUSE_SOFT = 1 };
  omp_pause_resource_all(PAUSE_SOFT);
  running = 1;
}

__attribute__((constructor)) static void survive_fork(void) {
  pthread_atfork(release_pool, NULL, NULL);
}

bool has_threads(void) { return true; }

static bool stacks_fit(int count) {
  size_t stack;
  pthread_attr_t defaults;
  pthread_attr_init(&defaults);
  pthread_attr_getstacksize(&defaults, &stack);
  pthread_attr_destroy(&defaults);
  const size_t bytes = (size_t)count * stack;
  void *probe = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return probe != MAP_FAILED && munmap(probe, bytes) == 0;
}

/* libgomp ends the process if it cannot start a thread, as under a cap on address
 * space. So a team grows only by as many stacks as can be mapped, with one to spare. */
static int startable(int size) {
  while (size > running && !stacks_fit(size - running + 1)) size = (size + running) / 2;
  return size;
}

typedef struct team {
  int workers;
  pyconv_body *body;
  void *context;
} team;

static void work_if_needed(void *context) {
  const team *t = context;
  const int member = omp_get_thread_num();
  if (member < t->workers) t->body(t->context, member);
}

/* libgomp ends the threads that a team leaves out, and starts new ones for the next.
 * So the team has OpenMP's usual size where that is allowed, however few are needed. */
void run_on_threads(int needed, int allowed, pyconv_body *body, void *context) {
  const int size = needed > 1 ? startable((int)clamp64(omp_get_max_threads(), needed, allowed)) : 1;
  if (size == 1) {
    body(context, 0);
    return;
  }
  running = size;
  GOMP_parallel(work_if_needed, &(team){needed, body, context}, (unsigned)size, 0);
}
#else
static int omp_get_max_threads(void) { return 1; }
static int omp_get_thread_limit(void) { return 1; }
static int omp_get_num_places(void) { return 0; }

bool has_threads(void) { return false; }

void run_on_threads(int needed, int allowed, pyconv_body *body, void *context) {
  (void)needed, (void)allowed;
  body(context, 0);
}
#endif

/* ---- Its default size --------------------------------------------------- */

static int quota_cpus;
static _Atomic int chosen_threads;

static void read_quota(void) { quota_cpus = cgroup_cpus("/proc/self/cgroup", "/sys/fs/cgroup"); }

static int64_t allowed_cpus(void) {
#ifdef __linux__
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) == 0) return CPU_COUNT(&set);
#endif
  return sysconf(_SC_NPROCESSORS_ONLN);
}

/* OpenMP ignores a value that is no list of positive numbers. */
static bool user_gave_count(void) {
  const char *text = getenv("OMP_NUM_THREADS");
  for (char *end; text && strtol(text, &end, 10) > 0; text = end + 1) {
    end += strspn(end, " \t\n");
    if (*end != ',') return !*end;
  }
  return false;
}

int pyconv_get_num_threads(void) {
  const int chosen = chosen_threads;
  if (chosen) return chosen;
  /* OpenMP's limit is where threadpoolctl and OMP_NUM_THREADS speak. The latter is
   * a user's own number; and with bound threads, the caller's affinity is one place only. */
  int64_t threads = min64(omp_get_max_threads(), omp_get_thread_limit());
  if (!user_gave_count()) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_quota);
    threads = min64(threads, quota_cpus);
    if (!omp_get_num_places()) threads = min64(threads, allowed_cpus());
  }
  return (int)clamp64(threads, 1, PYCONV_MAX_THREADS);
}

pyconv_status check_threads(int threads) {
  if (threads >= 0 && threads <= PYCONV_MAX_THREADS) return PYCONV_OK;
  return INVALID("threads must be from 1 to %d, got %d", PYCONV_MAX_THREADS, threads);
}

pyconv_status pyconv_set_num_threads(int threads) {
  TRY(check_threads(threads));
  chosen_threads = threads;
  return PYCONV_OK;
}

#include "parallel.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "status.h"

#ifdef BUILT_openmp
/* libgomp's entry points, and not pragmas: Clang would turn those into calls to a
 * second runtime, whose spinning threads and PyTorch's would ruin each other. */
void GOMP_parallel(void (*body)(void *), void *context, unsigned threads, unsigned flags);
int omp_get_max_threads(void);
int omp_get_num_places(void);
int omp_pause_resource_all(int kind);

/* A forked child would wait forever for the pool's threads, which it does not have. */
static void release_pool(void) {
  enum { PAUSE_SOFT = 1 };
  omp_pause_resource_all(PAUSE_SOFT);
}

__attribute__((constructor)) static void survive_fork(void) {
  pthread_atfork(release_pool, NULL, NULL);
}

bool has_threads(void) { return true; }

/* libgomp ends the process if it cannot start a thread, as under a cap on address
 * space. So a team grows only by as many stacks as can be mapped. */
static int startable(int threads) {
  static _Thread_local int running = 1;
  for (; threads > running; threads = (threads + running) / 2) {
    size_t stack;
    pthread_attr_t defaults;
    pthread_attr_init(&defaults);
    pthread_attr_getstacksize(&defaults, &stack);
    pthread_attr_destroy(&defaults);
    const size_t bytes = (size_t)(threads - running + 1) * stack;
    void *probe = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (probe != MAP_FAILED && munmap(probe, bytes) == 0) break;
  }
  return running = threads;
}

void run_on_threads(int threads, void (*body)(void *), void *context) {
  if (threads > 1 && (threads = startable(threads)) > 1)
    GOMP_parallel(body, context, (unsigned)threads, 0);
  else body(context);
}
#else
static int omp_get_max_threads(void) { return 1; }
static int omp_get_num_places(void) { return 0; }

bool has_threads(void) { return false; }

void run_on_threads(int threads, void (*body)(void *), void *context) {
  (void)threads;
  body(context);
}
#endif

/* Reads up to two numbers from a file; those that are not there stay as they are. */
static void read_numbers(const char *folder, const char *name, int64_t *first, int64_t *second) {
  char path[1200];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (!file) return;
  int64_t numbers[2];
  const int count = fscanf(file, "%" SCNd64 " %" SCNd64, &numbers[0], &numbers[1]);
  if (count >= 1) *first = numbers[0];
  if (count == 2) *second = numbers[1];
  fclose(file);
}

static int64_t cpus_in(const char *folder) {
  int64_t quota = 0, period = 0;
  read_numbers(folder, "cpu.max", &quota, &period);
  read_numbers(folder, "cpu.cfs_quota_us", &quota, &quota);
  read_numbers(folder, "cpu.cfs_period_us", &period, &period);
  return quota > 0 && period > 0 ? ceil_div(quota, period) : PYCONV_MAX_THREADS;
}

int cgroup_cpus(const char *membership, const char *mount) {
  int64_t cpus = PYCONV_MAX_THREADS;
  FILE *file = fopen(membership, "re");
  if (!file) return (int)cpus;
  /* "0::/path" in version 2, and "4:cpu,cpuacct:/path" in version 1. */
  for (char line[1024], controllers[64], path[960]; fgets(line, sizeof line, file);) {
    controllers[0] = '\0';
    if (sscanf(line, "0::%959[^\n]", path) != 1 &&
        sscanf(line, "%*d:%63[^:]:%959[^\n]", controllers, path) != 2)
      continue;
    char folder[1100];
    snprintf(folder, sizeof folder, "%s/%s%s", mount, controllers, path);
    for (char *end = folder + strlen(folder); end > folder + strlen(mount);
         end = strrchr(folder, '/')) {
      *end = '\0';
      cpus = min64(cpus, cpus_in(folder));
    }
  }
  fclose(file);
  return (int)cpus;
}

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

int pyconv_get_num_threads(void) {
  const int chosen = chosen_threads;
  if (chosen) return chosen;
  /* OpenMP's limit is where threadpoolctl and OMP_NUM_THREADS speak. The latter is
   * a user's own number; and with bound threads, the caller's affinity is one place only. */
  int64_t threads = omp_get_max_threads();
  if (!getenv("OMP_NUM_THREADS")) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_quota);
    threads = min64(threads, quota_cpus);
    if (!omp_get_num_places()) threads = min64(threads, allowed_cpus());
  }
  return (int)clamp64(threads, 1, PYCONV_MAX_THREADS);
}

pyconv_status pyconv_set_num_threads(int threads) {
  if (threads < 0 || threads > PYCONV_MAX_THREADS)
    return INVALID("threads must be from 1 to %d, got %d", PYCONV_MAX_THREADS, threads);
  chosen_threads = threads;
  return PYCONV_OK;
}

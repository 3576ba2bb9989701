#include "threads.h"

#include <stdlib.h>

#include "openmp.h"
#include "status.h"
#include "system.h"
#include "thread_pool.h"

static int cpus_for(const openmp *omp) { return omp ? openmp_cpus(omp) : allowed_cpus(); }

/* ---- Running ------------------------------------------------------------ */

/* The most that any caller has had: the threads that it started keep them if it is pinned later. */
static _Atomic int known_cpus;

static void forget_cpus(void) { known_cpus = 0; }

int threads_with_cpu(int wanted) {
  if (wanted > known_cpus) known_cpus = (int)max64(cpus_for(loaded_openmp()), known_cpus);
  return (int)min64(wanted, known_cpus);
}

void run_on_threads(int needed, int allowed, pyconv_body *body, void *work) {
  const openmp *omp = runnable_openmp();
  const int members = threads_with_cpu(needed);
  if (members == 1) body(work, 0);
  else if (omp) run_on_openmp(omp, members, allowed, body, work);
  else run_on_own_pool(members, body, work);
}

/* ---- The default count -------------------------------------------------- */

static int asked, limit, quota; /* OMP_NUM_THREADS or 0, OMP_THREAD_LIMIT, and the container's */
static _Thread_local int usual;
static _Atomic int chosen;

/* The first of a list of positive numbers. OpenMP ignores any other value. */
static int count_in(const char *variable) {
  const char *const list = getenv(variable), *text = list;
  for (char *end; text && strtoll(text, &end, 10) > 0; text = end + 1) {
    end += strspn(end, " \t\n");
    if (*end != ',') return *end ? 0 : (int)min64(strtoll(list, NULL, 10), PYCONV_MAX_THREADS);
  }
  return 0;
}

/* When the library is loaded, as OpenMP does. */
__attribute__((constructor)) static void prepare_threads(void) {
  asked = count_in("OMP_NUM_THREADS"), limit = count_in("OMP_THREAD_LIMIT");
  if (!limit) limit = PYCONV_MAX_THREADS;
  on_fork(NULL, NULL, forget_cpus);
}

static void read_quota(void) { quota = quota_cpus(); }

/* 0 for as many as there are CPUs. */
static int wanted_threads(const openmp *omp) {
  return omp ? openmp_usual_threads(omp) : usual ? usual : asked;
}

int usual_threads(void) {
  const int wanted = wanted_threads(loaded_openmp());
  return wanted ? wanted : allowed_cpus();
}

void set_usual_threads(int threads) { usual = threads; }

int pyconv_get_num_threads(void) {
  const int fixed = chosen;
  if (fixed) return fixed;
  const openmp *omp = loaded_openmp();
  const int wanted = wanted_threads(omp);
  int64_t threads = wanted ? min64(wanted, limit) : limit;
  /* OMP_NUM_THREADS is a user's own number. */
  if (!asked) {
    static once quota_is_read = ONCE_INITIAL;
    run_once(&quota_is_read, read_quota);
    threads = min64(threads, min64(quota, cpus_for(omp)));
  }
  return (int)max64(threads, 1);
}

pyconv_status check_threads(int threads) {
  if (threads >= 0 && threads <= PYCONV_MAX_THREADS) return PYCONV_OK;
  return INVALID("threads must be from 1 to %d, got %d", PYCONV_MAX_THREADS, threads);
}

pyconv_status pyconv_set_num_threads(int threads) {
  TRY(check_threads(threads));
  chosen = threads;
  return PYCONV_OK;
}

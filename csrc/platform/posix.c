/* system.h on Linux and macOS. */
#include "system.h"

#ifndef _WIN32
#include <dlfcn.h>
#include <sched.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

#include "cgroup.h"

/* ---- Locks -------------------------------------------------------------- */

void mutex_init(mutex *m) { pthread_mutex_init(m, NULL); }
void mutex_destroy(mutex *m) { pthread_mutex_destroy(m); }
void mutex_lock(mutex *m) { pthread_mutex_lock(m); }
void mutex_unlock(mutex *m) { pthread_mutex_unlock(m); }

void condition_init(condition_variable *c) { pthread_cond_init(c, NULL); }
void condition_destroy(condition_variable *c) { pthread_cond_destroy(c); }
void condition_broadcast(condition_variable *c) { pthread_cond_broadcast(c); }

/* By the wall clock, as macOS lets a condition have no other. */
void condition_wait(condition_variable *c, mutex *held, int milliseconds) {
  enum { MILLISECOND = 1000000, SECOND = 1000000000 };
  if (milliseconds == FOREVER) {
    pthread_cond_wait(c, held);
    return;
  }
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  const int64_t end = now.tv_nsec + (int64_t)milliseconds * MILLISECOND;
  pthread_cond_timedwait(c, held, &(struct timespec){now.tv_sec + end / SECOND, end % SECOND});
}

void run_once(once *o, void (*action)(void)) { pthread_once(o, action); }

/* ---- Libraries ---------------------------------------------------------- */

/* The reference is never given back. */
static void *hold_library(const char *name) { return dlopen(name, RTLD_LAZY | RTLD_NOLOAD); }

static void *hold_library_at(const void *address) {
  Dl_info found;
  return address && dladdr(address, &found) ? hold_library(found.dli_fname) : NULL;
}

/* PyTorch makes its runtime's symbols global, whatever the file's name. */
void *loaded_openmp_library(void) {
  void *global = hold_library_at(dlsym(RTLD_DEFAULT, "omp_get_max_threads"));
  return global ? global : hold_library("libgomp.so.1");
}

any_function *library_function(void *library, const char *name) {
  return (any_function *)dlsym(library, name);
}

/* ---- Threads ------------------------------------------------------------ */

static void *enter_thread(void *context) {
  thread_entry *entry = context;
  entry->run(entry);
  return NULL;
}

bool start_thread(thread_entry *entry) {
  hold_library_at((const void *)enter_thread);
  pthread_t thread;
  if (pthread_create(&thread, NULL, enter_thread, entry)) return false;
  pthread_detach(thread);
  return true;
}

void yield_thread(void) { sched_yield(); }

bool stacks_fit(int count) {
  size_t stack;
  pthread_attr_t defaults;
  pthread_attr_init(&defaults);
  pthread_attr_getstacksize(&defaults, &stack);
  pthread_attr_destroy(&defaults);
  const size_t bytes = (size_t)count * stack;
  void *probe = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
  return probe != MAP_FAILED && munmap(probe, bytes) == 0;
}

int allowed_cpus(void) {
#ifdef __linux__
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) == 0) return CPU_COUNT(&set);
#endif
  return (int)max64(sysconf(_SC_NPROCESSORS_ONLN), 1);
}

int quota_cpus(void) { return cgroup_cpus("/proc/self/cgroup", "/sys/fs/cgroup"); }

void on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  pthread_atfork(before, in_parent, in_child);
}

double steady_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

bool permit_tiles(void) {
#if defined(__x86_64__) && defined(__linux__)
  const long request_permission = 0x1023, tile_data = 18; /* `syscall` reads longs */
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
#else
  return false;
#endif
}

/* ---- Memory ------------------------------------------------------------- */

void *map_pages(size_t bytes) {
  void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  return start == MAP_FAILED ? NULL : start;
}

void unmap_pages(void *start, size_t bytes) { munmap(start, bytes); }

void prefer_huge_pages(void *start, size_t bytes) {
#ifdef MADV_HUGEPAGE
  madvise(start, bytes, MADV_HUGEPAGE);
#else
  (void)start, (void)bytes;
#endif
}
#endif

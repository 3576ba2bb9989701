/* What the library needs of an operating system: posix.c has it for Linux and macOS, and
 * windows.c for Windows. */
#pragma once

#include "common.h"

#ifdef _WIN32
/* SRWLOCK, CONDITION_VARIABLE and INIT_ONCE, without the macros of <windows.h>. */
typedef struct {
  void *state;
} mutex, condition_variable, once;
#define MUTEX_INITIAL {0}
#define ONCE_INITIAL {0}
#else
#include <pthread.h>

typedef pthread_mutex_t mutex;
typedef pthread_cond_t condition_variable;
typedef pthread_once_t once;
#define MUTEX_INITIAL PTHREAD_MUTEX_INITIALIZER
#define ONCE_INITIAL PTHREAD_ONCE_INIT
#endif

/* ---- Locks -------------------------------------------------------------- */

void mutex_init(mutex *m);
void mutex_destroy(mutex *m);
void mutex_lock(mutex *m);
void mutex_unlock(mutex *m);

enum { FOREVER = -1 };

void condition_init(condition_variable *c);
void condition_destroy(condition_variable *c);
void condition_wait(condition_variable *c, mutex *held, int milliseconds);
void condition_broadcast(condition_variable *c);

void run_once(once *o, void (*action)(void));

/* ---- Threads ------------------------------------------------------------ */

typedef struct thread_entry {
  void (*run)(struct thread_entry *self);
} thread_entry;

/* Nothing joins the thread, so from now on the library cannot be unloaded. */
bool start_thread(thread_entry *entry);
void yield_thread(void);

/* Whether the address space has room for so many more threads. */
bool stacks_fit(int count);

/* Those that the calling thread may run on, and those that a container's quota is worth. */
int allowed_cpus(void);
int quota_cpus(void);

/* Each may be NULL. */
void on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

/* Since some fixed time. */
double steady_seconds(void);

/* Asks for the use of AMX's tiles in the whole process. */
bool permit_tiles(void);

/* ---- Memory ------------------------------------------------------------- */

enum { HUGE_PAGE = 2 * MIB };

/* NULL when out of memory. */
void *map_pages(size_t bytes);
void unmap_pages(void *start, size_t bytes);

/* A hint. `start` is that of a page. */
void prefer_huge_pages(void *start, size_t bytes);

/* ---- Libraries ---------------------------------------------------------- */

/* The OpenMP runtime that the process has loaded for common use, which then stays loaded; or NULL.
 * A private copy inside some package does not count, as PyTorch would not share it. */
void *loaded_openmp_library(void);

typedef void any_function(void);
any_function *library_function(void *library, const char *name);

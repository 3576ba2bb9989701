#include "openmp.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "system.h"

typedef struct region {
  const openmp *omp;
  int members;
  pyconv_body *body;
  void *work;
} region;

/* LLVM's ident_t and kmpc_micro. */
typedef struct kmp_location {
  int32_t reserved, flags, more_reserved[2];
  const char *source;
} kmp_location;
typedef void kmp_outlined(int32_t *thread, int32_t *member, void *context);

/* The last five are what compilers make of `#pragma omp parallel`, and what undoes it. */
struct openmp {
  int (*omp_get_max_threads)(void);
  int (*omp_get_num_procs)(void);
  int (*omp_get_thread_num)(void);
  /* LLVM's and Intel's, which on Windows have no other. */
  int32_t (*__kmpc_global_thread_num)(kmp_location *);
  void (*__kmpc_push_num_threads)(kmp_location *, int32_t thread, int32_t size);
  void (*__kmpc_fork_call)(kmp_location *, int32_t arguments, kmp_outlined *, ...);
  /* GNU's. */
  void (*GOMP_parallel)(void (*body)(void *), void *context, unsigned size, unsigned flags);
  int (*omp_pause_resource_all)(int kind);
};

/* ---- Finding it --------------------------------------------------------- */

static const openmp *_Atomic found;

static bool read_functions(void *library, openmp *omp) {
#define FIND(name) (omp->name = (__typeof__(omp->name))library_function(library, #name))
  if (!FIND(omp_get_max_threads) || !FIND(omp_get_num_procs) || !FIND(omp_get_thread_num))
    return false;
  return (FIND(__kmpc_global_thread_num) && FIND(__kmpc_push_num_threads) &&
          FIND(__kmpc_fork_call)) ||
         (FIND(omp_pause_resource_all) && FIND(GOMP_parallel));
#undef FIND
}

static const openmp *look(void) {
  void *library = found ? NULL : loaded_openmp_library();
  openmp *omp = library ? calloc(1, sizeof *omp) : NULL;
  if (!omp || !read_functions(library, omp) ||
      !atomic_compare_exchange_strong(&found, &(const openmp *){NULL}, omp))
    free(omp);
  return found;
}

/* A look takes longer than a small pass, and importing PyTorch far longer than the pause. */
const openmp *loaded_openmp(void) {
  static _Atomic double next_look;
  if (!found && steady_seconds() >= next_look && !look()) next_look = steady_seconds() + 0.05;
  return found;
}

int openmp_usual_threads(const openmp *omp) { return omp->omp_get_max_threads(); }
int openmp_cpus(const openmp *omp) { return omp->omp_get_num_procs(); }

/* ---- Running on it ------------------------------------------------------ */

/* There is a pool for each calling thread, and GNU's is as large as its latest team. */
static _Thread_local int running = 1;

/* With GNU's, a forked child would wait forever for the pool's threads, which it does not have. */
static void release_pool(void) {
  enum { PAUSE_SOFT = 1 };
  const openmp *omp = look();
  if (omp && omp->GOMP_parallel) omp->omp_pause_resource_all(PAUSE_SOFT);
  running = 1;
}

/* LLVM's and Intel's start afresh in a child, but wait in the same way under
 * KMP_INIT_AT_FORK=FALSE, which joblib and scikit-learn set. Nothing tells which of the two it will
 * be. */
static bool is_stranded;

static void strand_pool(void) { is_stranded = found && !found->GOMP_parallel; }

__attribute__((constructor)) static void survive_fork(void) {
  on_fork(release_pool, NULL, strand_pool);
}

const openmp *runnable_openmp(void) { return is_stranded ? NULL : loaded_openmp(); }

/* OpenMP ends the process if it cannot start a thread, as under a cap on address
 * space. So a team grows only by as many stacks as can be mapped, with one to spare. */
static int startable(int size) {
  while (size > running && !stacks_fit(size - running + 1)) size = (size + running) / 2;
  return size;
}

static void work_if_needed(void *context) {
  const region *r = context;
  const int member = r->omp->omp_get_thread_num();
  if (member < r->members) r->body(r->work, member);
}

static void work_for_kmp(int32_t *thread, int32_t *member, void *context) {
  (void)thread, (void)member;
  work_if_needed(context);
}

static void run_region(const openmp *omp, int size, region *r) {
  enum { FROM_C = 2 };
  static kmp_location here = {.flags = FROM_C, .source = ";pyconv;parallel_for;0;0;;"};
  if (omp->GOMP_parallel) {
    omp->GOMP_parallel(work_if_needed, r, (unsigned)size, 0);
  } else {
    omp->__kmpc_push_num_threads(&here, omp->__kmpc_global_thread_num(&here), size);
    omp->__kmpc_fork_call(&here, 1, work_for_kmp, r);
  }
}

/* GNU's ends the threads that a team leaves out, and starts new ones for the next.
 * So the team has OpenMP's usual size where that is allowed, however few are needed. */
void run_on_openmp(const openmp *omp, int members, int allowed, pyconv_body *body, void *work) {
  const int size = startable((int)clamp64(openmp_usual_threads(omp), members, allowed));
  if (size == 1) body(work, 0);
  else running = size, run_region(omp, size, &(region){omp, members, body, work});
}

/* The OpenMP runtime that the process has loaded, if any: GNU's, LLVM's or Intel's.
 *
 * Two pools whose idle threads spin would ruin each other, so passes share that of PyTorch or of
 * the program. The library links none and loads none. It looks for one until there is one. */
#pragma once

#include "common.h"

typedef struct openmp openmp;

/* NULL where there is none. One that comes later is noticed within 50 ms. */
const openmp *loaded_openmp(void);

/* The same, but NULL where a fork may have left it waiting for threads that are gone. */
const openmp *runnable_openmp(void);

/* The size of the calling thread's next team. */
int openmp_usual_threads(const openmp *omp);

/* Where OpenMP binds threads, the caller's own affinity is one place of these. */
int openmp_cpus(const openmp *omp);

/* Calls `body` on up to `members` threads. Others may wake for nothing, up to `allowed` in all. */
void run_on_openmp(const openmp *omp, int members, int allowed, pyconv_body *body, void *work);

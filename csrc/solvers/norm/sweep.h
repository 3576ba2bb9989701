/* Takes a kernel over part of a cell. Operands that do not lie as it needs go through buffers. */
#pragma once

#include "plan.h"

enum { COPIED_ELEMENTS = 4096 };

/* One thread's scratch. Entries are doubles only to have room for either sum type. */
typedef struct norm_buffers {
  double coefficients[COEFFICIENTS * NORM_PITCH], sums[2 * NORM_PITCH];
  double copied[NORM_OPERANDS][COPIED_ELEMENTS];
} norm_buffers;

typedef struct norm_worker {
  const norm_plan *plan;
  norm_buffers *buffers;
  bool (*should_stop)(struct norm_worker *);
} norm_worker;

typedef struct sweep {
  norm_kernel *kernel;
  const view *operands[NORM_OPERANDS]; /* the plan's, by the slot that the kernel has them in */
  pyconv_activation activation;
  const double *coefficients; /* so many arrays, as a cell has them */
  int coefficient_count;
  double *sums; /* optional: two arrays, which are overwritten */
} sweep;

void norm_sweep(norm_worker *w, const sweep *s, const cell *c, range pixels);

/* The bias gradient: dy summed over pixels in a fixed order. Sums of 16 terms add up in double. */
#pragma once

#include "solvers/region.h"
#include "solvers/solver.h"

typedef struct bias_plan {
  side side; /* where dy is */
  int64_t channels, splits;
  int64_t totals_at; /* shared: a row of doubles for each split */
  int64_t buffer_at;
  grid blocks; /* of the tasks that bias_plan_sums adds */
  int64_t range;
} bias_plan;

/* For a solver that sums dy beside its own work, in `splits` parts, while it is in cache. */
void bias_reserve(plan *p, bias_plan *b, int64_t splits);

/* For a stage of its own. Returns the number of tasks of bias_sum_task. */
int64_t bias_plan_sums(plan *p, bias_plan *b);

/* Clears a split's totals, and adds a block of dy to them. */
void bias_start(worker *w, const bias_plan *b, int64_t split, columns channels);
void bias_add(worker *w, const bias_plan *b, int64_t split, const box *block, columns channels);

void bias_sum_task(worker *w, const bias_plan *b, int64_t task);

int64_t bias_store_tasks(const bias_plan *b);
void bias_store_task(worker *w, const bias_plan *b, int64_t task);

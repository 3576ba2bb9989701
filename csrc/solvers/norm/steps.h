/* The arithmetic of a norm, as steps that each cell goes through in order. */
#pragma once

#include "sweep.h"

/* One function or the other. */
typedef struct norm_step {
  void (*sweep)(norm_worker *w, const cell *c, int64_t split);
  void (*settle)(const norm_plan *p, const cell *part);
  bool backwards; /* through the splits, so that the sweeps beside it meet it in cache */
} norm_step;

enum { MAX_NORM_STEPS = 5 };

/* Returns how many there are. */
int norm_steps(const norm_plan *p, norm_step steps[MAX_NORM_STEPS]);

/* After the backward steps: adds a cell's part of dshift and of dscale to two arrays of c. */
void add_parameter_gradients(const norm_plan *p, const cell *c, double *totals);
void store_parameter_gradients(const norm_job *job, const double *totals);

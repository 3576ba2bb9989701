/* One pass of one problem: its tensors, the results to expect, and a handle to get them from. */
#pragma once

#include "draw.h"
#include "reference.h"

/* Some or all elements of one result. */
typedef struct expectation {
  pyconv_slot slot;
  int64_t count, *elements;
  double *values;
  double scale; /* the largest magnitude among them */
} expectation;

typedef struct trial {
  const isa *isa;
  pyconv_problem problem;
  pyconv_pass pass;
  unsigned flags;
  operation op;
  pyconv_tensor tensors[PYCONV_SLOTS];
  int results;
  expectation expected[2];
} trial;

/* ---- Making one --------------------------------------------------------- */

/* The tensors that the pass needs, of the problem's type, with no values yet. */
void trial_lay_out(trial *t, const isa *isa, const pyconv_problem *p, pyconv_pass pass,
                   layout activations, layout filter);

/* Fills the tensors, and works out a sample of the results that costs `effort` terms or so. */
void trial_fill(trial *t, int64_t effort);

/* Both steps, for any pass, layouts, result types and fused operands. */
void trial_randomize(trial *t, const isa *isa, pyconv_problem p, int64_t effort);

/* ---- Running it --------------------------------------------------------- */

/* Leaves `handle` NULL where the options are refused. Binds the tensors. */
pyconv_status trial_open(const trial *t, pyconv_options options, pyconv_handle **handle);

/* Binds just the scratch that the pass needs, at any alignment and full of NaN. */
void bind_exact_scratch(const trial *t, pyconv_handle *handle);

/* Puts the results into their state before the pass. */
void trial_reset(const trial *t);

/* Spoils the results. */
void trial_verify(const trial *t);

/* All of the above, on the library's threads. Returns false where the options are refused. */
bool trial_run(const trial *t, pyconv_options options);

/* Unused lanes must not come from stale scratch: subnormals are very slow on Intel cores. */
void trial_run_on_subnormals(const trial *t, pyconv_options options);

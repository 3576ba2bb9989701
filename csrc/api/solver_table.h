/* The solvers that there are, and which of them a user's options leave. */
#pragma once

#include "solvers/solver.h"

/* NULL past the last. */
const solver *solver_at(int row);

/* NULL if there is none. */
const solver *solver_named(job_kind kind, const char *name, size_t length);

/* What the user allows. */
typedef struct preferences {
  int threads;
  pyconv_algorithm algorithm;
  unsigned disabled; /* a bit for each row */
} preferences;

/* From solver names between commas or spaces. */
pyconv_status parse_disabled(const char *names, unsigned *disabled);

/* Returns NULL, or the reason why there are none. */
const char *proposals_of(const solver *s, const job *j, const preferences *allowed,
                         proposals *list);

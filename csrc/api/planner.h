/* Chooses among the solvers' proposals, and spells configs as strings. */
#pragma once

#include "solvers/solver.h"

typedef struct choice {
  const solver *solver; /* NULL leaves it to the cost model */
  config config;
} choice;

/* What the user allows. */
typedef struct preferences {
  int threads;
  pyconv_algorithm algorithm;
  unsigned disabled; /* a bit for each row of the solver table */
} preferences;

/* From solver names between commas or spaces. */
pyconv_status parse_disabled(const char *names, unsigned *disabled);

/* From "solver:knob=value,knob=value". */
pyconv_status parse_config(const char *text, job_kind kind, choice *parsed);

/* The choice never depends on the thread count. */
pyconv_status make_route(const job *j, const preferences *allowed, const choice *forced,
                         route *made);

int route_threads(const route *r);
int64_t route_scratch_bytes(const route *r);
void describe_route(const route *r, pyconv_plan_info *info);

/* Returns the number of entries, which may exceed `capacity`. */
int list_plans(const job *j, const preferences *allowed, pyconv_plan_info *infos, int capacity);

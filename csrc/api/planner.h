/* Chooses among the solvers' proposals, in two steps: an order of sums from the job alone, and then
 * the best schedule of that order for the threads at hand. So the thread count changes no bit. */
#pragma once

#include "config.h"

/* Returns NULL, or the reason why the choice does not apply. */
const char *prepare_plan(const job *j, const choice *c, int threads, any_plan *made);

/* From start to end, with tasks as equal as they are meant to be. */
double plan_cycles(const plan *p);

pyconv_status make_route(const job *j, const preferences *allowed, const choice *forced,
                         route *made);

int route_threads(const route *r);
int64_t route_scratch_bytes(const route *r);

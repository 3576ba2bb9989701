/* Turns a box of sums into results, between any two layouts. */
#pragma once

#include "solvers/job.h"

typedef struct epilogue {
  const view *bias;   /* optional: of the sum type, along AXIS_C, adjacent */
  const view *addend; /* optional: may be the destination itself */
  pyconv_activation activation;
  char *spare; /* room for as many elements, for an addend that lies another way */
} epilogue;

/* to = activation(sums + bias + addend). It may overwrite the sums, which may be `to` itself. */
void apply_epilogue(const job *j, const view *to, const view *sums, const int64_t count[AXES],
                    const epilogue *e);

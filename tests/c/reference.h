/* Every pass by its definition, one element at a time, in double. */
#pragma once

#include "array.h"

/* A problem with three spatial axes, and its tensors. Those that are absent have no data. */
typedef struct operation {
  pyconv_problem problem;
  array arrays[PYCONV_SLOTS];
  bool accumulate;
} operation;

/* `magnitude` is the same sum over absolute values: the scale of its rounding errors. */
typedef struct exact {
  double value, magnitude;
} exact;

/* `result` is the output or one of the three gradients. */
exact reference(const operation *op, pyconv_slot result, int64_t element);

double activated(double x, pyconv_activation activation, double negative_slope);

/* The most that rounding to `type` changes a number of this size. */
double rounding_of(pyconv_dtype type, double value);

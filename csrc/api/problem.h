/* The one place where geometry is checked. */
#pragma once

#include "passes.h"

/* With these limits, no product of two parameters and no byte offset overflows. */
#define MAX_PARAMETER INT32_MAX
#define MAX_ELEMENTS ((int64_t)1 << 48)

/* A checked problem. It has three spatial axes: those that its rank leaves out
 * come first and have size 1. */
typedef struct geometry {
  pyconv_problem p;
  int64_t output[3];
} geometry;

pyconv_status geometry_of(const pyconv_problem *problem, geometry *g);

/* The sizes of a slot's tensor, in pyconv_tensor's order, with three spatial axes. */
void slot_sizes(const geometry *g, pyconv_slot slot, int64_t size[5]);

pyconv_status check_range(const char *name, int64_t value, int64_t low, int64_t high);
pyconv_status check_elements(const char *name, const int64_t size[5]);
pyconv_status check_activation(pyconv_activation activation, double negative_slope);
pyconv_status check_dtype(pyconv_dtype type);
const char *dtype_name(pyconv_dtype type);

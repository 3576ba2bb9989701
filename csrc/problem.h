/* The one place where geometry is checked. */
#pragma once

#include "common.h"

/* A checked problem. It has three spatial axes: those that its rank leaves out
 * come first and have size 1. */
typedef struct geometry {
  pyconv_problem p;
  int64_t output[3];
} geometry;

pyconv_status geometry_of(const pyconv_problem *problem, geometry *g);

/* The sizes of a slot's tensor, in pyconv_tensor's order, with three spatial axes. */
void slot_sizes(const geometry *g, pyconv_slot slot, int64_t size[5]);

pyconv_status check_slot(pyconv_slot slot);
const char *slot_name(pyconv_slot slot);
const char *dtype_name(pyconv_dtype type);

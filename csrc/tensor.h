/* Users' tensors: checking their descriptions, and turning them into views. */
#pragma once

#include "isa.h"
#include "problem.h"
#include "view.h"

/* The view's first axis is the tensor's first, and its last the tensor's second. */
typedef struct tensor {
  view view; /* data is NULL where nothing is bound; the strides still count */
  int64_t size[AXES];
  const char *low, *high; /* its bytes lie in [low, high) */
  pyconv_frozen *frozen;
} tensor;

pyconv_status tensor_import(const geometry *g, pyconv_slot slot, const pyconv_tensor *given,
                            tensor *t);

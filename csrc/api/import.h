/* Checks users' descriptions of tensors, and turns them into views. */
#pragma once

#include "problem.h"
#include "tensor/tensor.h"

/* What a tensor must be. */
typedef struct tensor_needs {
  const char *name;
  pyconv_dtype type, other_type; /* it may have either */
  int rank;
  int64_t size[5];   /* as slot_sizes gives them */
  bool blockable[2]; /* the first two axes */
  bool freezable, result;
} tensor_needs;

pyconv_status tensor_import_as(const tensor_needs *needs, const pyconv_tensor *given, tensor *t);

/* For a slot of a convolution. */
pyconv_status tensor_import(const geometry *g, pyconv_slot slot, const pyconv_tensor *given,
                            tensor *t);

/* That a result shares no memory with another tensor, unless it is exactly the residual. */
pyconv_status check_apart(const tensor *out, const tensor *in, bool is_residual);

/* That the runner is of this version, and its scratch apart from `count` tensors. */
pyconv_status check_runner(const pyconv_runner *runner, const tensor *tensors, int count);

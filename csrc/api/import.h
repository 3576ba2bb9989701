/* Checks users' descriptions of tensors, and turns them into views. */
#pragma once

#include "problem.h"
#include "tensor/tensor.h"

pyconv_status tensor_import(const geometry *g, pyconv_slot slot, const pyconv_tensor *given,
                            tensor *t);

/* That the runner is of this version, and its scratch apart from `count` tensors. */
pyconv_status check_runner(const pyconv_runner *runner, const tensor *tensors, int count);

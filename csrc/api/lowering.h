/* From a pass and its tensors to the job and the operands that solvers see. */
#pragma once

#include "problem.h"
#include "solvers/job.h"
#include "tensor/tensor.h"

job_kind kind_of(pyconv_pass pass);
job job_of(const geometry *g, pyconv_pass pass, const isa *isa, unsigned traits);

/* Returns the tensors' traits. */
unsigned operands_of(const geometry *g, pyconv_pass pass, const tensor tensors[ROLES], operands *o);

/* Which kernel tables make up each ISA, and which ISA to use. */
#pragma once

#include "kernels.h"

typedef struct isa {
  const char *name;
  unsigned needs;                   /* cpu_feature bits */
  const vector_kernels *vectors[2]; /* by sum type; NULL where the ISA is not built */
  const move_kernels *moves[2];
  const struct norm_kernels *norms[2];
  const stencil_kernels *stencils[2];
  const gemm_kernels *pairs; /* optional: multiplies a half type without widening it */
} isa;

/* The usable ISA of that name, or the best one for NULL, made ready for operands of `type`. */
pyconv_status isa_choose(const char *name, pyconv_dtype type, const isa **chosen);

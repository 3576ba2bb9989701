#include "kernels/vector/generic_f64.h"

#include "vector_table.h"

const vector_kernels generic_f64_vectors = VECTOR_KERNELS;
const move_kernels generic_f64_moves = MOVE_KERNELS;
const stencil_kernels generic_f64_stencils = STENCIL_KERNELS;

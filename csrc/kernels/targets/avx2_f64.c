#include "kernels/vector/avx2_f64.h"

#include "vector_table.h"

const vector_kernels avx2_f64_vectors = VECTOR_KERNELS;
const move_kernels avx2_f64_moves = MOVE_KERNELS;
const stencil_kernels avx2_f64_stencils = STENCIL_KERNELS;

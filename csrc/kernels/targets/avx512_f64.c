#include "kernels/vector/avx512_f64.h"

#include "vector_table.h"

const vector_kernels avx512_f64_vectors = VECTOR_KERNELS;
const move_kernels avx512_f64_moves = MOVE_KERNELS;
const stencil_kernels avx512_f64_stencils = STENCIL_KERNELS;

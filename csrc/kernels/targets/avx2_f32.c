#include "kernels/vector/avx2_f32.h"

#include "vector_table.h"

const vector_kernels avx2_f32_vectors = VECTOR_KERNELS;
const move_kernels avx2_f32_moves = MOVE_KERNELS;
const stencil_kernels avx2_f32_stencils = STENCIL_KERNELS;

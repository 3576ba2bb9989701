#include "kernels/vector/neon_f32.h"

#include "vector_table.h"

const vector_kernels neon_f32_vectors = VECTOR_KERNELS;
const move_kernels neon_f32_moves = MOVE_KERNELS;
const stencil_kernels neon_f32_stencils = STENCIL_KERNELS;

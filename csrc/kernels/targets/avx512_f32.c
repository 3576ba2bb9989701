#include "kernels/vector/avx512_f32.h"

#include "vector_table.h"

const vector_kernels avx512_f32_vectors = VECTOR_KERNELS;
const move_kernels avx512_f32_moves = MOVE_KERNELS;
const stencil_kernels avx512_f32_stencils = STENCIL_KERNELS;

#include "kernels/vector/avx512_f32.h"

#include "kernels/elementwise/norm.h"

const norm_kernels avx512_bf16_norms = NORM_KERNELS;

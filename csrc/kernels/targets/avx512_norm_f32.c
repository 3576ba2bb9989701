#include "kernels/vector/avx512_f32.h"

#include "kernels/elementwise/norm.h"

const norm_kernels avx512_f32_norms = NORM_KERNELS;

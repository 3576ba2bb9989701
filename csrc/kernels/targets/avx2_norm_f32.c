#include "kernels/vector/avx2_f32.h"

#include "kernels/elementwise/norm.h"

const norm_kernels avx2_f32_norms = NORM_KERNELS;

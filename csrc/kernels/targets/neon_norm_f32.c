#include "kernels/vector/neon_f32.h"

#include "kernels/elementwise/norm.h"

const norm_kernels neon_f32_norms = NORM_KERNELS;

#include "kernels/vector/neon_f64.h"

#include "kernels/elementwise/norm.h"

const norm_kernels neon_f64_norms = NORM_KERNELS;

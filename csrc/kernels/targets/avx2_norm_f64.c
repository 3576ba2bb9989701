#include "kernels/vector/avx2_f64.h"

#include "kernels/elementwise/norm.h"

const norm_kernels avx2_f64_norms = NORM_KERNELS;

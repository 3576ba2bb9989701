#include "kernels/vector/avx512_f64.h"

#include "kernels/elementwise/norm.h"

const norm_kernels avx512_f64_norms = NORM_KERNELS;

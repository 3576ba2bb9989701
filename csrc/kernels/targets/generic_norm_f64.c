#include "kernels/vector/generic_f64.h"

#include "kernels/elementwise/norm.h"

const norm_kernels generic_f64_norms = NORM_KERNELS;

#include "kernels/vector/generic_f32.h"

#include "kernels/elementwise/norm.h"

const norm_kernels generic_f32_norms = NORM_KERNELS;

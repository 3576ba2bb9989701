#include "kernels/vector/amx.h"
#include "kernels/vector/avx512_f32.h"

#include "kernels/gemm/brgemm_amx.h"

const gemm_kernels amx_gemm = AMX_KERNELS;

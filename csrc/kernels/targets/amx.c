#include "kernels/vector/amx.h"

#include "kernels/gemm/brgemm_amx.h"

const gemm_kernels amx_gemm = AMX_KERNELS;

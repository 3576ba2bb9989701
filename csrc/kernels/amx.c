#include "vector/amx_tiles.h"

#include "brgemm_tiles.h"

const gemm_kernels amx_gemm = TILE_KERNELS;

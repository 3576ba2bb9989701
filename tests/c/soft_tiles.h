/* AMX's GEMM table on software tiles, for any CPU: the shipped loops of kernels/brgemm_tiles.h over
 * instructions that keep the hardware's rules, abort where it would fault, and count. */
#pragma once

#include "harness.h"

gemm_kernels soft_tile_gemm(void);

/* Of the calling thread. */
typedef struct tile_counts {
  int64_t issued; /* multiply-adds: each multiply takes the time of rows x 16 x 32 */
  int64_t multiplies, loads, configurations;
} tile_counts;

extern _Thread_local tile_counts tile_work;

/* While set, the tiles only check and count, and touch no memory. */
extern bool tiles_only_count;

/* Large blocks of memory, kept for reuse: the first touch of a fresh page costs
 * more than a depthwise layer spends on it. Each pool is capped in bytes. */
#pragma once

#include "common.h"

typedef enum pool_id {
  POOL_SCRATCH, /* briefly held, so any block that is large enough will do */
  POOL_RESULTS, /* held for long, so only a close fit will */
  POOLS
} pool_id;

/* Aligned to a cache line. NULL when out of memory. */
void *pool_take(pool_id pool, size_t bytes);
void pool_give(pool_id pool, void *data);

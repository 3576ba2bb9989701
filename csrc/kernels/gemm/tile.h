/* A GEMM's register tile. Include a vector header first.
 * A file that multiplies pairs first defines PAIR_TYPE, pair_dot and pair_dot_from. */
#pragma once

#include "kernels/shared/elements.h"
#include "kernels/shared/lookahead.h"

#ifdef PAIR_TYPE
#define OPERAND_TYPE PAIR_TYPE
#define OPERANDS_PER_LANE 2
#else
#define OPERAND_TYPE REAL_TYPE
#define OPERANDS_PER_LANE 1
#endif

enum { MAX_TILE_ROWS = 14 };

typedef struct tile_sums {
  vec sums[MAX_TILE_ROWS][MAX_VECTORS];
} tile_sums;

/* Where one tile lies. Its last vector has `last_lanes` columns. */
typedef struct tile_place {
  const char *a, *b;
  char *c;
  int64_t row, column;
  int last_lanes;
  prefetcher ahead;
} tile_place;

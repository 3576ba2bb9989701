/* Register tiles come in every height up to the tallest that fits. */
#pragma once

#include "kernels/vector/vector.h"

/* UP_TO(n, X, argument) is X(1, argument) ... X(n, argument). */
#define UP_TO(n, X, argument) UP_TO_EXPANDED(n, X, argument)
#define UP_TO_EXPANDED(n, X, argument) UP_TO_##n(X, argument)
#define UP_TO_1(X, argument) X(1, argument)
#define UP_TO_2(X, argument) UP_TO_1(X, argument) X(2, argument)
#define UP_TO_3(X, argument) UP_TO_2(X, argument) X(3, argument)
#define UP_TO_4(X, argument) UP_TO_3(X, argument) X(4, argument)
#define UP_TO_5(X, argument) UP_TO_4(X, argument) X(5, argument)
#define UP_TO_6(X, argument) UP_TO_5(X, argument) X(6, argument)
#define UP_TO_7(X, argument) UP_TO_6(X, argument) X(7, argument)
#define UP_TO_8(X, argument) UP_TO_7(X, argument) X(8, argument)
#define UP_TO_9(X, argument) UP_TO_8(X, argument) X(9, argument)
#define UP_TO_10(X, argument) UP_TO_9(X, argument) X(10, argument)
#define UP_TO_11(X, argument) UP_TO_10(X, argument) X(11, argument)
#define UP_TO_12(X, argument) UP_TO_11(X, argument) X(12, argument)
#define UP_TO_13(X, argument) UP_TO_12(X, argument) X(13, argument)
#define UP_TO_14(X, argument) UP_TO_13(X, argument) X(14, argument)

/* Cuts rows into tiles that differ in height by one at most. A short last tile
 * would have too few accumulators to hide the multiplier's latency. */
typedef struct even_rows {
  int64_t height, taller; /* the first `taller` tiles have one more row */
} even_rows;

INLINE even_rows even_rows_of(int64_t rows, int64_t tallest) {
  if (rows <= tallest) return (even_rows){rows, 0};
  const int64_t tiles = ceil_div(rows, tallest);
  return (even_rows){rows / tiles, rows % tiles};
}

INLINE int64_t next_rows(even_rows *split) { return split->height + (split->taller-- > 0); }

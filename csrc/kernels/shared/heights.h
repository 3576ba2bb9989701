/* Register tiles come in every height up to the tallest that fits. */
#pragma once

#include "kernels/vector/vector.h"

/* UP_TO(n, X, ...) is X(1, ...) ... X(n, ...). */
#define UP_TO(n, X, ...) UP_TO_EXPANDED(n, X, __VA_ARGS__)
#define UP_TO_EXPANDED(n, X, ...) UP_TO_##n(X, __VA_ARGS__)
#define UP_TO_1(X, ...) X(1, __VA_ARGS__)
#define UP_TO_2(X, ...) UP_TO_1(X, __VA_ARGS__) X(2, __VA_ARGS__)
#define UP_TO_3(X, ...) UP_TO_2(X, __VA_ARGS__) X(3, __VA_ARGS__)
#define UP_TO_4(X, ...) UP_TO_3(X, __VA_ARGS__) X(4, __VA_ARGS__)
#define UP_TO_5(X, ...) UP_TO_4(X, __VA_ARGS__) X(5, __VA_ARGS__)
#define UP_TO_6(X, ...) UP_TO_5(X, __VA_ARGS__) X(6, __VA_ARGS__)
#define UP_TO_7(X, ...) UP_TO_6(X, __VA_ARGS__) X(7, __VA_ARGS__)
#define UP_TO_8(X, ...) UP_TO_7(X, __VA_ARGS__) X(8, __VA_ARGS__)
#define UP_TO_9(X, ...) UP_TO_8(X, __VA_ARGS__) X(9, __VA_ARGS__)
#define UP_TO_10(X, ...) UP_TO_9(X, __VA_ARGS__) X(10, __VA_ARGS__)
#define UP_TO_11(X, ...) UP_TO_10(X, __VA_ARGS__) X(11, __VA_ARGS__)
#define UP_TO_12(X, ...) UP_TO_11(X, __VA_ARGS__) X(12, __VA_ARGS__)
#define UP_TO_13(X, ...) UP_TO_12(X, __VA_ARGS__) X(13, __VA_ARGS__)
#define UP_TO_14(X, ...) UP_TO_13(X, __VA_ARGS__) X(14, __VA_ARGS__)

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

/* A GEMM's epilogue on a block of complete sums in L1, for those that cannot leave straight from
 * their registers. Include a vector header first. */
#pragma once

#include "kernels/shared/register_epilogue.h"

/* Rows and columns of D. */
typedef struct result_block {
  int64_t row, column, rows, columns;
} result_block;

INLINE char *result_at(const product *p, int64_t row, int64_t column) {
  return p->d + row * p->d_row + column * size_of(p->d_type);
}

INLINE void put_column_as(pyconv_dtype type, const product *p, const char *sums, int64_t sums_row,
                          const result_block *b, int64_t done, int lanes) {
  const loaded_epilogue e =
      load_epilogue(p->epilogue, (b->column + done) * (int64_t)sizeof(real), lanes, false);
  const int64_t d_row = p->d_row;
  char *d = result_at(p, b->row, b->column + done);
  sums += done * (int64_t)sizeof(real);
  for (int64_t i = b->rows; i; i--, sums += sums_row, d += d_row)
    store_as(type, d, apply_as(type, &e, load_reals(sums, lanes), d, lanes), lanes);
}

static void put_results(const product *p, const char *sums, int64_t sums_row, result_block b) {
  for (int64_t done = 0; done < b.columns; done += LANES) {
    const int lanes = (int)min64(b.columns - done, LANES);
    if (p->d_type == PYCONV_BFLOAT16 && lanes == LANES)
      put_column_as(PYCONV_BFLOAT16, p, sums, sums_row, &b, done, LANES);
    else put_column_as(p->d_type, p, sums, sums_row, &b, done, lanes);
  }
}

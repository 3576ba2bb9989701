/* The epilogue: bias, addend, activation and rounding in one sweep.
 * Include a vector header first. */
#pragma once

#include "activation.h"

INLINE void epilogue_vector(const epilogue_call *f, int64_t c, int n, vec row_bias) {
  const int64_t along = c * (int64_t)sizeof(real);
  vec v = load_reals(f->sums + along, n);
  if (f->bias) v += f->bias_by_row ? row_bias : load_reals(f->bias + along, n);
  if (f->addend) v += load_as(f->addend_type, f->addend + c * size_of(f->addend_type), n);
  v = activate(v, f->activation, vec_splat((real)f->negative_slope));
  store_as(f->to_type, f->to + c * size_of(f->to_type), v, n);
}

INLINE void epilogue_as(epilogue_call f, pyconv_activation activation, bool all_real) {
  f.activation = activation;
  if (all_real) f.to_type = f.addend_type = REAL_TYPE;
  for (int64_t r = 0; r < f.rows; r++) {
    const vec row_bias =
        f.bias && f.bias_by_row ? vec_broadcast(f.bias + r * f.bias_row) : vec_zero();
    int64_t c = 0;
    for (; c + LANES <= f.cols; c += LANES) epilogue_vector(&f, c, LANES, row_bias);
    if (c < f.cols) epilogue_vector(&f, c, (int)(f.cols - c), row_bias);
    f.to += f.to_row, f.sums += f.sums_row;
    if (f.addend) f.addend += f.addend_row;
  }
}

/* Where the arithmetic is a few instructions, branches would cost as much again. */
static void epilogue_lines(const epilogue_call *f) {
  const bool all_real = f->to_type == REAL_TYPE && (!f->addend || f->addend_type == REAL_TYPE);
  if (all_real && f->activation == PYCONV_IDENTITY) epilogue_as(*f, PYCONV_IDENTITY, true);
  else if (all_real && f->activation == PYCONV_RELU) epilogue_as(*f, PYCONV_RELU, true);
  else if (all_real && f->activation == PYCONV_RELU6) epilogue_as(*f, PYCONV_RELU6, true);
  else epilogue_as(*f, f->activation, false);
}

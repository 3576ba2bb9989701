/* Activation functions on a vector. Each passes NaN on. Include a vector header first. */
#pragma once

#include <math.h>

#include "kernels/shared/elements.h"

#ifdef HAS_HALVES
/* e^x for x <= 0, as 2^n e^r with |r| <= ln(2) / 2; zero where it would be subnormal. */
INLINE vec exp_of_negative(vec x) {
  const vec rounder = vec_splat(0x1.8p23f); /* adding it leaves an integer in the low bits */
  const vec shifted = vec_fma(x, vec_splat(1.44269504f), rounder), n = shifted - rounder;
  /* ln(2) in two parts, the first short enough for an exact product. */
  const vec r = vec_fma(n, vec_splat(-1.42860682e-6f), vec_fma(n, vec_splat(-0x1.62e4p-1f), x));
  static const float taylor[] = {1 / 720.f, 1 / 120.f, 1 / 24.f, 1 / 6.f, 1 / 2.f, 1, 1};
  vec sum = vec_splat(taylor[0]);
  UNROLLED for (int i = 1; i < COUNT_OF(taylor); i++) sum = vec_fma(sum, r, vec_splat(taylor[i]));
  return (vec)(((words)sum + ((words)shifted << 23)) & (words)(x > -87.0f));
}

INLINE vec by_sign(vec x, vec if_negative, vec otherwise) {
  const words negative = (words)(x < 0.0f);
  return (vec)((negative & (words)if_negative) | (~negative & (words)otherwise));
}

/* The normal distribution's tail beyond |x| is t P(t) e^(-x^2 / 2), with t = 4 / (4 + |x|).
 * P is a least-squares fit of the relative error for |x| <= 14. */
INLINE vec vec_gelu(vec x) {
  static const float fit[] = {0.0259652032f, -0.153895966f, 0.298173727f,
                              -0.207897827f, 0.203051066f,  0.0324514416f,
                              0.103849047f,  0.0985052904f, 0.0997979934f};
  const vec t = 4.0f / (4.0f + vec_abs(x));
  vec sum = vec_splat(fit[0]);
  UNROLLED for (int i = 1; i < COUNT_OF(fit); i++) sum = vec_fma(sum, t, vec_splat(fit[i]));
  const vec tail = t * sum * exp_of_negative(-0.5f * x * x);
  return x * by_sign(x, tail, 1.0f - tail);
}

INLINE vec vec_silu(vec x) {
  const vec e = exp_of_negative(-vec_abs(x));
  return x * by_sign(x, e, vec_splat(1)) / (1.0f + e);
}
#else
INLINE vec vec_gelu(vec x) {
  for (int j = 0; j < LANES; j++) x[j] *= erfc(-x[j] * M_SQRT1_2) / 2;
  return x;
}

INLINE vec vec_silu(vec x) {
  for (int j = 0; j < LANES; j++) x[j] /= 1 + exp(-x[j]);
  return x;
}
#endif

INLINE vec activate(vec x, pyconv_activation activation, vec slope) {
  switch (activation) {
  case PYCONV_RELU: return vec_max(vec_zero(), x);
  case PYCONV_RELU6: return vec_min(vec_splat(6), vec_max(vec_zero(), x));
  case PYCONV_LEAKY_RELU: return vec_fma(vec_min(vec_zero(), x), slope, vec_max(vec_zero(), x));
  case PYCONV_GELU: return vec_gelu(x);
  case PYCONV_SILU: return vec_silu(x);
  default: return x;
  }
}

/* Activation functions on a vector, and their gradients. Each function passes NaN on, and at a kink
 * each gradient is PyTorch's. Include a vector header first. */
#pragma once

#include <math.h>

#include "kernels/shared/elements.h"

/* `condition` is a comparison of vectors. */
#define WHERE(condition, a, b) blend((lane_index)(condition), a, b)

INLINE vec blend(lane_index mask, vec a, vec b) {
  return (vec)((mask & (lane_index)a) | (~mask & (lane_index)b));
}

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

/* The normal distribution's tail beyond |x| is t P(t) e^(-x^2 / 2), with t = 4 / (4 + |x|).
 * P is a least-squares fit of the relative error for |x| <= 14. */
INLINE vec normal_share_below(vec x) {
  static const float fit[] = {0.0259652032f, -0.153895966f, 0.298173727f,
                              -0.207897827f, 0.203051066f,  0.0324514416f,
                              0.103849047f,  0.0985052904f, 0.0997979934f};
  const vec t = 4.0f / (4.0f + vec_abs(x));
  vec sum = vec_splat(fit[0]);
  UNROLLED for (int i = 1; i < COUNT_OF(fit); i++) sum = vec_fma(sum, t, vec_splat(fit[i]));
  const vec tail = t * sum * exp_of_negative(-0.5f * x * x);
  return WHERE(x < 0, tail, 1.0f - tail);
}
#else
INLINE vec exp_of_negative(vec x) {
  for (int j = 0; j < LANES; j++) x[j] = exp(x[j]);
  return x;
}

INLINE vec normal_share_below(vec x) {
  for (int j = 0; j < LANES; j++) x[j] = erfc(-x[j] * M_SQRT1_2) / 2;
  return x;
}
#endif

/* The sigmoid of x, and its slope. Neither is found by a subtraction that would cancel. */
typedef struct logistic {
  vec value, slope;
} logistic;

INLINE logistic logistic_of(vec x) {
  const vec e = exp_of_negative(-vec_abs(x)), upper = 1 / (1 + e), lower = e * upper;
  return (logistic){WHERE(x < 0, lower, upper), lower * upper};
}

INLINE vec clamp_to_six(vec x) { return vec_min(vec_splat(6), vec_max(vec_zero(), x)); }

INLINE vec activate(vec x, pyconv_activation activation, vec slope) {
  switch (activation) {
  case PYCONV_RELU: return vec_max(vec_zero(), x);
  case PYCONV_RELU6: return clamp_to_six(x);
  case PYCONV_LEAKY_RELU: return vec_fma(vec_min(vec_zero(), x), slope, vec_max(vec_zero(), x));
  case PYCONV_GELU: return x * normal_share_below(x);
  case PYCONV_SILU: return x * logistic_of(x).value;
  case PYCONV_HARDSWISH: return x * (clamp_to_six(x + 3) * (real)(1 / 6.));
  case PYCONV_SIGMOID: return WHERE(x == x, logistic_of(x).value, x);
  default: return x;
  }
}

/* dy times the activation's slope at x. */
INLINE vec activation_gradient(vec x, vec dy, pyconv_activation activation, vec slope) {
  const vec normal_peak = vec_splat((real)(M_2_SQRTPI * M_SQRT1_2 / 2));
  switch (activation) {
  case PYCONV_RELU: return WHERE(x <= 0, vec_zero(), dy);
  case PYCONV_RELU6: return WHERE((x <= 0) | (x >= 6), vec_zero(), dy);
  case PYCONV_LEAKY_RELU: return WHERE(x > 0, dy, dy * slope);
  case PYCONV_GELU:
    return dy * vec_fma(x * normal_peak, exp_of_negative(-0.5f * x * x), normal_share_below(x));
  case PYCONV_SILU: {
    const logistic sigmoid = logistic_of(x);
    return dy * vec_fma(x, sigmoid.slope, sigmoid.value);
  }
  case PYCONV_HARDSWISH: {
    const vec between = dy * vec_fma(x, vec_splat((real)(1 / 3.)), vec_splat(0.5f));
    return WHERE(x <= -3, vec_zero(), WHERE(x >= 3, dy, between));
  }
  case PYCONV_SIGMOID: return WHERE(x == x, dy * logistic_of(x).slope, x);
  default: return dy;
  }
}

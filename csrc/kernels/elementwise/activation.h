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

enum { MAX_ACTIVATED = 4 }; /* vectors at a time */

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

/* 1 + e^-x, as 1 + 2^n P(r) with |r| <= 1/2. P is a minimax fit of 2^r, to 1e-7. The clamps let 2^n
 * reach 0 and infinity. Each line goes through all vectors, or they would wait on its latency. */
INLINE void sigmoid_inverses(vec *to, const vec *x, int count) {
  static const float fit[] = {0.00132647272f, 0.00967151281f, 0.0555073374f,
                              0.240222421f,   0.693146978f,   1};
  const vec rounder = vec_splat(0x1.8p23f + 127), rate = vec_splat(-1.44269504f);
  vec r[MAX_ACTIVATED], shifted[MAX_ACTIVATED];
  UNROLLED for (int i = 0; i < count; i++) r[i] =
      vec_min(vec_splat(88), vec_max(vec_splat(-89), x[i]));
  UNROLLED for (int i = 0; i < count; i++) shifted[i] = vec_fma(r[i], rate, rounder);
  UNROLLED for (int i = 0; i < count; i++) r[i] = vec_fma(r[i], rate, rounder - shifted[i]);
  UNROLLED for (int k = 1; k < COUNT_OF(fit); k++) {
    UNROLLED for (int i = 0; i < count; i++) to[i] =
        vec_fma(k > 1 ? to[i] : vec_splat(fit[0]), r[i], vec_splat(fit[k]));
  }
  UNROLLED for (int i = 0; i < count; i++) to[i] =
      vec_fma(to[i], (vec)((words)shifted[i] << 23), vec_splat(1));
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

INLINE void sigmoid_inverses(vec *to, const vec *x, int count) {
  for (int i = 0; i < count; i++) to[i] = 1 + exp_of_negative(-x[i]);
}
#endif

/* The costly part of an activation or its gradient, for the two functions below. The sigmoid's
 * slope is even, and does not cancel on the negative side. */
INLINE void inner_functions(vec *inner, const vec *x, int count, pyconv_activation activation,
                            bool gradient) {
  UNROLLED for (int i = 0; i < count; i++) {
    if (activation == PYCONV_GELU) inner[i] = normal_share_below(x[i]);
    else inner[i] = activation == PYCONV_SIGMOID && gradient ? -vec_abs(x[i]) : x[i];
  }
  if (activation == PYCONV_SILU || activation == PYCONV_SIGMOID)
    sigmoid_inverses(inner, inner, count);
}

INLINE vec clamp_to_six(vec x) { return vec_min(vec_splat(6), vec_max(vec_zero(), x)); }

INLINE vec activate_with(vec x, vec inner, pyconv_activation activation, vec slope) {
  switch (activation) {
  case PYCONV_RELU: return vec_max(vec_zero(), x);
  case PYCONV_RELU6: return clamp_to_six(x);
  case PYCONV_LEAKY_RELU: return vec_fma(vec_min(vec_zero(), x), slope, vec_max(vec_zero(), x));
  case PYCONV_GELU: return x * inner;
  case PYCONV_SILU: return x / inner;
  case PYCONV_HARDSWISH: return x * (clamp_to_six(x + 3) * (real)(1 / 6.));
  case PYCONV_SIGMOID: return 1 / inner;
  default: return x;
  }
}

INLINE vec activate(vec x, pyconv_activation activation, vec slope) {
  vec inner;
  inner_functions(&inner, &x, 1, activation, false);
  return activate_with(x, inner, activation, slope);
}

/* dy times the activation's slope at x. */
INLINE vec gradient_with(vec x, vec inner, vec dy, pyconv_activation activation, vec slope) {
  const vec normal_peak = vec_splat((real)(M_2_SQRTPI * M_SQRT1_2 / 2)), sigmoid = 1 / inner;
  switch (activation) {
  case PYCONV_RELU: return WHERE(x <= 0, vec_zero(), dy);
  case PYCONV_RELU6: return WHERE((x <= 0) | (x >= 6), vec_zero(), dy);
  case PYCONV_LEAKY_RELU: return WHERE(x > 0, dy, dy * slope);
  case PYCONV_GELU: return dy * vec_fma(x * normal_peak, exp_of_negative(-0.5f * x * x), inner);
  case PYCONV_SILU: return dy * sigmoid * vec_fma(x, 1 - sigmoid, vec_splat(1));
  case PYCONV_HARDSWISH: {
    const vec between = dy * vec_fma(x, vec_splat((real)(1 / 3.)), vec_splat(0.5f));
    return WHERE(x <= -3, vec_zero(), WHERE(x >= 3, dy, between));
  }
  case PYCONV_SIGMOID: return dy * sigmoid * (1 - sigmoid);
  default: return dy;
  }
}

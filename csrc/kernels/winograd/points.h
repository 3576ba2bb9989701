/* Winograd's transforms along one axis, derived from the interpolation points.
 * Include a vector header first.
 *
 * A correlation of m outputs and r taps takes m + r - 1 points p, the last at infinity:
 *
 *   y = A^T [(G w) . (B^T x)]        dw = G^T [(A dy) . (B^T x)]
 *
 *   A    evaluates a polynomial at each point; at infinity that is its top coefficient
 *   G    does the same, and divides by N_p(p), where N_p is the product of (t - q)
 *        over the finite points q other than p
 *   B^T  has the coefficients of N_p in row p
 *
 * The points are 0, +-NEAR and infinity, and +-FAR too where there are six. Opposite
 * points share the even and odd parts of their sums. These values are exact in
 * binary, and their powers stay closer to 1 than those of the usual 1 and 2,
 * which makes the rounding error smaller. */
#pragma once

#include "kernels/shared/elements.h"

#define NEAR 0.75
#define FAR 1.5

/* The order of values is 0, NEAR, -NEAR, FAR, -FAR, infinity. */
INLINE double pair_point(int pair) { return pair ? FAR : NEAR; }

INLINE double power(double base, int exponent) {
  double result = 1;
  UNROLLED for (int i = 0; i < MAX_POINTS; i++) result *= i < exponent ? base : 1;
  return result;
}

/* 1 / N_p(p) for the finite point of index `i`. */
INLINE double point_weight(int points, int i) {
  if (i == 0) return points == 4 ? 1 / -(NEAR * NEAR) : 1 / (NEAR * NEAR * FAR * FAR);
  const double p = pair_point((i - 1) / 2), other = pair_point(1 - (i - 1) / 2);
  return 1 / (2 * p * p * (points == 4 ? 1 : p * p - other * other));
}

INLINE vec scaled(double factor, vec v) { return factor == 1 ? v : vec_splat((real)factor) * v; }

INLINE vec add_scaled(vec sum, double factor, vec v) {
  return factor == 1 ? sum + v : vec_fma(vec_splat((real)factor), v, sum);
}

/* B^T */
INLINE void data_to_points(const vec *x, vec *out, int points) {
  const double near2 = NEAR * NEAR, far2 = FAR * FAR;
  if (points == 4) {
    out[0] = add_scaled(x[2], -near2, x[0]);
    out[1] = add_scaled(x[2], NEAR, x[1]);
    out[2] = add_scaled(x[2], -NEAR, x[1]);
    out[3] = add_scaled(x[3], -near2, x[1]);
    return;
  }
  /* The even and odd parts of t^2 - FAR^2 and of t^2 - NEAR^2, times x. */
  const vec far_even = add_scaled(x[4], -far2, x[2]), far_odd = add_scaled(x[3], -far2, x[1]);
  const vec near_even = add_scaled(x[4], -near2, x[2]), near_odd = add_scaled(x[3], -near2, x[1]);
  out[0] = add_scaled(far_even, -near2, add_scaled(x[2], -far2, x[0]));
  out[1] = add_scaled(far_even, NEAR, far_odd);
  out[2] = add_scaled(far_even, -NEAR, far_odd);
  out[3] = add_scaled(near_even, FAR, near_odd);
  out[4] = add_scaled(near_even, -FAR, near_odd);
  out[5] = add_scaled(add_scaled(x[5], -far2, x[3]), -near2, far_odd);
}

/* A, or G if `weighted`; terms >= 2. */
INLINE void terms_to_points(const vec *x, vec *out, int points, int terms, bool weighted) {
  out[0] = scaled(weighted ? point_weight(points, 0) : 1, x[0]);
  UNROLLED for (int i = 1; i < points - 1; i += 2) {
    const double p = pair_point(i / 2), weight = weighted ? point_weight(points, i) : 1;
    vec even = scaled(weight, x[0]), odd = x[1];
    UNROLLED for (int j = 2; j < terms; j++) {
      if (j % 2) odd = add_scaled(odd, power(p, j - 1), x[j]);
      else even = add_scaled(even, weight * power(p, j), x[j]);
    }
    out[i] = add_scaled(even, weight * p, odd);
    out[i + 1] = add_scaled(even, -weight * p, odd);
  }
  out[points - 1] = x[terms - 1];
}

/* A^T, or G^T if `weighted`; terms >= 2. */
INLINE void points_to_terms(const vec *x, vec *out, int points, int terms, bool weighted) {
  out[0] = scaled(weighted ? point_weight(points, 0) : 1, x[0]);
  out[terms - 1] = x[points - 1];
  UNROLLED for (int i = 1; i < points - 1; i += 2) {
    const double p = pair_point(i / 2), weight = weighted ? point_weight(points, i) : 1;
    const vec even = x[i] + x[i + 1], odd = x[i] - x[i + 1];
    UNROLLED for (int j = 0; j < terms; j++) {
      const bool started = i > 1 || j == 0 || j == terms - 1;
      const double factor = weight * power(p, j);
      const vec part = j % 2 ? odd : even;
      out[j] = started ? add_scaled(out[j], factor, part) : scaled(factor, part);
    }
  }
}

/* terms_to_points, for sizes that are not constants. */
static void evaluate(const vec *x, vec *out, int points, int terms, bool weighted) {
  UNROLLED for (int n = 2; n < MAX_POINTS; n++) {
    if (terms == n && points == 4) terms_to_points(x, out, 4, n, weighted);
    else if (terms == n) terms_to_points(x, out, 6, n, weighted);
  }
}

/* Point p is rounded relative to its own size, which takes B[p][pixel] of each pixel and at most
 * the largest G[p][tap] of the filter. Output i takes A[p][i] of that error. */
static void leakage(int points, int taps, float shares[MAX_POINTS][MAX_POINTS]) {
  const int outputs = points - taps + 1;
  vec a[MAX_POINTS][MAX_POINTS], b[MAX_POINTS][MAX_POINTS], g[MAX_POINTS] = {0};
  memset(shares, 0, MAX_POINTS * sizeof *shares);
  shares[0][0] = points == 1;
  if (points == 1) return;
  for (int i = 0; i < points; i++) {
    vec unit[MAX_POINTS] = {0}, column[MAX_POINTS] = {0};
    unit[i] = vec_splat(1);
    data_to_points(unit, b[i], points);
    evaluate(unit, a[i], points, outputs, false);
    evaluate(unit, column, points, taps, true);
    for (int p = 0; p < points; p++) g[p] = vec_max(g[p], column[p] * column[p]);
  }
  for (int i = 0; i < outputs; i++) {
    for (int pixel = 0; pixel < points; pixel++) {
      for (int p = 0; p < points; p++)
        shares[i][pixel] += (float)(a[i][p] * a[i][p] * g[p] * b[pixel][p] * b[pixel][p])[0];
    }
  }
}

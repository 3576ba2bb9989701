/* A bare multiply-add loop, the limit in benchmarks. Include a vector header first. */
#pragma once

#include "kernels/shared/elements.h"

/* Twelve chains cover the latency of two multipliers. */
static double peak_fma(int64_t rounds) {
  enum { CHAINS = 12 };
  vec sums[CHAINS], a = vec_splat(0.5), b = vec_splat(1);
  UNROLLED for (int i = 0; i < CHAINS; i++) sums[i] = vec_splat((real)(i + rounds % 2));
  for (int64_t round = 0; round < rounds; round++) {
    UNROLLED for (int i = 0; i < CHAINS; i++) sums[i] = vec_fma(sums[i], a, b);
  }
  UNROLLED for (int i = 1; i < CHAINS; i++) sums[0] += sums[i];
  volatile real keep = vec_total(sums[0]);
  (void)keep;
  return 2.0 * LANES * CHAINS * (double)rounds;
}

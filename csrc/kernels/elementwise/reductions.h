/* Small kernels that make one sweep over a region. Include a vector header first. */
#pragma once

#include "kernels/shared/elements.h"

/* Sixteen terms at a time are summed in `real`, and those sums in double. */
INLINE void add_vectors(wide_vec *total, const char *from, int64_t step, int64_t count, int lanes) {
  for (int64_t i = 0; i < count; i += 16) {
    vec sum = vec_zero();
    for (int64_t j = i; j < min64(count, i + 16); j++) sum += load_reals(from + j * step, lanes);
    *total += __builtin_convertvector(sum, wide_vec);
  }
}

static void total_columns(const move *m, double *totals) {
  if (m->from_row == sizeof(real)) {
    for (int64_t c = 0; c < m->cols; c++) {
      const char *from = m->from + c * m->from_col;
      const int64_t whole = m->rows / LANES;
      wide_vec total = {0};
      add_vectors(&total, from, VEC_BYTES, whole, LANES);
      add_vectors(&total, from + whole * VEC_BYTES, 0, m->rows % LANES > 0, m->rows % LANES);
      for (int j = 0; j < LANES; j++) totals[c] += total[j];
    }
    return;
  }
  for (int64_t c = 0; c < m->cols; c += LANES) {
    const char *from = m->from + c * (int64_t)sizeof(real);
    const int lanes = (int)min64(m->cols - c, LANES);
    wide_vec total = {0};
    if (lanes == LANES) add_vectors(&total, from, m->from_row, m->rows, LANES);
    else add_vectors(&total, from, m->from_row, m->rows, lanes);
    for (int j = 0; j < lanes; j++) totals[c + j] += total[j];
  }
}

/* Zero times a finite number is zero, and times anything else NaN. */
INLINE vec add_poison(vec poison, vec v) { return vec_fma(v, vec_zero(), poison); }

static bool all_finite(const move *m) {
  vec poison = vec_zero();
  for (int64_t r = 0; r < m->rows; r++) {
    const real *from = (const real *)(m->from + r * m->from_row);
    vec even = vec_zero(), odd = vec_zero();
    int64_t c = 0;
    for (; c + 2 * LANES <= m->cols; c += 2 * LANES) {
      even = add_poison(even, vec_load(from + c)),
      odd = add_poison(odd, vec_load(from + c + LANES));
    }
    for (; c < m->cols; c += LANES)
      even = add_poison(even, load_reals(from + c, (int)min64(m->cols - c, LANES)));
    poison += even + odd;
  }
  return vec_total(poison) == 0;
}

/* What Winograd's screens need to know of the source and of the filter.
 * Include a vector header first. */
#pragma once

#include <math.h>

#include "kernels/shared/elements.h"

/* ---- The source --------------------------------------------------------- */

static void measure(const move *given, magnitude *pixels) {
  const move m = *given;
  const int64_t bytes = m.cols * (int64_t)sizeof(real);
  for (int64_t r = 0; r < m.rows; r++) {
    const char *from = m.from + r * m.from_row;
    vec peaks = vec_zero(), even = vec_zero(), odd = vec_zero();
    int64_t at = 0;
    ROLLED for (; at + VEC_BYTES < bytes; at += 2 * VEC_BYTES) {
      const vec a = vec_abs(vec_load(from + at)), b = vec_abs(vec_load(from + at + VEC_BYTES));
      peaks = vec_max(peaks, vec_max(a, b));
      even = vec_fma(a, a, even), odd = vec_fma(b, b, odd);
    }
    if (at < bytes) {
      const vec a = vec_abs(vec_load(from + at));
      peaks = vec_max(peaks, a), even = vec_fma(a, a, even);
    }
    const real peak = vec_largest(peaks);
    double energy = vec_total(even + odd);
    if (isnan(energy)) energy = INFINITY;
    else if (peak < 0x1p-50f) energy = (double)peak * peak * (double)m.cols; /* squares underflow */
    pixels[r] =
        (magnitude){peak > pixels[r].peak ? peak : pixels[r].peak, pixels[r].energy + energy};
  }
}

/* ---- The filter --------------------------------------------------------- */

/* Weights are squared at this scale, where those of a decayed channel do not underflow. */
#define WEIGHT_SCALE 0x1p30

enum { WEIGHT_RUN = 16 }; /* vectors that are summed in `real` */

typedef struct weight_run {
  pyconv_dtype type;
  const char *from;
  int64_t step, count;
  int lanes;
} weight_run;

static __attribute__((noinline)) unsigned kinds_in(weight_run run) {
  /* Adding this rounds a smaller number to a whole one, and larger ones are whole. */
  const vec rounder = vec_splat((real)(sizeof(real) == sizeof(float) ? 0x1p23 : 0x1p52));
  vec highest = vec_zero(), lowest = vec_zero(), fractions = vec_zero();
  for (int64_t i = 0; i < run.count; i++) {
    const vec w = load_as(run.type, run.from + i * run.step, run.lanes);
    const vec scaled = vec_min(vec_abs(w) * 0x1p16f, rounder);
    highest = vec_max(highest, w), lowest = vec_min(lowest, w);
    fractions += vec_abs(scaled + rounder - rounder - scaled);
  }
  return (vec_total(highest) > 0) * POSITIVE | (vec_total(lowest) < 0) * NEGATIVE |
         (vec_total(fractions) > 0) * FRACTIONAL;
}

typedef struct weight_sums {
  wide_vec sizes, squares, nonzeros;
} weight_sums;

INLINE void add_weights(weight_sums *sums, weight_run run, census *c) {
  if (c->kinds != EVERY_KIND) c->kinds |= kinds_in(run);
  vec sizes = vec_zero(), squares = vec_zero(), nonzeros = vec_zero();
  for (int64_t i = 0; i < run.count; i++) {
    const vec w = vec_abs(load_as(run.type, run.from + i * run.step, run.lanes));
    const vec scaled = w * (real)WEIGHT_SCALE;
    sizes += w, squares = vec_fma(scaled, scaled, squares);
    nonzeros += (vec)((lane_index)(w != 0) & (lane_index)vec_splat(1));
  }
  sums->sizes += __builtin_convertvector(sizes, wide_vec);
  sums->squares += __builtin_convertvector(squares, wide_vec) * (1 / (WEIGHT_SCALE * WEIGHT_SCALE));
  sums->nonzeros += __builtin_convertvector(nonzeros, wide_vec);
}

/* Each row is one sum. */
INLINE void count_rows(const move *m, pyconv_dtype type, int64_t first, census *c,
                       weight_sums *sums) {
  const int64_t step = LANES * size_of(type), whole = m->cols / LANES;
  for (int64_t r = 0; r < m->rows; r++) {
    const char *from = m->from + r * m->from_row;
    sums->sizes = sums->squares = (wide_vec){0};
    for (int64_t i = 0; i < whole; i += WEIGHT_RUN)
      add_weights(
          sums, (weight_run){type, from + i * step, step, min64(whole - i, WEIGHT_RUN), LANES}, c);
    if (m->cols % LANES)
      add_weights(sums, (weight_run){type, from + whole * step, 0, 1, m->cols % LANES}, c);
    for (int j = 0; j < LANES; j++) {
      c->sizes[first + r * m->to_row] += sums->sizes[j];
      c->squares[first + r * m->to_row] += sums->squares[j];
    }
  }
}

/* Each column is one sum. Rows may be too short for the hardware to prefetch. */
INLINE void count_columns(const move *m, pyconv_dtype type, int64_t first, census *c,
                          weight_sums *sums) {
  const int64_t rows = m->to_row ? 1 : WEIGHT_RUN / 2;
  for (int64_t r = 0; r < m->rows; r += rows) {
    for (int64_t col = 0, at = first + r * m->to_row; col < m->cols; col += LANES, at += LANES) {
      weight_run run = {type, m->from + r * m->from_row + col * size_of(type), m->from_row,
                        min64(m->rows - r, rows), LANES};
      for (int64_t i = rows; i < 2 * rows && col * size_of(type) % CACHE_LINE == 0; i++)
        __builtin_prefetch((const char *)((uintptr_t)run.from + (uintptr_t)(i * run.step)));
      memcpy(&sums->sizes, c->sizes + at, sizeof(wide_vec));
      memcpy(&sums->squares, c->squares + at, sizeof(wide_vec));
      if (col + LANES <= m->cols) add_weights(sums, run, c);
      else run.lanes = (int)(m->cols - col), add_weights(sums, run, c);
      memcpy(c->sizes + at, &sums->sizes, sizeof(wide_vec));
      memcpy(c->squares + at, &sums->squares, sizeof(wide_vec));
    }
  }
}

INLINE void count_as(const move *given, pyconv_dtype type, int64_t first, census *c) {
  const move m = *given;
  weight_sums sums = {0};
  if (m.to_col) count_columns(&m, type, first, c, &sums);
  else count_rows(&m, type, first, c, &sums);
  for (int j = 0; j < LANES; j++) c->nonzeros += (int64_t)sums.nonzeros[j];
}

static void count_weights(const move *m, int64_t first, census *c) {
  if (m->from_type == REAL_TYPE) count_as(m, REAL_TYPE, first, c);
  else count_as(m, m->from_type, first, c);
}

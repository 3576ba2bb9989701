/* The sweeps of norm_kernels.h. Include a vector header first.
 *
 * They work on bundles of vectors that have the same coefficients. So a bundle pays once for
 * those, and for the branches on what the call wants.
 *
 *   channels as columns   0 . . .      channels as rows   0 1 2 3 . . . .
 *                         1 . . .                         . . . . . . . .
 *                         2 . . .
 *                         3 . . . */
#pragma once

#include "activation.h"
#include "kernels/norm_kernels.h"

/* So many bundles are summed in `real`, and those sums in double. */
enum { BUNDLE = 4, SUMMED_BUNDLES = 32 };

typedef enum sweep_kind { MOMENTS, FORWARD, BACKWARD } sweep_kind;

/* The first three are constants wherever this is inlined, as are `count` and, mostly, `lanes`. */
typedef struct bundle {
  sweep_kind kind;
  pyconv_dtype type;
  bool channel_rows;
  const norm_lines *lines;
  int64_t row, col;
  int count, lanes;
} bundle;

#define EACH(i) UNROLLED for (int i = 0; i < b.count; i++)

INLINE char *address_of(bundle b, pyconv_norm_slot slot, int i) {
  const int64_t pitch = b.lines->pitch[slot], size = size_of(b.type);
  return b.lines->at[slot] + b.row * pitch + b.col * size +
         i * (b.channel_rows ? LANES * size : pitch);
}

INLINE vec load_from(bundle b, pyconv_norm_slot slot, int i) {
  return load_as(b.type, address_of(b, slot, i), b.lanes);
}

INLINE void store_to(bundle b, pyconv_norm_slot slot, const vec v[BUNDLE]) {
  EACH(i) store_as(b.type, address_of(b, slot, i), v[i], b.lanes);
}

INLINE vec coefficient(bundle b, int which) {
  const real *all = (const real *)b.lines->coefficients + which * NORM_WIDTH;
  return b.channel_rows ? vec_splat(all[b.row]) : vec_load(all + b.col);
}

INLINE void load_deviations(bundle b, vec d[BUNDLE]) {
  const vec center = coefficient(b, CENTER);
  /* Lanes past a row's end are summed with the rest, so they must stay zero. */
  const vec masked = load_reals(&center, b.lanes);
  EACH(i) d[i] = load_from(b, PYCONV_NORM_X, i) - masked;
}

INLINE void normalize(bundle b, const vec d[BUNDLE], vec z[BUNDLE]) {
  const vec gain = coefficient(b, GAIN), offset = coefficient(b, OFFSET);
  EACH(i) z[i] = vec_fma(d[i], gain, offset);
  if (b.lines->at[PYCONV_NORM_RESIDUAL]) EACH(i) z[i] += load_from(b, PYCONV_NORM_RESIDUAL, i);
}

/* z becomes y, or dz. */
INLINE void activate_as(bundle b, pyconv_activation activation, vec z[BUNDLE]) {
  const vec slope = vec_splat((real)b.lines->negative_slope);
  EACH(i) {
    z[i] = b.kind == FORWARD
               ? activate(z[i], activation, slope)
               : activation_gradient(z[i], load_from(b, PYCONV_NORM_DY, i), activation, slope);
  }
}

INLINE void activate_bundle(bundle b, vec z[BUNDLE]) {
  switch (b.lines->activation) {
  case PYCONV_IDENTITY: return activate_as(b, PYCONV_IDENTITY, z);
  case PYCONV_RELU: return activate_as(b, PYCONV_RELU, z);
  case PYCONV_RELU6: return activate_as(b, PYCONV_RELU6, z);
  case PYCONV_LEAKY_RELU: return activate_as(b, PYCONV_LEAKY_RELU, z);
  case PYCONV_GELU: return activate_as(b, PYCONV_GELU, z);
  case PYCONV_SILU: return activate_as(b, PYCONV_SILU, z);
  case PYCONV_HARDSWISH: return activate_as(b, PYCONV_HARDSWISH, z);
  case PYCONV_SIGMOID: return activate_as(b, PYCONV_SIGMOID, z);
  }
}

/* Of v, and of v * d. */
INLINE void add_sums(bundle b, const vec v[BUNDLE], const vec d[BUNDLE], vec sums[2]) {
  vec plain = v[0], weighted = v[0] * d[0];
  UNROLLED for (int i = 1; i < b.count; i++) plain += v[i],
      weighted = vec_fma(v[i], d[i], weighted);
  sums[0] += plain, sums[1] += weighted;
}

INLINE void store_input_gradient(bundle b, vec dz[BUNDLE], const vec d[BUNDLE]) {
  const vec gain = coefficient(b, GAIN);
  if (b.lines->tilted) {
    const vec tilt = coefficient(b, TILT), level = coefficient(b, LEVEL);
    EACH(i) dz[i] = vec_fma(dz[i], gain, vec_fma(d[i], tilt, level));
  } else {
    EACH(i) dz[i] *= gain;
  }
  store_to(b, PYCONV_NORM_DX, dz);
}

INLINE void sweep_bundle(bundle b, vec sums[2]) {
  char *const *at = b.lines->at;
  vec d[BUNDLE], z[BUNDLE];
  load_deviations(b, d);
  if (b.kind == MOMENTS) return add_sums(b, d, d, sums);
  if (b.kind == BACKWARD && at[PYCONV_NORM_Y]) EACH(i) z[i] = load_from(b, PYCONV_NORM_Y, i);
  else normalize(b, d, z);
  activate_bundle(b, z);
  if (b.kind == FORWARD) return store_to(b, PYCONV_NORM_Y, z);
  if (b.lines->sums) add_sums(b, z, d, sums);
  if (at[PYCONV_NORM_DRESIDUAL]) store_to(b, PYCONV_NORM_DRESIDUAL, z);
  if (at[PYCONV_NORM_DX]) store_input_gradient(b, z, d);
}

INLINE void sweep_whole(bundle b, vec sums[2]) {
  b.count = BUNDLE, b.lanes = LANES;
  sweep_bundle(b, sums);
}

INLINE void sweep_one(bundle b, vec sums[2]) {
  b.count = 1, b.lanes = (int)min64(b.lines->cols - b.col, LANES);
  sweep_bundle(b, sums);
}

INLINE bool has_sums(bundle b) { return b.kind != FORWARD && b.lines->sums; }

INLINE void sweep_channel_rows(bundle b) {
  const norm_lines *l = b.lines;
  for (b.row = 0; b.row < l->rows; b.row++) {
    for (b.col = 0; b.col < l->cols;) {
      const int64_t end = min64(l->cols, b.col + SUMMED_BUNDLES * BUNDLE * LANES);
      vec sums[2] = {vec_zero(), vec_zero()};
      for (; b.col + BUNDLE * LANES <= end; b.col += BUNDLE * LANES) sweep_whole(b, sums);
      for (; b.col < end; b.col += LANES) sweep_one(b, sums);
      for (int k = 0; has_sums(b) && k < 2; k++)
        l->sums[k * NORM_WIDTH + b.row] += vec_total(sums[k]);
    }
  }
}

INLINE void add_widened(double *to, vec v) {
  wide_vec total;
  memcpy(&total, to, sizeof total);
  total += __builtin_convertvector(v, wide_vec);
  memcpy(to, &total, sizeof total);
}

INLINE void sweep_channel_columns(bundle b) {
  const norm_lines *l = b.lines;
  const int64_t vectors = has_sums(b) ? ceil_div(l->cols, LANES) : 0;
  vec sums[NORM_WIDTH / LANES][2];
  for (int64_t row = 0; row < l->rows;) {
    const int64_t end = min64(l->rows, row + SUMMED_BUNDLES * BUNDLE);
    for (int64_t v = 0; v < vectors; v++) sums[v][0] = sums[v][1] = vec_zero();
    for (; row < end; row += BUNDLE) {
      const int64_t whole = row + BUNDLE <= end ? l->cols / LANES * LANES : 0;
      vec(*sum)[2] = sums;
      for (b.row = row, b.col = 0; b.col < whole; b.col += LANES) sweep_whole(b, *sum++);
      for (; b.col < l->cols; b.col += LANES, sum++) {
        for (b.row = row; b.row < min64(row + BUNDLE, end); b.row++) sweep_one(b, *sum);
      }
    }
    for (int64_t v = 0; v < vectors; v++) {
      for (int k = 0; k < 2; k++) add_widened(l->sums + k * NORM_WIDTH + v * LANES, sums[v][k]);
    }
  }
}

/* On a copy of the call, which no store can change. */
INLINE void sweep_as(sweep_kind kind, pyconv_dtype type, norm_lines lines) {
  if (lines.channel_rows) sweep_channel_rows((bundle){kind, type, true, .lines = &lines});
  else sweep_channel_columns((bundle){kind, type, false, .lines = &lines});
}

INLINE void sweep(sweep_kind kind, const norm_lines *lines) {
#ifdef HAS_HALVES
  if (lines->type == PYCONV_BFLOAT16) return sweep_as(kind, PYCONV_BFLOAT16, *lines);
  if (lines->type == PYCONV_FLOAT16) return sweep_as(kind, PYCONV_FLOAT16, *lines);
#endif
  sweep_as(kind, REAL_TYPE, *lines);
}

static void sweep_moments(const norm_lines *lines) { sweep(MOMENTS, lines); }
static void sweep_forward(const norm_lines *lines) { sweep(FORWARD, lines); }
static void sweep_backward(const norm_lines *lines) { sweep(BACKWARD, lines); }

#define NORM_KERNELS {LANES, sweep_moments, sweep_forward, sweep_backward}

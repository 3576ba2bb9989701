/* The kernels of a norm: sweeps over lines of elements, with a few coefficients for each channel.
 *
 *   d  = x - center
 *   z  = d * gain + offset + residual
 *
 *   moments    sums of d and of d^2
 *   forward    y = activation(z)
 *   backward   dz = dy * activation'(z), which is dresidual
 *              sums of dz and of dz * d
 *              dx = dz * gain, for statistics that do not depend on x
 *   tilted     dx = dz * gain + d * tilt + level */
#pragma once

#include "platform/common.h"

enum { NORM_OPERANDS = PYCONV_NORM_DRESIDUAL + 1 };

/* Arrays by channel lie a little more than their length apart, to fall in different cache sets. */
enum { NORM_WIDTH = 2048, NORM_PITCH = NORM_WIDTH + 144 };
enum { CENTER, GAIN, OFFSET, TILT, LEVEL, COEFFICIENTS };

/* Columns are adjacent. Channels are the rows or the columns, and at most NORM_WIDTH. */
typedef struct norm_lines {
  /* By pyconv_norm_slot; NULL for what is left out. Gradients take y, if it is there, for z. */
  char *at[NORM_OPERANDS];
  int64_t pitch[NORM_OPERANDS]; /* from row to row, in bytes */
  pyconv_dtype type;
  int64_t rows, cols;
  bool channel_rows;
  pyconv_activation activation;
  double negative_slope;
  /* Arrays of the sum type, read in whole vectors. Beside bfloat16, a NaN has no low bits. */
  const void *coefficients;
  int coefficient_count;
  double *sums; /* two arrays, added to in whole vectors; optional in `backward` */
} norm_lines;

typedef void norm_kernel(const norm_lines *);

typedef struct norm_kernels {
  int columns; /* rows are fastest at a multiple of this */
  norm_kernel *moments, *forward, *backward, *tilted;
} norm_kernels;

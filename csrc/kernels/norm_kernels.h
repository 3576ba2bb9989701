/* The kernels of a norm: sweeps over lines of elements, with a few coefficients for each channel.
 *
 *   d  = x - center
 *   z  = d * gain + offset + residual
 *
 *   moments    sums of d and of d^2
 *   forward    y = activation(z)
 *   backward   dz = dy * activation'(z), which is dresidual
 *              sums of dz and of dz * d
 *              dx = dz * gain + d * tilt + level */
#pragma once

#include "platform/common.h"

enum { NORM_OPERANDS = PYCONV_NORM_DRESIDUAL + 1, NORM_WIDTH = 512 };
enum { CENTER, GAIN, OFFSET, TILT, LEVEL, COEFFICIENTS };

/* Columns are adjacent. Channels are the rows or the columns, and at most NORM_WIDTH. */
typedef struct norm_lines {
  /* By pyconv_norm_slot; NULL for what is left out. `backward` takes y, if it is there, for z. */
  char *at[NORM_OPERANDS];
  int64_t pitch[NORM_OPERANDS]; /* from row to row, in bytes */
  pyconv_dtype type;
  int64_t rows, cols;
  bool channel_rows;
  bool tilted; /* otherwise dx = dz * gain */
  pyconv_activation activation;
  double negative_slope;
  const void *coefficients; /* [COEFFICIENTS][NORM_WIDTH] of the sum type; read in whole vectors */
  double *sums;             /* [2][NORM_WIDTH], added to in whole vectors; optional in `backward` */
} norm_lines;

typedef void norm_kernel(const norm_lines *);

typedef struct norm_kernels {
  int lanes;
  norm_kernel *moments, *forward, *backward;
} norm_kernels;

/* How a norm is cut into cells and splits, and what each cell keeps in scratch. */
#pragma once

#include "kernels/norm_kernels.h"
#include "norm.h"

typedef struct range {
  int64_t first, count;
} range;

typedef struct norm_plan {
  const norm_job *job;
  const norm_kernels *kernels;
  pyconv_dtype real, type; /* of sums; and of the kernels' operands */

  /* The operands of one sample. Their first four axes are its pixels, in x's order in memory, and
   * joined where they all allow it: AXIS_W is as long a line as there is. */
  view operands[NORM_OPERANDS];
  int64_t sample_stride[NORM_OPERANDS], extent[4];
  bool planar; /* x's pixels lie closer together than its channels */

  int64_t samples, pixels, group; /* the last counts a group's channels */
  int64_t span, cells, splits;    /* a cell's channels; a sample's cells; a cell's splits */
  int64_t part, parts;            /* between sweeps, threads share a cell by so many channels */
  int64_t cell_bytes, wave;       /* scratch holds the cells of a wave of so many samples */
} norm_plan;

/* Each array has an entry for each of the plan's `span` channels. */
typedef struct cell {
  int64_t sample;
  range channels;
  double *coefficients; /* [COEFFICIENTS] arrays */
  double *remainders;   /* the mean less the center */
  double *sums;         /* [splits][2] arrays */
} cell;

enum { CELL_ARRAYS = COEFFICIENTS + 1, WAVE_BYTES = 4 * MIB };

void norm_plan_of(const norm_job *job, norm_plan *p);

/* The most that the cells of a wave take. */
int64_t norm_wave_bytes(int64_t channels);

/* The cell of this index in the wave that starts at `first_sample`. */
cell norm_cell(const norm_plan *p, char *wave, int64_t first_sample, int64_t index);

static inline cell narrowed_cell(const cell *c, int64_t first, int64_t most) {
  const range channels = {c->channels.first + first, clamp64(c->channels.count - first, 0, most)};
  return (cell){c->sample, channels, c->coefficients + first, c->remainders + first,
                c->sums + first};
}

static inline range split_pixels(const norm_plan *p, int64_t split) {
  const int64_t first = split * p->pixels / p->splits;
  return (range){first, (split + 1) * p->pixels / p->splits - first};
}

static inline double *coefficients_of(const norm_plan *p, const cell *c, int which) {
  return c->coefficients + which * p->span;
}

static inline double *sums_of(const norm_plan *p, const cell *c, int64_t split, int which) {
  return c->sums + (2 * split + which) * p->span;
}

#include "plan.h"

enum {
  RUN = 2048, /* planar: adjacent elements that repay a call and start the prefetchers */
  SPLIT_ELEMENTS = 16384,
  SPLIT_PIXELS = 64,
  MAX_SPLITS = 64,
  PART_CHANNELS = 128 /* a microsecond or two of work between sweeps */
};

/* Whether `axis` goes on where `line` ends, in every operand. */
static bool continues(const norm_plan *p, int axis, int line) {
  for (const view *v = p->operands; v < p->operands + NORM_OPERANDS; v++) {
    if (v->data && v->stride[axis] != v->stride[line] * p->extent[line]) return false;
  }
  return true;
}

/* Axes of one element, and broadcast ones, have stride 0 and go outside. */
static uint64_t distance_along(const view *v, int axis) {
  return (uint64_t)abs64(v->stride[axis]) - 1;
}

static void arrange_pixels(norm_plan *p) {
  const norm_job *j = p->job;
  int64_t left[4] = {j->p.groups ? 1 : j->p.n, j->size[AXIS_D], j->size[AXIS_H], j->size[AXIS_W]};
  for (int axis = 0; axis < 4; axis++) p->extent[axis] = 1;
  for (int to = AXIS_W;;) {
    int from = -1;
    for (int axis = AXIS_W; axis >= AXIS_N; axis--) {
      if (left[axis] == 1) continue;
      if (from < 0 || distance_along(j->views, axis) < distance_along(j->views, from)) from = axis;
    }
    if (from < 0) return;
    for (int k = 0; k < NORM_OPERANDS; k++) p->operands[k].stride[to] = j->views[k].stride[from];
    if (to < AXIS_W && continues(p, to, to + 1)) p->extent[to + 1] *= left[from];
    else p->extent[to--] = left[from];
    left[from] = 1;
  }
}

static int64_t cell_span(const norm_plan *p) {
  const int64_t c = p->job->p.c, block = p->operands[PYCONV_NORM_X].blocks[1].size;
  if (p->planar) return even_piece(c, RUN / max64(p->extent[AXIS_W], 1), p->group);
  /* The prefetchers serve whole pixels far better than parts of them. */
  return block ? min64(c, p->group / gcd64(p->group, block) * block) : c;
}

static int64_t cell_bytes(int64_t span, int64_t splits) {
  return round_up(span * (CELL_ARRAYS + 2 * splits) * (int64_t)sizeof(double), CACHE_LINE);
}

/* A power of two, which most thread counts share evenly. Each split costs some work for each
 * channel, so their length grows with their number. */
static int64_t cell_splits(const norm_plan *p) {
  const int64_t most = min64(p->pixels * p->span / SPLIT_ELEMENTS, MAX_SPLITS);
  const int64_t steps = p->pixels / (p->planar ? RUN : SPLIT_PIXELS);
  int64_t splits = 1;
  while (2 * splits <= min64(most, steps / splits) &&
         p->cells * cell_bytes(p->span, 2 * splits) <= WAVE_BYTES)
    splits *= 2;
  return splits;
}

void norm_plan_of(const norm_job *j, norm_plan *p) {
  p->job = j, p->real = sum_type(j->p.dtype), p->type = j->p.dtype;
  p->kernels = j->isa->norms[p->real];
  for (int k = 0; k < NORM_OPERANDS; k++) {
    p->operands[k] = j->views[k], p->sample_stride[k] = j->views[k].stride[AXIS_N];
    if (j->views[k].data && j->views[k].type == p->real) p->type = p->real;
  }
  arrange_pixels(p);
  const view *x = &p->operands[PYCONV_NORM_X];
  p->planar = !is_blocked(x) && p->extent[AXIS_W] > 1 &&
              distance_along(x, AXIS_W) < distance_along(x, AXIS_C);
  p->samples = j->p.groups ? j->p.n : 1, p->group = j->p.groups ? j->p.c / j->p.groups : 1;
  p->pixels = p->extent[0] * p->extent[1] * p->extent[2] * p->extent[3];
  p->span = cell_span(p), p->cells = ceil_div(j->p.c, p->span), p->splits = cell_splits(p);
  p->part = even_piece(p->span, PART_CHANNELS, p->group), p->parts = ceil_div(p->span, p->part);
  p->cell_bytes = cell_bytes(p->span, p->splits);
  p->wave = clamp64(WAVE_BYTES / (p->cells * p->cell_bytes), 1, p->samples);
}

/* The last cell may be nearly all spare. */
int64_t norm_wave_bytes(int64_t channels) {
  return max64(WAVE_BYTES, 2 * channels * cell_bytes(1, 1));
}

cell norm_cell(const norm_plan *p, char *wave, int64_t first_sample, int64_t index) {
  const int64_t first = index % p->cells * p->span;
  double *arrays = (double *)(wave + index * p->cell_bytes);
  return (cell){.sample = first_sample + index / p->cells,
                .channels = {first, min64(p->span, p->job->p.c - first)},
                .coefficients = arrays,
                .remainders = arrays + COEFFICIENTS * p->span,
                .sums = arrays + CELL_ARRAYS * p->span};
}

#include "sweep.h"

#include <math.h>

#include "tensor/copy.h"

enum { POLLED_ELEMENTS = 1 << 18, SHORT_ROW = 192, LONG_ROW = 768 };

/* The channels of a cell that one kernel call takes. */
typedef struct slice {
  range channels;
  view operands[NORM_OPERANDS]; /* from the sample's first pixel and the slice's first channel */
  bool copied[NORM_OPERANDS];
  int64_t fold; /* pixels that make one row, so that few channels still fill whole vectors */
  int64_t most; /* pixels in a call */
} slice;

/* Channels that lie within one block need not know of it. */
static view narrowed(view v, range channels) {
  const blocking b = v.blocks[1];
  if (!b.size || b.inner > 1 || channels.first % b.size + channels.count > b.size) {
    advance(&v, AXIS_C, channels.first);
    return v;
  }
  v.data += channels.first / b.size * v.stride[AXIS_C] + channels.first % b.size * b.middle_stride;
  v.stride[AXIS_C] = b.middle_stride, v.blocks[1] = (blocking){0};
  return v;
}

static void open_slice(const norm_plan *p, const sweep *s, const cell *c, int64_t first, slice *t) {
  const int64_t block = p->operands[PYCONV_NORM_X].blocks[1].size;
  int64_t width = min64(c->channels.first + c->channels.count - first, NORM_WIDTH);
  if (block) width = min64(width, block - first % block);
  t->channels = (range){first, width};
  const int64_t least = p->kernels->columns / gcd64(width, p->kernels->columns);
  t->fold = p->planar || least * width > LONG_ROW ? 1 : round_up(ceil_div(SHORT_ROW, width), least);
  int64_t elements = POLLED_ELEMENTS;
  for (int k = 0; k < NORM_OPERANDS; k++) {
    view *v = &t->operands[k];
    v->data = NULL, t->copied[k] = false;
    if (!s->operands[k]) continue;
    *v = narrowed(*s->operands[k], t->channels);
    v->data += c->sample * p->sample_stride[s->operands[k] - p->operands];
    t->copied[k] = v->type != p->type || !runs_along(v, p->planar ? AXIS_W : AXIS_C);
    if (t->copied[k]) elements = COPIED_ELEMENTS;
    else if (v->stride[AXIS_W] != width * size_of(p->type)) t->fold = 1;
  }
  t->most = elements / (width * t->fold) * t->fold;
}

static void load_coefficients(norm_worker *w, const sweep *s, const slice *t, int64_t first) {
  const int64_t width = t->channels.count, filled = t->fold * width;
  const int64_t spare = round_up(filled, w->plan->kernels->columns) - filled;
  const int64_t size = size_of(w->plan->real);
  for (int which = 0; which < s->coefficient_count; which++) {
    const double *from = s->coefficients + which * w->plan->span + first;
    char *to = (char *)w->buffers->coefficients + which * NORM_PITCH * size;
    if (size == sizeof(double)) memcpy(to, from, (size_t)(width * size));
    else
      for (int64_t i = 0; i < width; i++) ((float *)to)[i] = (float)from[i];
    for (int64_t i = 0; w->plan->type == PYCONV_BFLOAT16 && i < width; i++) {
      float *value = (float *)to + i;
      *value = isnan(*value) ? NAN : *value;
    }
    for (int64_t i = width; i < filled; i += width)
      memcpy(to + i * size, to, (size_t)(width * size));
    memset(to + filled * size, 0, (size_t)(spare * size));
  }
}

static bool is_written(const norm_plan *p, int slot) {
  return p->job->backward ? slot > PYCONV_NORM_DY : slot == PYCONV_NORM_Y;
}

static void call_kernel(const sweep *s, const slice *t, norm_lines *l, int64_t pixels) {
  const int64_t width = t->channels.count, rest = pixels % t->fold;
  l->rows = l->channel_rows ? width : pixels / t->fold;
  l->cols = l->channel_rows ? pixels : width * t->fold;
  s->kernel(l);
  if (!rest) return;
  for (int k = 0; k < NORM_OPERANDS; k++) {
    if (l->at[k]) l->at[k] += l->rows * l->pitch[k];
  }
  l->rows = 1, l->cols = rest * width;
  s->kernel(l);
}

/* The pixels lie in one line. */
static void sweep_line(norm_worker *w, const sweep *s, const slice *t, norm_lines *l,
                       const int64_t start[4], int64_t pixels) {
  const norm_plan *p = w->plan;
  const int64_t size = size_of(p->type), count[AXES] = {1, 1, 1, pixels, t->channels.count};
  view own[NORM_OPERANDS], buffers[NORM_OPERANDS];
  for (int k = 0; k < NORM_OPERANDS; k++) {
    const view *v = &t->operands[k];
    if (!v->data) continue;
    l->at[k] = v->data;
    for (int axis = 0; axis < 4; axis++) l->at[k] += start[axis] * v->stride[axis];
    if (t->copied[k]) {
      own[k] = *v, own[k].data = l->at[k], l->at[k] = (char *)w->buffers->copied[k];
      buffers[k] = p->planar ? pixel_view(l->at[k], p->type, count, size, pixels * size)
                             : pixel_view(l->at[k], p->type, count, count[AXIS_C] * size, size);
      v = &buffers[k];
      if (!is_written(p, k)) copy_region(p->job->isa, v, &own[k], count);
    }
    l->pitch[k] = p->planar ? v->stride[AXIS_C] : v->stride[AXIS_W] * t->fold;
  }
  call_kernel(s, t, l, pixels);
  for (int k = 0; k < NORM_OPERANDS; k++) {
    if (t->copied[k] && is_written(p, k)) copy_region(p->job->isa, &own[k], &buffers[k], count);
  }
}

static void sweep_slice(norm_worker *w, const sweep *s, const slice *t, range pixels) {
  const norm_plan *p = w->plan;
  norm_lines l = {.type = p->type,
                  .channel_rows = p->planar,
                  .activation = s->activation,
                  .negative_slope = p->job->p.negative_slope,
                  .coefficients = w->buffers->coefficients,
                  .coefficient_count = s->coefficient_count,
                  .sums = s->sums ? w->buffers->sums : NULL};
  while (pixels.count && !w->should_stop(w)) {
    int64_t start[4] = {0};
    for (int64_t axis = AXIS_W, index = pixels.first; index; index /= p->extent[axis--])
      start[axis] = index % p->extent[axis];
    const int64_t count = min64(min64(pixels.count, t->most), p->extent[AXIS_W] - start[AXIS_W]);
    sweep_line(w, s, t, &l, start, count);
    pixels.first += count, pixels.count -= count;
  }
}

void norm_sweep(norm_worker *w, const sweep *s, const cell *c, range pixels) {
  slice t;
  for (int64_t first = 0; first < c->channels.count; first += t.channels.count) {
    open_slice(w->plan, s, c, c->channels.first + first, &t);
    const int64_t width = t.channels.count, filled = t.fold * width;
    const int64_t touched = round_up(filled, w->plan->kernels->columns);
    load_coefficients(w, s, &t, first);
    for (int k = 0; s->sums && k < 2; k++)
      memset(w->buffers->sums + k * NORM_PITCH, 0, (size_t)touched * sizeof(double));
    sweep_slice(w, s, &t, pixels);
    for (int k = 0; s->sums && k < 2; k++) {
      double *folded = w->buffers->sums + k * NORM_PITCH;
      for (int64_t i = filled - 1; i >= width; i--) folded[i - width] += folded[i];
      memcpy(s->sums + k * w->plan->span + first, folded, (size_t)width * sizeof(double));
    }
  }
}

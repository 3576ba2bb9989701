#include "sink.h"

#include "copy.h"
#include "cost.h"
#include "cpu.h"
#include "epilogue.h"

/* The second GEMM makes about this many columns at a time. */
enum { MATRIX_COLUMNS = 128 };

static int64_t channels_of(const job *j) { return j->groups * j->outputs; }
static int64_t stage_pitch(const job *j) {
  return odd_lines(channels_of(j) * size_of(j->sum_type));
}
static int64_t panel_of(const job *j, const sink_plan *s) { return s->vectors * j->vectors->lanes; }

static int64_t slice_of(const job *j, const sink_plan *s) {
  return even_piece(j->matrix_columns, MATRIX_COLUMNS, panel_of(j, s));
}

int64_t sink_pixel_limit(const job *j) {
  if (!j->matrix_columns) return NO_LIMIT;
  const int64_t pitch =
      max64(stage_pitch(j), min64(j->matrix_columns, MATRIX_COLUMNS) * size_of(j->sum_type));
  return max64(this_cpu()->l2_bytes / 3 / pitch, 1);
}

static int best_vectors(const job *j, int64_t pixels) {
  int vectors;
  rank_tile_widths(j, j->vectors->gemm, pixels, j->matrix_columns, &vectors, 1);
  return vectors;
}

double sink_cycles(const job *j, int64_t pixels) {
  if (!j->matrix_columns) return 0;
  return gemm_cycles(j, j->vectors->gemm, best_vectors(j, pixels),
                     (call_size){pixels, j->matrix_columns, 1, channels_of(j), false});
}

void sink_reserve(plan *p, sink_plan *s, int64_t pixels, int64_t columns) {
  const job *j = &p->job;
  const int64_t size = size_of(j->sum_type);
  s->bias_at = reserve(&p->thread_bytes, columns * size);
  if (j->matrix_columns) {
    s->vectors = best_vectors(j, pixels);
    s->stage_at = reserve(&p->thread_bytes, pixels * stage_pitch(j));
    s->product_at = reserve(&p->thread_bytes, pixels * slice_of(j, s) * size);
    s->matrix_at = reserve(&p->shared_bytes,
                           round_up(j->matrix_columns, panel_of(j, s)) * channels_of(j) * size);
    columns = max64(columns, slice_of(j, s));
  }
  s->staging_at = reserve(&p->thread_bytes, pixels * columns * size);
}

/* ---- The epilogue ------------------------------------------------------- */

sink sink_open(worker *w, const sink_plan *plan, const region *block) {
  const job *j = &w->plan->job;
  const operands *o = w->operands;
  sink s = {.worker = w, .plan = plan, .target = o->target};
  s.writable =
      o->target.type == j->sum_type && !o->accumulate && o->residual.data != o->target.data;
  if (j->matrix_columns) {
    s.block = *block, s.writable = true;
    s.target = pixel_view(w->scratch + plan->stage_at, j->sum_type, block->count, stage_pitch(j),
                          size_of(j->sum_type));
  }
  return s;
}

view sink_view(const sink *s, const region *r) {
  region within = *r;
  for (int axis = 0; axis < 4; axis++) within.start[axis] -= s->block.start[axis];
  return view_of(s->target, &within);
}

void sink_prefetch(const sink *s, const region *r, bool with_target) {
  worker *w = s->worker;
  if (w->operands->residual.data)
    prefetch_view(w, view_of(w->operands->residual, r), r->count, WHOLE);
  if (with_target && !w->plan->job.matrix_columns)
    prefetch_view(w, sink_view(s, r), r->count, WHOLE);
}

/* Copies the channels' biases to scratch, in the sum type. Without a bias, the data is NULL. */
static view gather_bias(const sink *s, columns channels) {
  const job *j = &s->worker->plan->job;
  view given = s->worker->operands->bias;
  if (!given.data) return given;
  advance(&given, AXIS_C, channels.first);
  const view bias = {s->worker->scratch + s->plan->bias_at, j->sum_type,
                     .stride[AXIS_C] = size_of(j->sum_type)};
  copy_region(j->isa, &bias, &given, (int64_t[]){1, 1, 1, 1, channels.count});
  return bias;
}

static bool lies_like_target(const sink *s, const view *v) {
  return v->type == s->target.type && !is_blocked(v) &&
         !memcmp(v->stride, s->target.stride, sizeof v->stride);
}

bool sink_fusion(const sink *s, columns channels, bool in_place, fusion *f) {
  const job *j = &s->worker->plan->job;
  const operands *o = s->worker->operands;
  const bool clamps = j->activation == PYCONV_RELU || j->activation == PYCONV_RELU6;
  if (!sink_has_epilogue(s) || (j->activation && !clamps) || o->accumulate) return false;
  if (o->residual.data && (!in_place || j->matrix_columns || !lies_like_target(s, &o->residual)))
    return false;
  *f = (fusion){.bias = gather_bias(s, channels).data, .activation = j->activation};
  if (o->residual.data)
    f->addend = (int64_t)((uintptr_t)o->residual.data - (uintptr_t)s->target.data);
  return true;
}

void sink_copy(const sink *s, const region *r, const view *tile) {
  const view to = sink_view(s, r);
  if (to.data != tile->data) copy_region(s->worker->plan->job.isa, &to, tile, r->count);
}

void sink_store(const sink *s, const region *r, const view *tile) {
  const job *j = &s->worker->plan->job;
  const operands *o = s->worker->operands;
  const view to = sink_view(s, r), bias = gather_bias(s, channels_in(r));
  epilogue e = {.bias = bias.data ? &bias : NULL,
                .activation = j->activation,
                .staging = s->worker->scratch + s->plan->staging_at};
  view residual;
  if (o->residual.data) residual = view_of(o->residual, r), e.addend = &residual;
  if (o->accumulate && !j->matrix_columns) {
    if (e.addend) store_tile(j, tile, tile, r->count, &e), e.bias = NULL;
    e.addend = &to;
  }
  store_tile(j, &to, tile, r->count, &e);
}

/* ---- The second GEMM ---------------------------------------------------- */

int64_t sink_matrix_panels(const job *j, const sink_plan *s) {
  return j->matrix_columns ? ceil_div(j->matrix_columns, panel_of(j, s)) : 0;
}

void sink_pack_matrix(worker *w, const sink_plan *s, int64_t panel) {
  const job *j = &w->plan->job;
  const int64_t size = size_of(j->sum_type), width = panel_of(j, s),
                bytes = channels_of(j) * width * size;
  const int64_t columns = min64(width, j->matrix_columns - panel * width);
  const view to = {w->operands->shared + s->matrix_at + panel * bytes, j->sum_type,
                   .stride = {width * size, [AXIS_C] = size}};
  view from = w->operands->matrix;
  advance(&from, AXIS_C, panel * width);
  if (columns < width) memset(to.data, 0, (size_t)bytes);
  copy_region(j->isa, &to, &from, (int64_t[]){channels_of(j), 1, 1, 1, columns});
}

static void multiply_stage(const sink *s, columns outputs, const view *tile) {
  const job *j = &s->worker->plan->job;
  const int64_t size = size_of(j->sum_type), width = panel_of(j, s->plan), depth = channels_of(j);
  const char *matrix =
      s->worker->operands->shared + s->plan->matrix_at + outputs.first * depth * size;
  for (int64_t done = 0; done < depth; done += MAX_TERMS) {
    j->vectors->gemm->multiply(&(product){.a = s->target.data + done * size,
                                          .b = matrix + done * width * size,
                                          .c = tile->data,
                                          .batch = &(offset_pair){0, 0},
                                          .count = 1,
                                          .m = volume_of(s->block.count),
                                          .n = outputs.count,
                                          .depth = min64(depth - done, MAX_TERMS),
                                          .a_row = stage_pitch(j),
                                          .a_step = size,
                                          .b_step = width * size,
                                          .b_panel = depth * width * size,
                                          .c_row = tile->stride[AXIS_W],
                                          .vectors = s->plan->vectors,
                                          .add = done > 0,
                                          .ahead = &s->worker->ahead});
  }
}

void sink_close(const sink *s) {
  const job *j = &s->worker->plan->job;
  const operands *o = s->worker->operands;
  char *scratch = s->worker->scratch;
  const int64_t size = size_of(j->sum_type);
  region r = s->block;
  for (r.start[AXIS_C] = 0; r.start[AXIS_C] < j->matrix_columns;
       r.start[AXIS_C] += r.count[AXIS_C]) {
    r.count[AXIS_C] = min64(slice_of(j, s->plan), j->matrix_columns - r.start[AXIS_C]);
    const view to = view_of(o->target, &r);
    const bool in_place = to.type == j->sum_type && !o->accumulate && runs_along(&to, AXIS_C) &&
                          evenly_strided(&to, r.count, AXIS_N);
    const view tile = in_place ? to
                               : pixel_view(scratch + s->plan->product_at, j->sum_type, r.count,
                                            r.count[AXIS_C] * size, size);
    multiply_stage(s, channels_in(&r), &tile);
    store_tile(j, &to, &tile, r.count,
               &(epilogue){.addend = o->accumulate ? &to : NULL,
                           .staging = scratch + s->plan->staging_at});
  }
}

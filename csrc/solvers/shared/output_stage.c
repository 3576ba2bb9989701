#include "output_stage.h"

#include "epilogue.h"
#include "platform/cpu.h"
#include "solvers/cost.h"
#include "tensor/copy.h"

/* The second GEMM makes about this many columns at a time. */
enum { MATRIX_COLUMNS = 128 };

static int64_t channels_of(const job *j) { return j->groups * j->outputs; }
static int64_t intermediate_pitch(const job *j) {
  return odd_lines(channels_of(j) * size_of(j->sum_type));
}
static int64_t panel_of(const job *j, const output_plan *s) {
  return s->vectors * j->vectors->lanes;
}

static int64_t slice_of(const job *j, const output_plan *s) {
  return even_piece(j->matrix_columns, MATRIX_COLUMNS, panel_of(j, s));
}

int64_t output_pixel_limit(const job *j) {
  if (!j->matrix_columns) return NO_LIMIT;
  const int64_t pitch =
      max64(intermediate_pitch(j), min64(j->matrix_columns, MATRIX_COLUMNS) * size_of(j->sum_type));
  return max64(this_cpu()->l2_bytes / 3 / pitch, 1);
}

static int best_vectors(const job *j, int64_t pixels) {
  int vectors;
  rank_tile_widths(j, j->vectors->gemm, pixels, j->matrix_columns, &vectors, 1);
  return vectors;
}

double output_cycles(const job *j, int64_t pixels) {
  if (!j->matrix_columns) return 0;
  return gemm_cycles(j, j->vectors->gemm, best_vectors(j, pixels),
                     (call_size){pixels, j->matrix_columns, 1, channels_of(j), false});
}

void output_reserve(plan *p, output_plan *s, int64_t pixels, int64_t columns) {
  const job *j = &p->job;
  const int64_t size = size_of(j->sum_type);
  s->bias_at = reserve(&p->thread_bytes, columns * size);
  if (j->matrix_columns) {
    s->vectors = best_vectors(j, pixels);
    s->intermediate_at = reserve(&p->thread_bytes, pixels * intermediate_pitch(j));
    s->product_at = reserve(&p->thread_bytes, pixels * slice_of(j, s) * size);
    s->matrix_at = reserve(&p->shared_bytes,
                           round_up(j->matrix_columns, panel_of(j, s)) * channels_of(j) * size);
    columns = max64(columns, slice_of(j, s));
  }
  s->spare_at = reserve(&p->thread_bytes, pixels * columns * size);
}

/* ---- The epilogue ------------------------------------------------------- */

output_stage output_open(worker *w, const output_plan *plan, const region *block) {
  const job *j = &w->plan->job;
  const operands *o = w->operands;
  output_stage s = {.worker = w, .plan = plan, .target = o->target};
  s.writable =
      o->target.type == j->sum_type && !o->accumulate && o->residual.data != o->target.data;
  if (j->matrix_columns) {
    s.block = *block, s.writable = true;
    s.target = pixel_view(w->scratch + plan->intermediate_at, j->sum_type, block->count,
                          intermediate_pitch(j), size_of(j->sum_type));
  }
  return s;
}

view output_view(const output_stage *s, const region *r) {
  region within = *r;
  for (int axis = 0; axis < 4; axis++) within.start[axis] -= s->block.start[axis];
  return view_of(s->target, &within);
}

void output_prefetch(const output_stage *s, const region *r, bool with_target) {
  worker *w = s->worker;
  if (w->operands->residual.data)
    prefetch_view(w, view_of(w->operands->residual, r), r->count, WHOLE);
  if (with_target && !w->plan->job.matrix_columns)
    prefetch_view(w, output_view(s, r), r->count, WHOLE);
}

/* Copies the channels' biases to scratch, in the sum type. Without a bias, the data is NULL. */
static view gather_bias(const output_stage *s, columns channels) {
  const job *j = &s->worker->plan->job;
  view given = s->worker->operands->bias;
  if (!given.data) return given;
  advance(&given, AXIS_C, channels.first);
  const view bias = {s->worker->scratch + s->plan->bias_at, j->sum_type,
                     .stride[AXIS_C] = size_of(j->sum_type)};
  copy_region(j->isa, &bias, &given, (int64_t[]){1, 1, 1, 1, channels.count});
  return bias;
}

static bool lies_like_target(const output_stage *s, const view *v) {
  return v->type == s->target.type && !is_blocked(v) &&
         !memcmp(v->stride, s->target.stride, sizeof v->stride);
}

bool output_fusion(const output_stage *s, columns channels, bool in_place, register_epilogue *f) {
  const job *j = &s->worker->plan->job;
  const operands *o = s->worker->operands;
  const bool clamps = j->activation == PYCONV_RELU || j->activation == PYCONV_RELU6;
  if (!output_has_epilogue(s) || (j->activation && !clamps) || o->accumulate) return false;
  if (o->residual.data && (!in_place || j->matrix_columns || !lies_like_target(s, &o->residual)))
    return false;
  *f = (register_epilogue){.bias = gather_bias(s, channels).data, .activation = j->activation};
  if (o->residual.data)
    f->addend = (int64_t)((uintptr_t)o->residual.data - (uintptr_t)s->target.data);
  return true;
}

void output_copy(const output_stage *s, const region *r, const view *sums) {
  const view to = output_view(s, r);
  if (to.data != sums->data) copy_region(s->worker->plan->job.isa, &to, sums, r->count);
}

void output_store(const output_stage *s, const region *r, const view *sums) {
  const job *j = &s->worker->plan->job;
  const operands *o = s->worker->operands;
  const view to = output_view(s, r), bias = gather_bias(s, channels_in(r));
  epilogue e = {.bias = bias.data ? &bias : NULL,
                .activation = j->activation,
                .spare = s->worker->scratch + s->plan->spare_at};
  view residual;
  if (o->residual.data) residual = view_of(o->residual, r), e.addend = &residual;
  if (o->accumulate && !j->matrix_columns) {
    if (e.addend) apply_epilogue(j, sums, sums, r->count, &e), e.bias = NULL;
    e.addend = &to;
  }
  apply_epilogue(j, &to, sums, r->count, &e);
}

/* ---- The second GEMM ---------------------------------------------------- */

int64_t output_matrix_panels(const job *j, const output_plan *s) {
  return j->matrix_columns ? ceil_div(j->matrix_columns, panel_of(j, s)) : 0;
}

void output_pack_matrix(worker *w, const output_plan *s, int64_t panel) {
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

static void multiply_intermediate(const output_stage *s, columns outputs, const view *sums) {
  const job *j = &s->worker->plan->job;
  const int64_t size = size_of(j->sum_type), width = panel_of(j, s->plan), depth = channels_of(j);
  const char *matrix =
      s->worker->operands->shared + s->plan->matrix_at + outputs.first * depth * size;
  for (int64_t done = 0; done < depth; done += MAX_TERMS) {
    j->vectors->gemm->multiply(&(product){.a = s->target.data + done * size,
                                          .b = matrix + done * width * size,
                                          .c = sums->data,
                                          .batch = &(offset_pair){0, 0},
                                          .count = 1,
                                          .m = volume_of(s->block.count),
                                          .n = outputs.count,
                                          .depth = min64(depth - done, MAX_TERMS),
                                          .a_row = intermediate_pitch(j),
                                          .a_step = size,
                                          .b_step = width * size,
                                          .b_panel = depth * width * size,
                                          .c_row = sums->stride[AXIS_W],
                                          .vectors = s->plan->vectors,
                                          .add = done > 0,
                                          .ahead = &s->worker->ahead});
  }
}

void output_close(const output_stage *s) {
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
    const view sums = in_place ? to
                               : pixel_view(scratch + s->plan->product_at, j->sum_type, r.count,
                                            r.count[AXIS_C] * size, size);
    multiply_intermediate(s, channels_in(&r), &sums);
    apply_epilogue(
        j, &to, &sums, r.count,
        &(epilogue){.addend = o->accumulate ? &to : NULL, .spare = scratch + s->plan->spare_at});
  }
}

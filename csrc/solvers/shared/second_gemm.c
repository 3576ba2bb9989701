#include "second_gemm.h"

#include "epilogue.h"
#include "platform/cpu.h"
#include "solvers/cost.h"
#include "tensor/copy.h"

/* It makes about this many columns at a time. */
enum { SLICE = 128 };

static int64_t channels_of(const job *j) { return j->groups * j->outputs; }
static int64_t pitch_of(const job *j) { return odd_lines(channels_of(j) * size_of(j->sum_type)); }
static int64_t panel_of(const plan *p) { return p->output.vectors * p->job.vectors->lanes; }
static int64_t slice_of(const plan *p) {
  return even_piece(p->job.matrix_columns, SLICE, panel_of(p));
}

/* ---- Planning ----------------------------------------------------------- */

static int64_t most_pixels(const job *j) {
  const int64_t pitch = max64(pitch_of(j), min64(j->matrix_columns, SLICE) * size_of(j->sum_type));
  return max64(this_cpu()->l2_bytes / 3 / pitch, 1);
}

static int best_vectors(const job *j, int64_t pixels) {
  int vectors;
  rank_tile_widths(j, j->vectors->gemm, pixels, j->matrix_columns, &vectors, 1);
  return vectors;
}

static double cycles(const job *j, int64_t pixels) {
  return gemm_cycles(j, j->vectors->gemm, best_vectors(j, pixels),
                     (call_size){pixels, j->matrix_columns, 1, channels_of(j), false});
}

static void reserve_scratch(plan *p, int64_t pixels, int64_t *spare_columns) {
  const job *j = &p->job;
  const int64_t size = size_of(j->sum_type);
  output_plan *out = &p->output;
  out->vectors = best_vectors(j, pixels), out->matrix_elements = channels_of(j) * j->matrix_columns;
  out->intermediate_at = reserve(&p->thread_bytes, pixels * pitch_of(j));
  out->product_at = reserve(&p->thread_bytes, pixels * slice_of(p) * size);
  out->matrix_at =
      reserve(&p->shared_bytes, round_up(j->matrix_columns, panel_of(p)) * channels_of(j) * size);
  *spare_columns = max64(*spare_columns, slice_of(p));
}

static void pack_panel(worker *w, int64_t panel) {
  const job *j = &w->plan->job;
  const int64_t size = size_of(j->sum_type), width = panel_of(w->plan),
                bytes = channels_of(j) * width * size;
  const int64_t columns = min64(width, j->matrix_columns - panel * width);
  const view to = {w->operands->shared + w->plan->output.matrix_at + panel * bytes, j->sum_type,
                   .stride = {width * size, [AXIS_C] = size}};
  view from = w->operands->matrix;
  advance(&from, AXIS_C, panel * width);
  if (columns < width) memset(to.data, 0, (size_t)bytes);
  copy_region(j->isa, &to, &from, (int64_t[]){channels_of(j), 1, 1, 1, columns});
}

static void add_stages(plan *p) {
  add_stage(p, pack_panel, ceil_div(p->job.matrix_columns, panel_of(p)), ALWAYS, 0);
}

/* ---- Running ------------------------------------------------------------ */

static void open_block(output_stage *s, const region *block) {
  const plan *p = s->worker->plan;
  s->block = *block, s->accumulates = false, s->overwritable = true;
  s->target = pixel_view(s->worker->scratch + p->output.intermediate_at, p->job.sum_type,
                         block->count, pitch_of(&p->job), size_of(p->job.sum_type));
}

static void multiply(const output_stage *s, columns outputs, const view *sums) {
  const plan *p = s->worker->plan;
  const job *j = &p->job;
  const int64_t size = size_of(j->sum_type), width = panel_of(p), depth = channels_of(j);
  const char *matrix =
      s->worker->operands->shared + p->output.matrix_at + outputs.first * depth * size;
  for (int64_t done = 0; done < depth; done += MAX_TERMS) {
    j->vectors->gemm->multiply(&(product){.a = s->target.data + done * size,
                                          .b = matrix + done * width * size,
                                          .c = sums->data,
                                          .batch = &(offset_pair){0, 0},
                                          .count = 1,
                                          .m = volume_of(s->block.count),
                                          .n = outputs.count,
                                          .depth = min64(depth - done, MAX_TERMS),
                                          .a_row = pitch_of(j),
                                          .a_step = size,
                                          .b_step = width * size,
                                          .b_panel = depth * width * size,
                                          .c_row = sums->stride[AXIS_W],
                                          .vectors = p->output.vectors,
                                          .add = done > 0,
                                          .ahead = &s->worker->ahead});
  }
}

static void close_block(const output_stage *s) {
  worker *w = s->worker;
  const job *j = &w->plan->job;
  const operands *o = w->operands;
  const int64_t size = size_of(j->sum_type), slice = slice_of(w->plan);
  region r = s->block;
  for (int64_t done = 0; done < j->matrix_columns && !w->should_stop(w); done += slice) {
    r.start[AXIS_C] = done, r.count[AXIS_C] = min64(slice, j->matrix_columns - done);
    const view to = view_of(o->target, &r);
    const bool in_place =
        has_lanes(j, &to) && !o->accumulate && evenly_strided(&to, r.count, AXIS_N);
    const view sums = in_place ? to
                               : pixel_view(w->scratch + w->plan->output.product_at, j->sum_type,
                                            r.count, r.count[AXIS_C] * size, size);
    multiply(s, channels_in(&r), &sums);
    apply_epilogue(j, &to, &sums, r.count,
                   &(epilogue){.addend = o->accumulate ? &to : NULL,
                               .spare = w->scratch + w->plan->output.spare_at});
  }
}

const output_kind second_gemm_output = {true,       most_pixels, cycles,     reserve_scratch,
                                        add_stages, open_block,  close_block};

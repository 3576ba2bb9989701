#include "pixel_blocks.h"

#include "tensor/copy.h"

enum { INPUT_LIMIT = 640 * KIB, SUMS_LIMIT = 384 * KIB };

void cut_filter(pixel_plan *p, bool spans_groups, int64_t inputs, int64_t columns) {
  const job *j = &p->nest.base.job;
  weight_settings *cut = &p->nest.cut;
  cut->columns = column_grid_of(j, spans_groups, columns, cut->column_unit);
  const int64_t tap_bytes = inputs * odd_lines(cut->columns.size * size_of(j->sum_type));
  cut->chunks = filter_grid(j, inputs, max64(SUMS_LIMIT / tap_bytes, 1));
}

void cut_pixels(pixel_plan *p, int64_t pixels, int64_t width, int64_t unit) {
  weight_settings *cut = &p->nest.cut;
  cut->blocks = pixel_grid(&p->nest.base.job, pixels, width, unit);
  cut->multiplies_per_weight = cut->block_pixels = volume_of(cut->blocks.size);
}

const char *pixel_prepare(pixel_plan *p, int splits_knob) {
  weight_settings *cut = &p->nest.cut;
  for (;;) {
    input_choose_modes(&p->nest.base.job, &p->layout, &cut->blocks, &cut->chunks);
    if (largest_input(p).bytes <= INPUT_LIMIT) return weight_prepare(&p->nest, splits_knob);
    if (volume_from(cut->chunks.size, AXIS_D) == 1) return "a block would not fit in scratch";
    cut->chunks = halve_taps(&cut->chunks);
  }
}

pixel_work pixel_work_of(const pixel_plan *p, const weight_work *work) {
  return (pixel_work){grid_box(&p->nest.cut.blocks, work->block), work->taps, work->outputs,
                      source_channels(&p->nest.base.job, work->outputs, &work->taps)};
}

pixel_work typical_work(const pixel_plan *p) {
  const weight_settings *cut = &p->nest.cut;
  return (pixel_work){typical_box(&cut->blocks),
                      typical_box(&cut->chunks),
                      {0, cut->columns.size},
                      {0, most_source_channels(p)}};
}

packed_input pack_source(worker *w, const pixel_work *work, bool whole_vectors) {
  const pixel_plan *p = pixel_plan_of(w);
  const job *j = &w->plan->job;
  packed_input s = input_of(w->scratch + p->input_at, j, &p->layout, &work->block, &work->taps,
                            work->inputs.count);
  s.whole_vectors = whole_vectors;
  pack_input(&s, j, w->operands, work->inputs);
  return s;
}

view gradient_lines(worker *w, const pixel_work *work, bool in_place) {
  const job *j = &w->plan->job;
  const region r = region_of(&work->block, work->outputs);
  const view dy = view_of(w->operands->target, &r);
  if (in_place) return dy;
  const int64_t size = size_of(j->sum_type);
  const view copied = pixel_view(w->scratch + pixel_plan_of(w)->gradient_at, j->sum_type, r.count,
                                 odd_lines(work->outputs.count * size), size);
  copy_region(j->isa, &copied, &dy, r.count);
  return copied;
}

void reserve_gradient_lines(pixel_plan *p) {
  plan *base = &p->nest.base;
  const int64_t line = odd_lines(p->nest.cut.columns.size * size_of(base->job.sum_type));
  p->gradient_at = reserve(&base->thread_bytes, p->nest.cut.block_pixels * line);
}

double gradient_copy_cycles(const pixel_plan *p, int64_t width, bool to_planar) {
  const job *j = &p->nest.base.job;
  return move_cycles(j, (move_size){p->nest.cut.block_pixels, width, 1, p->nest.cut.columns.size,
                                    j->traits & TARGET_PLANAR, to_planar, true, false});
}

void prefetch_pixels(worker *w, const weight_work *work) {
  const pixel_work next = pixel_work_of(pixel_plan_of(w), work);
  prefetch_block(w, &next.block, &next.taps, next.inputs, WHOLE);
  prefetch_region(w, TARGET, region_of(&next.block, next.outputs), WHOLE);
}

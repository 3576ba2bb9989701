#include "gradient_panels.h"

#include "tensor/copy.h"

gradient_layout gradient_layout_of(const weight_plan *p, const int64_t count[4]) {
  const gemm_kernels *gemm = p->base.gemm;
  gradient_layout g = {.length = volume_from(count, p->layout.run_axis), .panel = p->column_unit};
  g.runs = volume_of(count) / g.length, g.depth = padded_depth(gemm, g.length);
  g.row = g.panel * size_of(gemm->type), g.panel_bytes = odd_lines(g.runs * g.depth * g.row);
  int64_t stride = g.depth * g.row;
  for (int axis = p->layout.run_axis - 1; axis >= AXIS_N; stride *= count[axis--])
    g.run_stride[axis] = stride;
  return g;
}

/* Pairs run on across image rows, so the pixels of a run must first be one line. */
static void pair_gradient(worker *w, const gradient_layout *g, view dy, const int64_t count[AXES],
                          view to) {
  const weight_plan *p = (const weight_plan *)w->plan;
  const job *j = &p->base.job;
  const int64_t size = size_of(dy.type);
  if (!evenly_strided(&dy, count, AXIS_N)) {
    const view line =
        j->traits & TARGET_PLANAR
            ? pixel_view(w->scratch + p->gathered_at, dy.type, count, size, volume_of(count) * size)
            : pixel_view(w->scratch + p->gathered_at, dy.type, count, count[AXIS_C] * size, size);
    copy_region(j->isa, &line, &dy, count);
    dy = line;
  }
  dy.stride[0] = dy.stride[AXIS_W], dy.stride[1] = g->length * dy.stride[AXIS_W];
  to.stride[0] = 2 * g->row, to.blocks[0] = blocks_of(2, size), to.stride[1] = g->depth * g->row;
  to.fills_pairs = true;
  copy_region(j->isa, &to, &dy, (int64_t[]){g->length, g->runs, 1, 1, count[AXIS_C]});
}

static void pack_gradient(worker *w, const gradient_layout *g, const box *block, columns outputs) {
  const weight_plan *p = (const weight_plan *)w->plan;
  const gemm_kernels *gemm = p->base.gemm;
  const region r = region_of(block, outputs);
  const view dy = view_of(w->operands->target, &r);
  view to = pixel_view(w->scratch + p->gradient_at, gemm->type, r.count, g->row, g->panel_bytes);
  to.blocks[1] = blocks_of(g->panel, gemm->per_lane * size_of(gemm->type));
  /* Lanes that are never stored could still be slow to multiply, were they subnormal. */
  if (g->depth > g->length)
    memset(to.data, 0, (size_t)(ceil_div(outputs.count, g->panel) * g->panel_bytes));
  else if (outputs.count % gemm->lanes && !p->inputs_are_lanes)
    memset(to.data + outputs.count / g->panel * g->panel_bytes, 0, (size_t)g->panel_bytes);
  if (gemm->per_lane == 1) copy_region(p->base.job.isa, &to, &dy, r.count);
  else pair_gradient(w, g, dy, r.count, to);
}

bool gradient_is_read_rarely(const weight_plan *p) {
  const int64_t passes = ceil_div(volume_of(p->chunks.size), p->base.gemm->rows[p->vectors]);
  return p->base.gemm->per_lane == 1 && (p->inputs_are_lanes || passes <= 8);
}

/* The last vector may run on into later pixels, where the tensor has enough. */
static bool has_whole_vectors(const worker *w, const box *block, columns outputs) {
  const weight_plan *p = (const weight_plan *)w->plan;
  const job *j = &p->base.job;
  const view *dy = &w->operands->target;
  const int64_t channels = j->groups * j->outputs;
  int64_t later = 0;
  for (int axis = 0; axis < 4; axis++)
    later = (later + 1) * p->blocks.extent[axis] - block->start[axis] - block->count[axis];
  return outputs.count % j->vectors->lanes == 0 ||
         (later * channels >= j->vectors->lanes &&
          dy->stride[AXIS_W] == channels * size_of(dy->type) &&
          evenly_strided(dy, p->blocks.extent, AXIS_N));
}

const char *find_gradient_panels(worker *w, gradient_layout *g, const box *block,
                                 const weight_work *work) {
  const weight_plan *p = (const weight_plan *)w->plan;
  const region r = region_of(block, work->outputs);
  const view dy = view_of(w->operands->target, &r);
  const bool is_panel = p->base.gemm->per_lane == 1 && dy.stride[AXIS_W] == g->row;
  if ((is_panel || gradient_is_read_rarely(p)) && has_lanes(&p->base.job, &dy) &&
      evenly_strided(&dy, r.count, p->layout.run_axis) &&
      (p->inputs_are_lanes || has_whole_vectors(w, block, work->outputs))) {
    memcpy(g->run_stride, dy.stride, sizeof g->run_stride);
    g->row = dy.stride[AXIS_W], g->panel_bytes = g->panel * size_of(dy.type);
    return dy.data;
  }
  pack_gradient(w, g, block, work->outputs);
  return w->scratch + p->gradient_at;
}

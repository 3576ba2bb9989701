/* Runs the tap nest. */
#include "nest.h"

static const tap_plan *plan_of(const worker *w) { return (const tap_plan *)w->plan; }

/* ---- The filter --------------------------------------------------------- */

/* Folded, output (f, c) at tap u is output c at tap u * fold + fold - 1 - f. */
static view filter_of(const worker *w) {
  const tap_plan *p = plan_of(w);
  view filter = w->operands->filter;
  if (p->fold == 1) return filter;
  const int64_t outputs = p->base.job.outputs / p->fold;
  advance(&filter, AXIS_W, p->fold - 1);
  if (outputs > 1) filter.blocks[1] = blocks_of(outputs, filter.stride[AXIS_OUTPUTS]);
  filter.stride[AXIS_OUTPUTS] = -filter.stride[AXIS_W];
  filter.stride[AXIS_W] *= p->fold;
  return filter;
}

/* One panel of one chunk. */
static view packed_view(const tap_plan *p, char *data, const box *taps) {
  const gemm_kernels *gemm = p->settings.gemm;
  const int64_t size = size_of(gemm->type), row = p->settings.panel * size;
  view v = pixel_view(data, gemm->type, taps->count,
                      padded_depth(gemm, taps->count[AXIS_INPUTS]) * row, gemm->per_lane * size);
  v.stride[AXIS_INPUTS] = gemm->per_lane * row;
  if (gemm->per_lane > 1) v.blocks[0] = blocks_of(gemm->per_lane, size), v.fills_pairs = true;
  return v;
}

static void pack_panel(const worker *w, char *data, const box *taps, columns outputs) {
  const tap_plan *p = plan_of(w);
  const int64_t inputs = taps->count[AXIS_INPUTS];
  if (outputs.count < p->settings.panel || padded_depth(p->settings.gemm, inputs) > inputs)
    memset(data, 0, (size_t)p->chunk_bytes);
  const view filter = filter_of(w), to = packed_view(p, data, taps);
  gather_filter(&p->base.job, &filter, &to, taps, outputs);
}

static column_grid panel_grid(const tap_plan *p) {
  const int64_t parts = ceil_div(p->columns.span, p->settings.panel);
  return (column_grid){p->columns.span, p->settings.panel, parts,
                       p->columns.total / p->columns.parts * parts};
}

static void prefetch_filter(worker *w, int64_t chunk, columns outputs) {
  const tap_plan *p = plan_of(w);
  const box taps = grid_box(&p->chunks, chunk);
  const view filter = filter_of(w);
  prefetch_view(w, filter_view(&p->base.job, &filter, &taps, outputs.first),
                region_of(&taps, outputs).count, WHOLE);
}

static char *packed_filter(const worker *w) {
  return plan_of(w)->own_filter ? w->scratch + plan_of(w)->weights_at : w->operands->packed;
}

void tap_pack_task(worker *w, int64_t task) {
  const tap_plan *p = plan_of(w);
  const column_grid panels = panel_grid(p);
  const box taps = grid_box(&p->chunks, task % p->chunks.total);
  pack_panel(w, packed_filter(w) + task * p->chunk_bytes, &taps,
             grid_columns(&panels, task / p->chunks.total));
}

void tap_matrix_task(worker *w, int64_t task) { output_pack_matrix(w, &plan_of(w)->output, task); }

static void find_weights(worker *w, int64_t chunk, tap_work *work) {
  const tap_plan *p = plan_of(w);
  const int64_t panel = p->settings.panel;
  const columns outputs = work->outputs;
  if (p->settings.packing == PACK_NEVER) {
    work->weights = filter_view(&p->base.job, &w->operands->filter, &work->taps, outputs.first);
  } else if (p->settings.packing == PACK_SHARED) {
    const int64_t index = outputs.first / p->columns.span * panel_grid(p).parts +
                          outputs.first % p->columns.span / panel;
    work->panel_bytes = p->chunks.total * p->chunk_bytes;
    work->weights = packed_view(
        p, packed_filter(w) + index * work->panel_bytes + chunk * p->chunk_bytes, &work->taps);
  } else {
    work->panel_bytes = p->chunk_bytes;
    work->weights = packed_view(p, w->scratch + p->weights_at, &work->taps);
    for (int64_t done = 0; done < outputs.count; done += panel) {
      pack_panel(w, work->weights.data + done / panel * p->chunk_bytes, &work->taps,
                 (columns){outputs.first + done, min64(outputs.count - done, panel)});
    }
  }
}

/* ---- The source --------------------------------------------------------- */

/* Kernels that load the source in vectors would read past a user's tensor. With pairs,
 * taps that lie differently would be grouped into different steps, and change the bits. */
static bool may_read_in_place(const tap_plan *p, int64_t channels) {
  const tap_settings *s = &p->settings;
  if (s->method->planar || s->method->spans_groups) return s->pads_itself;
  return s->gemm->per_lane == 1 || ((taps_of(&p->base.job) == 1 || p->trims_rows) &&
                                    padded_depth(s->gemm, channels) == channels);
}

static packed_input find_input(worker *w, int64_t chunk, const tap_work *work, bool held) {
  const tap_plan *p = plan_of(w);
  const job *j = &p->base.job;
  const columns channels = source_channels(j, work->outputs, &work->taps);
  packed_input s;
  if (may_read_in_place(p, channels.count) &&
      input_in_place(&s, j, w->operands, &p->layout, &work->block, &work->taps, channels))
    return s;
  char *data = w->scratch + p->input_at + (p->resident ? chunk * p->input_bytes : 0);
  s = input_of(data, j, &p->layout, &work->block, &work->taps,
               padded_depth(p->settings.gemm, channels.count));
  if (!held) pack_input(&s, j, w->operands, channels);
  return s;
}

/* Consecutive tasks share a source: all those of a block and a group, or of a block
 * and a range where ranges span groups. */
static int64_t tasks_per_source(const tap_plan *p) {
  const bool by_range = p->columns.span > p->base.job.outputs;
  return volume_of(p->phases) * (by_range ? 1 : p->columns.parts);
}

static columns columns_of_task(const tap_plan *p, int64_t task) {
  return grid_columns(&p->columns, task / volume_of(p->phases) % p->columns.total);
}

static box block_of_task(const tap_plan *p, int64_t task) {
  return grid_box(&p->blocks, task / volume_of(p->phases) / p->columns.total);
}

/* Each task fetches its share of the source that follows this one. */
static void prefetch_next_source(worker *w, int64_t task) {
  const tap_plan *p = plan_of(w);
  const share piece = {task % tasks_per_source(p), tasks_per_source(p)};
  const int64_t next = task - piece.part + piece.parts;
  if (next >= p->blocks.total * p->columns.total * volume_of(p->phases)) return;
  const box block = block_of_task(p, next);
  box all = {0};
  memcpy(all.count, p->chunks.extent, sizeof all.count);
  prefetch_block(w, &block, &all, source_channels(&p->base.job, columns_of_task(p, next), &all),
                 piece);
}

/* ---- The target --------------------------------------------------------- */

view tap_sums(const tap_plan *p, char *data, const int64_t count[4], int64_t columns) {
  const job *j = &p->base.job;
  const int64_t size = size_of(j->sum_type), lanes = j->vectors->lanes;
  if (p->settings.method->planar)
    return pixel_view(data, j->sum_type, count, size, odd_lines(volume_of(count) * size));
  int64_t pitch = columns * size;
  if (p->fold == 1 && columns > lanes) pitch = round_up(columns, lanes) * size;
  return pixel_view(data, j->sum_type, count,
                    p->fold == 1 && pitch % 512 == 0 ? pitch + CACHE_LINE : pitch, size);
}

/* The targets of a block and phase. Their last row or column may lie beyond the tensor. */
static region region_of_work(const tap_plan *p, const tap_work *work) {
  region r = region_of(&work->block, work->outputs);
  for (int axis = AXIS_D; axis <= AXIS_W; axis++) {
    r.step[axis] = p->base.job.axes[axis].phases;
    r.start[axis] = r.start[axis] * r.step[axis] + work->phase[axis];
  }
  r.step[AXIS_W] /= p->merged_phases, r.count[AXIS_W] *= p->merged_phases;
  return r;
}

/* Turns a folded region and its tile back into pixels of the real target. */
static void unfold(const tap_plan *p, region *r, view *sums) {
  const int64_t first = r->start[AXIS_W] * p->fold - p->fold_shift, skipped = max64(-first, 0);
  r->count[AXIS_W] = min64(r->count[AXIS_W] * p->fold, p->unfolded_width - first) - skipped;
  r->start[AXIS_W] = first + skipped;
  r->count[AXIS_C] /= p->fold;
  sums->stride[AXIS_W] /= p->fold;
  advance(sums, AXIS_W, skipped);
}

static bool writes_in_place(const tap_plan *p, const output_stage *s, const region *all,
                            const region *kept) {
  if (!s->writable || p->fold > 1 || memcmp(all->count, kept->count, sizeof all->count))
    return false;
  view target = output_view(s, all);
  const bool planar = p->settings.method->planar;
  if (!runs_along(&target, planar ? AXIS_W : AXIS_C) || (planar && all->step[AXIS_W] > 1))
    return false;
  return evenly_strided(&target, all->count, p->layout.run_axis);
}

/* ---- Tasks -------------------------------------------------------------- */

static int64_t multiplies_of(const tap_plan *p, const tap_work *work, const int64_t filter[4]) {
  const int64_t products =
      volume_of(work->block.count) * work->outputs.count * volume_of(filter) / volume_of(p->phases);
  return products / (p->base.job.vectors->lanes * p->settings.gemm->per_lane);
}

/* A filter that is read for each block comes from further away than the source does. */
static void prefetch_next_chunk(worker *w, int64_t task, int64_t chunk, const tap_work *work) {
  const tap_plan *p = plan_of(w);
  const bool last = chunk + 1 == p->chunks.total;
  if (chunk) prefetch_clear(w);
  prefetch_filter(w, last ? 0 : chunk + 1, columns_of_task(p, task + last));
  prefetch_over(w, multiplies_of(p, work, work->taps.count));
}

/* The chunks with a tap that sees more than padding, as a box of the chunk grid. Never empty:
 * some call must write the zeros. Resident packed inputs serve every phase, so all phases count
 * there. */
static box chunks_in_reach(const tap_plan *p, const tap_work *work) {
  box reach = {.count = {p->chunks.parts[AXIS_INPUTS], 1, 1, 1}};
  for (int axis = AXIS_D; axis <= AXIS_W; axis++) {
    const int64_t parts = p->chunks.parts[axis], size = p->chunks.size[axis];
    if (parts == 1) continue;
    const tap_axis *a = &p->base.job.axes[axis];
    const bool every_phase = p->resident || (axis == AXIS_W && p->merged_phases > 1);
    const int64_t first_q = work->block.start[axis], last_q = first_q + work->block.count[axis] - 1;
    const int64_t low =
        -last_q * a->step * a->phases - (every_phase ? a->phases - 1 : work->phase[axis]);
    const int64_t high =
        (a->source - 1 - first_q * a->step) * a->phases - (every_phase ? 0 : work->phase[axis]);
    const int64_t first = clamp64(ceil_div(low - a->origin, a->dilation) / size, 0, parts - 1);
    reach.start[axis] = first;
    reach.count[axis] =
        clamp64((high - a->origin) / a->dilation / size, first, parts - 1) - first + 1;
  }
  return reach;
}

static int64_t chunk_index(const tap_plan *p, const box *reach, int64_t nth) {
  int64_t index = 0;
  for (int64_t axis = AXIS_W, stride = 1; axis >= AXIS_N; stride *= p->chunks.parts[axis--]) {
    if (reach->count[axis] > 1)
      index += nth % reach->count[axis] * stride, nth /= reach->count[axis];
    index += reach->start[axis] * stride;
  }
  return index;
}

static void sum_chunks(worker *w, int64_t task, tap_work *work, const view *sums) {
  const tap_plan *p = plan_of(w);
  const int64_t source = task / tasks_per_source(p), first_phase = work->phase[AXIS_W];
  const box reach = chunks_in_reach(p, work);
  if (p->own_filter && w->held < 0) {
    for (int64_t i = 0; i < panel_grid(p).total * p->chunks.total; i++) tap_pack_task(w, i);
  }
  for (int64_t nth = 0; nth < volume_of(reach.count); nth++) {
    if (nth && w->should_stop(w)) return;
    const int64_t chunk = chunk_index(p, &reach, nth);
    work->taps = grid_box(&p->chunks, chunk);
    const packed_input s = find_input(w, chunk, work, p->resident && w->held == source);
    work->input = &s, work->add = nth > 0;
    find_weights(w, chunk, work);
    if (prefetches(w) && p->fetches_filter) prefetch_next_chunk(w, task, chunk, work);
    for (int64_t i = 0; i < p->merged_phases; i++) {
      work->phase[AXIS_W] = first_phase + i;
      work->sums = *sums;
      advance(&work->sums, AXIS_W, i);
      work->sums.stride[AXIS_W] *= p->merged_phases;
      p->settings.method->multiply(w, work);
    }
  }
  w->held = source;
}

static void run_range(worker *w, const output_stage *s, int64_t task) {
  const tap_plan *p = plan_of(w);
  tap_work work = {.block = block_of_task(p, task), .outputs = columns_of_task(p, task)};
  for (int64_t axis = AXIS_W, rest = task; axis > AXIS_N; rest /= p->phases[axis--])
    work.phase[axis] = rest % p->phases[axis];
  const region all = region_of_work(p, &work);
  region kept = all;
  int64_t skipped[4];
  if (!clip_region(&p->base.job, TARGET, &kept, skipped)) return;
  const bool in_place = work.in_place = writes_in_place(p, s, &all, &kept);
  const view sums = in_place ? output_view(s, &all)
                             : tap_sums(p, w->scratch + p->sums_at, all.count, work.outputs.count);
  view result = sums;
  if (p->fold > 1) unfold(p, &kept, &result);
  if (prefetches(w)) {
    prefetch_clear(w);
    /* A deep register tile lasts long enough to fetch its own lines of C. */
    const bool deep = !p->settings.method->spans_groups && volume_of(p->chunks.size) >= 256;
    const bool prefetches_rows =
        p->settings.method->prefetches_rows && has_lanes(&p->base.job, &w->operands->source);
    output_prefetch(s, &kept, !(in_place && (deep || prefetches_rows)));
    if (!prefetches_rows) prefetch_next_source(w, task);
    prefetch_over(w, multiplies_of(p, &work, p->chunks.extent));
  }
  const bool one_chunk = p->chunks.total == 1;
  register_epilogue fused;
  if (p->settings.method->fuses && one_chunk && output_fusion(s, work.outputs, in_place, &fused))
    work.epilogue = &fused;
  work.is_final = in_place && one_chunk && !p->base.job.matrix_columns &&
                  (work.epilogue || !output_has_epilogue(s));
  sum_chunks(w, task, &work, &sums);
  if (work.epilogue) output_copy(s, &kept, &result);
  else output_store(s, &kept, &result);
}

void tap_task(worker *w, int64_t task) {
  const output_stage s = output_open(w, &plan_of(w)->output, NULL);
  run_range(w, &s, task);
}

void tap_fused_task(worker *w, int64_t block) {
  const tap_plan *p = plan_of(w);
  const box pixels = grid_box(&p->blocks, block);
  const region whole = region_of(&pixels, (columns){0});
  const output_stage s = output_open(w, &p->output, &whole);
  for (int64_t range = 0; range < p->columns.total; range++)
    run_range(w, &s, block * p->columns.total + range);
  output_close(&s);
}

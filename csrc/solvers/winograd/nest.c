#include "nest.h"

static const winograd_plan *plan_of(const worker *w) { return (const winograd_plan *)w->plan; }

/* ---- The filter --------------------------------------------------------- */

static box inputs_of(const job *j, int64_t first, int64_t most) {
  return (box){{first},
               {min64(j->inputs - first, most), j->axes[AXIS_D].taps, j->axes[AXIS_H].taps,
                j->axes[AXIS_W].taps}};
}

/* One slice of inputs, whose taps are [d][h][w][input][column]. */
static void transform_taps(const winograd_plan *p, const view *taps, int64_t inputs, char *to) {
  const tiling *t = &p->tiling;
  transform call = transform_of(t, TRANSFORM_FILTER, inputs * p->panels.size, p->filter_plane);
  for (int i = 0; i < 2; i++)
    call.from_stride[i] = t->axes[AXIS_H + i].step * taps->stride[AXIS_H + i];
  for (int64_t entry = 0; entry < t->entries; entry++) {
    int64_t first[4];
    entry_taps(t, entry, first);
    call.from = taps->data;
    for (int axis = AXIS_D; axis <= AXIS_W; axis++) call.from += first[axis] * taps->stride[axis];
    call.to = to + entry * t->chunk * taps->stride[AXIS_INPUTS];
    p->base.job.vectors->transform(&call);
  }
}

/* Makes some of a chunk's inputs, in a panel that starts at `to`. */
static void transform_filter(worker *w, int64_t chunk, columns inputs, columns outputs, char *to) {
  const winograd_plan *p = plan_of(w);
  const job *j = &p->base.job;
  const tiling *t = &p->tiling;
  const int64_t size = size_of(j->sum_type),
                count = min64(inputs_of(j, chunk * t->chunk, t->chunk).count[AXIS_INPUTS],
                              inputs.first + inputs.count);
  const int64_t padded[] = {1, j->axes[AXIS_D].taps, padded_taps(&t->axes[AXIS_H]),
                            padded_taps(&t->axes[AXIS_W])};
  view taps = pixel_view(w->scratch + p->taps_at, j->sum_type, padded, tap_bytes(p), size);
  taps.stride[AXIS_INPUTS] = p->panels.size * size;
  if (outputs.count < p->panels.size || all_padded_taps(p) > taps_of(j))
    memset(taps.data, 0, (size_t)(all_padded_taps(p) * tap_bytes(p)));
  for (int64_t done = inputs.first; done < count; done += p->taps_slice) {
    const box slice = inputs_of(j, chunk * t->chunk + done, min64(count - done, p->taps_slice));
    gather_filter(j, &w->operands->filter, &taps, &slice, outputs);
    transform_taps(p, &taps, slice.count[AXIS_INPUTS], to + done * taps.stride[AXIS_INPUTS]);
  }
}

void winograd_pack_task(worker *w, int64_t task) {
  const winograd_plan *p = plan_of(w);
  const int64_t index = task / pack_parts(p);
  transform_filter(
      w, index % p->chunks, (columns){task % pack_parts(p) * p->taps_slice, p->taps_slice},
      grid_columns(&p->panels, index / p->chunks), w->operands->packed + index * p->filter_chunk);
}

/* ---- The products ------------------------------------------------------- */

static int64_t multiplies_of(const winograd_plan *p, const tile_block *b, columns outputs,
                             int64_t inputs) {
  return p->tiling.planes * p->tiling.entries * b->count * inputs *
         ceil_div(outputs.count, p->base.job.vectors->lanes);
}

/* Returns U's first panel for a chunk, and sets the distance to the next. */
static const char *find_filter(worker *w, int64_t task, int64_t chunk, const tile_block *b,
                               int64_t *panel_bytes) {
  const winograd_plan *p = plan_of(w);
  const job *j = &p->base.job;
  const columns outputs = grid_columns(&p->columns, task % p->columns.total);
  const int64_t panel = p->panels.size;
  if (!p->in_task) {
    const int64_t index =
        outputs.first / j->outputs * p->panels.parts + outputs.first % j->outputs / panel;
    *panel_bytes = p->chunks * p->filter_chunk;
    return w->operands->packed + index * *panel_bytes + chunk * p->filter_chunk;
  }
  char *filter = w->scratch + p->filter_at;
  *panel_bytes = p->filter_chunk;
  for (int64_t done = 0; done < outputs.count; done += panel) {
    transform_filter(w, chunk, (columns){0, p->tiling.chunk},
                     (columns){outputs.first + done, min64(outputs.count - done, panel)},
                     filter + done / panel * p->filter_chunk);
  }
  if (prefetches(w) && filter_is_far(j)) {
    const bool last = chunk + 1 == p->chunks;
    const columns next = grid_columns(&p->columns, (task + last) % p->columns.total);
    const box taps = inputs_of(j, last ? 0 : (chunk + 1) * p->tiling.chunk, p->tiling.chunk);
    prefetch_clear(w);
    prefetch_view(w, filter_view(j, &w->operands->filter, &taps, next.first),
                  region_of(&taps, next).count, WHOLE);
    prefetch_over(w, multiplies_of(p, b, outputs, p->tiling.chunk));
  }
  return filter;
}

/* The entries that are not zero on a plane. */
typedef struct batch {
  offset_pair *entries;
  int64_t count;
} batch;

/* Planes differ only in whether they are at the last point along h, and along w. */
static int kind_of_plane(const tiling *t, int plane) {
  const int across = t->axes[AXIS_W].points;
  return 2 * (plane >= t->planes - across) + (plane % across == across - 1);
}

static void list_batches(const worker *w, const tile_block *b, batch lists[PLANE_KINDS]) {
  const winograd_plan *p = plan_of(w);
  const job *j = &p->base.job;
  const tiling *t = &p->tiling;
  const int64_t row = p->panels.size * size_of(j->sum_type);
  for (int kind = 0; kind < PLANE_KINDS; kind++)
    lists[kind] = (batch){(offset_pair *)(w->scratch + p->batch_at) + kind * t->entries, 0};
  for (int64_t entry = 0; entry < t->entries; entry++) {
    const offset_pair at = {entry_offset(j, t, b, entry), entry * t->chunk * row};
    int live[2];
    live_points(j, t, entry, live);
    const int dead = 2 * (live[0] < t->axes[AXIS_H].points) + (live[1] < t->axes[AXIS_W].points);
    for (int kind = 0; kind < PLANE_KINDS; kind++) {
      if (!(kind & dead)) lists[kind].entries[lists[kind].count++] = at;
    }
  }
}

/* U comes from memory, and few tiles use each line of it. */
static void prefetch_next_plane(worker *w, const product *call, int64_t planes_done) {
  const winograd_plan *p = plan_of(w);
  if (planes_done) prefetch_clear(w);
  if (planes_done + 1 < p->chunks * p->tiling.planes) {
    for (int64_t panel = 0; panel * p->panels.size < call->n; panel++)
      prefetch_bytes(w, call->b + p->filter_plane + panel * call->b_panel, p->filter_plane);
  }
  prefetch_over(w,
                call->m * call->n / p->base.job.vectors->lanes * call->depth * p->tiling.entries);
}

static void multiply(worker *w, int64_t task, const tile_block *b, columns outputs) {
  const winograd_plan *p = plan_of(w);
  const job *j = &p->base.job;
  const tiling *t = &p->tiling;
  const int64_t size = size_of(j->sum_type), row = p->panels.size * size,
                together = entries_together(t);
  batch lists[PLANE_KINDS];
  list_batches(w, b, lists);
  /* The transform back reads whole vectors, and stale scratch could be subnormal. */
  product call = {.m = b->count,
                  .n = round_up(outputs.count, j->vectors->lanes),
                  .a_row = t->pitch,
                  .a_step = size,
                  .b_step = row,
                  .c_row = p->sums_pitch,
                  .vectors = (int)(p->panels.size / j->vectors->lanes),
                  .ahead = &w->ahead};
  for (int64_t chunk = 0; chunk < p->chunks && !(chunk && w->should_stop(w)); chunk++) {
    const char *filter = find_filter(w, task, chunk, b, &call.b_panel);
    call.depth = min64(j->inputs - chunk * t->chunk, t->chunk);
    for (int plane = 0; plane < t->planes; plane++) {
      call.a = w->scratch + p->source_at + chunk * t->chunk_bytes + plane * t->plane_bytes;
      call.b = filter + plane * p->filter_plane;
      call.c = w->scratch + p->sums_at + plane * p->sums_plane;
      if (p->fetches_filter) prefetch_next_plane(w, &call, chunk * t->planes + plane);
      const batch *live = &lists[kind_of_plane(t, plane)];
      for (int64_t entry = 0; entry < live->count; entry += together) {
        call.batch = live->entries + entry, call.count = min64(live->count - entry, together),
        call.add = chunk || entry;
        j->vectors->gemm->multiply(&call);
      }
    }
  }
}

/* ---- The target --------------------------------------------------------- */

static screened_block *screened(const worker *w) {
  return (screened_block *)(w->scratch + plan_of(w)->screened_at);
}

static void transform_sums(worker *w, const tile_block *b, const view *to, const int64_t pitch[4],
                           int64_t channels, const register_epilogue *epilogue) {
  const winograd_plan *p = plan_of(w);
  const job *j = &p->base.job;
  const tiling *t = &p->tiling;
  transform call = transform_of(t, TRANSFORM_OUTPUT, channels, p->sums_plane);
  call.epilogue = epilogue;
  for (int i = 0; i < 2; i++) call.to_stride[i] = pitch[AXIS_H + i] * to->stride[AXIS_H + i];
  const doubts *found = &screened(w)->doubts;
  for (tile_walk at = {.index = -1}; next_tile(b, b->spans[AXIS_D], &at);) {
    const int64_t depth = at.span[AXIS_D], row = found->rows[at.index - depth * b->per_slice];
    kept_outputs(j, t, b, &at, call.keep);
    if (row < 0 || !call.keep[0] || !call.keep[1]) continue;
    call.from = w->scratch + p->sums_at + (depth * found->kept + row) * p->sums_pitch;
    call.to = tile_in(to, t, &at, pitch);
    j->vectors->transform(&call);
  }
}

static bool target_patch(const job *j, const patches *all, int64_t index, region *r,
                         view *in_scratch) {
  int64_t skipped[4];
  *r = patch_at(all, index, in_scratch);
  return clip_region(j, TARGET, r, skipped);
}

static void store(worker *w, const output_stage *s, const tile_block *b, const patches *all) {
  const winograd_plan *p = plan_of(w);
  const job *j = &p->base.job;
  const bool in_place = s->overwritable && has_lanes(j, &s->target);
  const view to = in_place ? output_view(s, &all->region)
                           : pixel_view(w->scratch + p->tile_at, j->sum_type, all->extent,
                                        p->sums_pitch, size_of(j->sum_type));
  const int64_t *pitch = in_place ? all->dilation : b->residues;
  const columns outputs = channels_in(&all->region);
  const screened_block *held = screened(w);
  register_epilogue epilogue;
  const register_epilogue *applied =
      in_place && !held->doubts.count ? output_hand_over(s, &all->region, &to, &epilogue) : NULL;
  transform_sums(w, b, &to, pitch, outputs.count, applied);
  if (held->doubts.count)
    sum_plainly(w, &p->plain, w->scratch + p->sums_at, &held->source, &held->doubts, outputs, &to,
                pitch);
  for (int64_t i = 0; i < patch_count(all); i++) {
    region r;
    view tile = to;
    if (!target_patch(j, all, i, &r, in_place ? NULL : &tile)) continue;
    if (in_place) tile = output_view(s, &r);
    output_store(s, &r, &tile, applied);
  }
}

/* ---- Tasks -------------------------------------------------------------- */

static columns inputs_of_source(const job *j, int64_t source) {
  return (columns){source % j->groups * j->inputs, j->inputs};
}

static void prefetch_ahead(worker *w, const output_stage *s, int64_t task, const tile_block *b,
                           const patches *targets) {
  const winograd_plan *p = plan_of(w);
  const job *j = &p->base.job;
  prefetch_clear(w);
  for (int64_t i = 0; i < patch_count(targets); i++) {
    region r;
    if (target_patch(j, targets, i, &r, NULL)) output_prefetch(s, &r, true);
  }
  const int64_t next = task / p->columns.parts + 1;
  if (next / j->groups < p->tiling.blocks.total) {
    const tile_block following = block_at(&p->tiling, next / j->groups);
    const patches sources = source_patches(j, &p->tiling, &following, inputs_of_source(j, next));
    prefetch_patches(w, SOURCE, &sources, (share){task % p->columns.parts, p->columns.parts});
  }
  prefetch_over(w, multiplies_of(p, b, (columns){0, targets->region.count[AXIS_C]}, j->inputs));
}

/* The packed input borrows M's memory, which is idle until the products start. */
static void load_block(worker *w, const tile_block *b, columns inputs) {
  const winograd_plan *p = plan_of(w);
  const job *j = &p->base.job;
  magnitude *measured = (magnitude *)(w->scratch + p->measured_at);
  transform_source(w, &p->tiling, b, inputs, w->scratch + p->sums_at, w->scratch + p->source_at,
                   measured);
  screened_block *held = screened(w);
  doubts *found = &held->doubts;
  found->pixels = (block_pixel *)(w->scratch + p->doubtful_at);
  found->rows = (int32_t *)(w->scratch + p->rows_at);
  screen_tiles(j, &p->tiling, &p->screen, b, measured, w->operands->concentration, found);
  if (!found->count) return;
  const patches all = source_patches(j, &p->tiling, b, inputs);
  held->source =
      open_patches(w, SOURCE, &all, w->scratch + p->plain_source_at, plain_source_pitch(j));
  if (found->kept && found->kept < b->per_slice)
    drop_tiles(j, &p->tiling, b, found->rows, found->kept, w->scratch + p->source_at);
}

static void run_range(worker *w, const output_stage *s, int64_t task) {
  const winograd_plan *p = plan_of(w);
  const int64_t source = task / p->columns.parts;
  const tile_block b = block_at(&p->tiling, task / p->columns.total);
  const columns outputs = grid_columns(&p->columns, task % p->columns.total);
  const patches targets = target_patches(&p->tiling, &b, outputs);
  if (w->held != source) load_block(w, &b, inputs_of_source(&p->base.job, source));
  w->held = source;
  if (prefetches(w) && !p->fetches_filter && !(p->in_task && filter_is_far(&p->base.job)))
    prefetch_ahead(w, s, task, &b, &targets);
  tile_block rows = b;
  rows.per_slice = screened(w)->doubts.kept, rows.count = rows.per_slice * b.spans[AXIS_D];
  if (rows.count) multiply(w, task, &rows, outputs);
  store(w, s, &b, &targets);
}

static region pixels_of_block(const worker *w, int64_t block) {
  const winograd_plan *p = plan_of(w);
  const tile_block b = block_at(&p->tiling, block);
  const patches targets = target_patches(&p->tiling, &b, (columns){0});
  region whole;
  target_patch(&p->base.job, &targets, 0, &whole, NULL);
  return whole;
}

void winograd_task(worker *w, int64_t task) {
  output_run(w, &(nest){pixels_of_block, run_range}, plan_of(w)->columns.total, task);
}

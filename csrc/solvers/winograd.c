/* Winograd's tap solver, fused for each block of tiles.
 *
 *   task = a block of tiles, a range of columns
 *     V <- B^T source B            all inputs; kept for the block's other ranges
 *     for each chunk of inputs
 *       U <- G filter G^T          beforehand, or just now where tiles are few
 *       M[plane] += V[plane] U[plane]      a batch-reduce GEMM for each of the points
 *     sink <- A^T M A
 *
 * U is [panel][chunk][plane][entry][input][column], four times a 3x3 filter's size.
 * Made in the task, it never leaves the cache. */
#include "cpu.h"
#include "exact.h"
#include "sink.h"
#include "winograd_tiles.h"

enum { POINTS_H, POINTS_W, VECTORS, TILES, COLUMNS, DEPTH, IN_TASK };

/* The transforms amplify rounding errors, so sums are shorter than in the direct solver. */
enum { MAX_DEPTH = 256 };

typedef struct winograd_plan {
  plan base;
  tiling tiling;
  column_grid columns, panels;
  int64_t chunks;
  bool in_task;
  int64_t taps_slice;                 /* inputs whose raw taps are held at a time */
  int64_t filter_plane, filter_chunk; /* bytes of U */
  int64_t sums_pitch, sums_plane;     /* bytes of M */
  int64_t source_at, sums_at, filter_at, taps_at, tile_at, batch_at, exact_at;
  sink_plan sink;
} winograd_plan;

PLAN_FITS(winograd_plan);

static const winograd_plan *plan_of(const worker *w) { return (const winograd_plan *)w->plan; }

/* ---- The filter --------------------------------------------------------- */

static box inputs_of(const job *j, int64_t first, int64_t most) {
  return (box){{first},
               {min64(j->inputs - first, most), j->axes[AXIS_D].taps, j->axes[AXIS_H].taps,
                j->axes[AXIS_W].taps}};
}

static int64_t padded_taps(const tile_axis *a) { return a->pieces * a->taps; }

/* One slice of inputs, whose taps are [d][h][w][input][column]. */
static void transform_taps(const winograd_plan *p, const view *taps, int64_t inputs, char *to) {
  const tiling *t = &p->tiling;
  const tile_axis *down = &t->axes[AXIS_H], *across = &t->axes[AXIS_W];
  transform call = transform_of(t, TRANSFORM_FILTER, inputs * p->panels.size);
  call.from_stride[0] = taps->stride[AXIS_H], call.from_stride[1] = taps->stride[AXIS_W];
  call.to_stride[0] = across->points * p->filter_plane, call.to_stride[1] = p->filter_plane;
  for (int64_t entry = 0; entry < t->entries; entry++) {
    call.from = taps->data + entry / across->pieces * down->taps * call.from_stride[0] +
                entry % across->pieces * across->taps * call.from_stride[1];
    call.to = to + entry * t->chunk * taps->stride[AXIS_INPUTS];
    p->base.job.vectors->transform(&call);
  }
}

static int64_t tap_bytes(const winograd_plan *p) {
  return odd_lines(p->taps_slice * p->panels.size * size_of(p->base.job.sum_type));
}

static int64_t all_padded_taps(const winograd_plan *p) {
  return p->tiling.entries * p->tiling.axes[AXIS_H].taps * p->tiling.axes[AXIS_W].taps;
}

static void transform_filter(worker *w, int64_t chunk, columns outputs, char *to) {
  const winograd_plan *p = plan_of(w);
  const job *j = &p->base.job;
  const tiling *t = &p->tiling;
  const int64_t size = size_of(j->sum_type),
                count = inputs_of(j, chunk * t->chunk, t->chunk).count[AXIS_INPUTS];
  const int64_t padded[] = {1, j->axes[AXIS_D].taps, padded_taps(&t->axes[AXIS_H]),
                            padded_taps(&t->axes[AXIS_W])};
  view taps = pixel_view(w->scratch + p->taps_at, j->sum_type, padded, tap_bytes(p), size);
  taps.stride[AXIS_INPUTS] = p->panels.size * size;
  if (outputs.count < p->panels.size || all_padded_taps(p) > taps_of(j))
    memset(taps.data, 0, (size_t)(all_padded_taps(p) * tap_bytes(p)));
  for (int64_t done = 0; done < count; done += p->taps_slice) {
    const box slice = inputs_of(j, chunk * t->chunk + done, min64(count - done, p->taps_slice));
    gather_filter(j, &w->operands->filter, &taps, &slice, outputs);
    transform_taps(p, &taps, slice.count[AXIS_INPUTS], to + done * taps.stride[AXIS_INPUTS]);
  }
}

static void pack_task(worker *w, int64_t task) {
  const winograd_plan *p = plan_of(w);
  transform_filter(w, task % p->chunks, grid_columns(&p->panels, task / p->chunks),
                   w->operands->packed + task * p->filter_chunk);
}

static void matrix_task(worker *w, int64_t task) { sink_pack_matrix(w, &plan_of(w)->sink, task); }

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
    transform_filter(w, chunk, (columns){outputs.first + done, min64(outputs.count - done, panel)},
                     filter + done / panel * p->filter_chunk);
  }
  if (prefetches(w) && filter_is_far(j)) { const bool last = chunk + 1 == p->chunks;
    const columns next = grid_columns(&p->columns, (task + last) % p->columns.total);
    const box taps = inputs_of(j, last ? 0 : (chunk + 1) * p->tiling.chunk, p->tiling.chunk);
    prefetch_clear(w);
    prefetch_view(w, filter_view(j, &w->operands->filter, &taps, next.first),
                  region_of(&taps, next).count, WHOLE);
    prefetch_over(w, multiplies_of(p, b, outputs, p->tiling.chunk));
  }
  return filter;
}

static void multiply(worker *w, int64_t task, const tile_block *b, columns outputs) {
  const winograd_plan *p = plan_of(w);
  const job *j = &p->base.job;
  const tiling *t = &p->tiling;
  const int64_t size = size_of(j->sum_type), row = p->panels.size * size,
                together = max64(MAX_DEPTH / t->chunk, 1);
  offset_pair *batch = (offset_pair *)(w->scratch + p->batch_at);
  for (int64_t entry = 0; entry < t->entries; entry++)
    batch[entry] = (offset_pair){entry_offset(j, t, b, entry), entry * t->chunk * row};
  product call = {.m = b->count,
                  .n = outputs.count,
                  .a_row = t->pitch,
                  .a_step = size,
                  .b_step = row,
                  .c_row = p->sums_pitch,
                  .vectors = p->base.config.value[VECTORS],
                  .ahead = &w->ahead};
  for (int64_t chunk = 0; chunk < p->chunks; chunk++) {
    const char *filter = find_filter(w, task, chunk, b, &call.b_panel);
    call.depth = min64(j->inputs - chunk * t->chunk, t->chunk);
    for (int plane = 0; plane < t->planes; plane++) {
      call.a = w->scratch + p->source_at + chunk * t->chunk_bytes + plane * t->plane_bytes;
      call.b = filter + plane * p->filter_plane;
      call.c = w->scratch + p->sums_at + plane * p->sums_plane;
      for (int64_t entry = 0; entry < t->entries; entry += together) {
        call.batch = batch + entry, call.count = min64(t->entries - entry, together),
        call.add = chunk || entry;
        j->vectors->gemm->multiply(&call);
      }
    }
  }
}

/* ---- The target --------------------------------------------------------- */

/* Returns whether every sum is finite. */
static bool transform_sums(worker *w, const tile_block *b, const view *to, const int64_t pitch[4],
                           int64_t channels) {
  const winograd_plan *p = plan_of(w);
  const job *j = &p->base.job;
  const tiling *t = &p->tiling;
  transform call = transform_of(t, TRANSFORM_OUTPUT, channels);
  call.from_stride[0] = call.points[1] * p->sums_plane, call.from_stride[1] = p->sums_plane;
  for (int i = 0; i < 2; i++) call.to_stride[i] = pitch[AXIS_H + i] * to->stride[AXIS_H + i];
  bool finite = true;
  for (tile_walk at = {.index = -1}; next_tile(b, b->spans[AXIS_D], &at);) {
    for (int axis = AXIS_H; axis <= AXIS_W; axis++) {
      const tile_axis *a = &t->axes[axis];
      const int64_t first =
          b->first[axis] + at.span[axis] * a->outputs * a->dilation + at.residue[axis];
      call.keep[axis - AXIS_H] =
          (int)clamp64(ceil_div(j->axes[axis].target - first, a->dilation), 0, a->outputs);
    }
    if (!call.keep[0] || !call.keep[1]) continue;
    call.from = w->scratch + p->sums_at + at.index * p->sums_pitch;
    call.to = tile_in(to, t, &at, pitch);
    finite &= j->vectors->transform(&call);
  }
  return finite;
}

static bool target_patch(const job *j, const patches *all, int64_t index, region *r,
                         view *in_scratch) {
  int64_t skipped[4];
  *r = patch_at(all, index, in_scratch);
  return clip_region(j, TARGET, r, skipped);
}

static bool writes_in_place(const sink *s) { return s->writable && runs_along(&s->target, AXIS_C); }

static void store(worker *w, const sink *s, const tile_block *b, const patches *all) {
  const winograd_plan *p = plan_of(w);
  const job *j = &p->base.job;
  const bool in_place = writes_in_place(s);
  const view to = in_place ? sink_view(s, &all->region)
                           : pixel_view(w->scratch + p->tile_at, j->sum_type, all->extent,
                                        p->sums_pitch, size_of(j->sum_type));
  const bool finite =
      transform_sums(w, b, &to, in_place ? all->dilation : b->residues, all->region.count[AXIS_C]);
  for (int64_t i = 0; i < patch_count(all); i++) {
    region r;
    view tile = to;
    if (!target_patch(j, all, i, &r, in_place ? NULL : &tile)) continue;
    if (in_place) tile = sink_view(s, &r);
    if (!finite) mend_targets(w, p->exact_at, &r, &tile);
    sink_store(s, &r, &tile);
  }
}

/* ---- Tasks -------------------------------------------------------------- */

static columns inputs_of_source(const job *j, int64_t source) {
  return (columns){source % j->groups * j->inputs, j->inputs};
}

static void prefetch_ahead(worker *w, const sink *s, int64_t task, const tile_block *b,
                           const patches *targets) {
  const winograd_plan *p = plan_of(w);
  const job *j = &p->base.job;
  prefetch_clear(w);
  for (int64_t i = 0; i < patch_count(targets); i++) {
    region r;
    if (target_patch(j, targets, i, &r, NULL)) sink_prefetch(s, &r, true);
  }
  const int64_t next = task / p->columns.parts + 1;
  if (next / j->groups < p->tiling.blocks.total) {
    const tile_block following = block_at(&p->tiling, next / j->groups);
    const patches sources = source_patches(j, &p->tiling, &following, inputs_of_source(j, next));
    prefetch_patches(w, SOURCE, &sources, (share){task % p->columns.parts, p->columns.parts});
  }
  prefetch_over(w, multiplies_of(p, b, (columns){0, targets->region.count[AXIS_C]}, j->inputs));
}

static void run_range(worker *w, const sink *s, int64_t task) {
  const winograd_plan *p = plan_of(w);
  const int64_t source = task / p->columns.parts;
  const tile_block b = block_at(&p->tiling, task / p->columns.total);
  const columns outputs = grid_columns(&p->columns, task % p->columns.total);
  const patches targets = target_patches(&p->tiling, &b, outputs);
  /* The strip borrows M's memory, which is idle until the products start. */
  if (w->held != source)
    transform_source(w, &p->tiling, &b, inputs_of_source(&p->base.job, source),
                     w->scratch + p->sums_at, w->scratch + p->source_at);
  w->held = source;
  if (prefetches(w) && !(p->in_task && filter_is_far(&p->base.job))) prefetch_ahead(w, s, task, &b, &targets);
  multiply(w, task, &b, outputs);
  store(w, s, &b, &targets);
}

static void range_task(worker *w, int64_t task) {
  const sink s = sink_open(w, &plan_of(w)->sink, NULL);
  run_range(w, &s, task);
}

static void fused_task(worker *w, int64_t block) {
  const winograd_plan *p = plan_of(w);
  const tile_block b = block_at(&p->tiling, block);
  const patches targets = target_patches(&p->tiling, &b, (columns){0});
  region whole;
  target_patch(&p->base.job, &targets, 0, &whole, NULL);
  const sink s = sink_open(w, &p->sink, &whole);
  for (int64_t range = 0; range < p->columns.total; range++)
    run_range(w, &s, block * p->columns.total + range);
  sink_close(&s);
}

/* ---- The plan ----------------------------------------------------------- */

static int64_t block_pixels(const winograd_plan *p) {
  const tile_block b = largest_block(&p->tiling);
  return volume_of(target_patches(&p->tiling, &b, (columns){0}).extent);
}

/* Lays out all scratch afresh, for blocks of `tiles` and ranges of `columns`. */
static const char *lay_out(winograd_plan *p, int64_t tiles, int64_t columns) {
  plan *base = &p->base;
  const job *j = &base->job;
  const int *value = base->config.value;
  const tiling *t = &p->tiling;
  const int64_t size = size_of(j->sum_type), panel = p->panels.size;
  const char *reason =
      tiling_of(j, &value[POINTS_H], tiles,
                min64(even_piece(j->inputs, value[DEPTH], 16), j->inputs), &p->tiling);
  if (reason) return reason;
  p->columns = column_grid_of(j, false, columns, panel);
  p->chunks = ceil_div(j->inputs, t->chunk);
  p->taps_slice = clamp64(128 * KIB / (all_padded_taps(p) * panel * size), 1, min64(t->chunk, 16));
  p->filter_plane = odd_lines(t->entries * t->chunk * panel * size),
  p->filter_chunk = t->planes * p->filter_plane;
  p->sums_pitch = round_up(p->columns.size, j->vectors->lanes) * size;
  p->sums_plane = odd_lines(largest_block(t).count * p->sums_pitch);
  base->shared_bytes = base->thread_bytes = 0;
  if (p->in_task)
    p->filter_at = reserve(&base->thread_bytes, ceil_div(p->columns.size, panel) * p->filter_chunk);
  else
    reserve(&base->shared_bytes,
            base->packed_bytes = p->panels.total * p->chunks * p->filter_chunk);
  p->source_at = reserve(&base->thread_bytes, p->chunks * t->chunk_bytes);
  p->sums_at = reserve(&base->thread_bytes, max64(t->planes * p->sums_plane, t->strip_bytes));
  p->taps_at = reserve(&base->thread_bytes, all_padded_taps(p) * tap_bytes(p));
  p->tile_at = reserve(&base->thread_bytes, block_pixels(p) * p->sums_pitch);
  p->batch_at = reserve(&base->thread_bytes, t->entries * (int64_t)sizeof(offset_pair));
  p->exact_at = exact_reserve(base);
  base->cycles =
      (double)t->blocks.total * sink_reserve(base, &p->sink, block_pixels(p), p->columns.size);
  prefetch_plan(base, false);
  return NULL;
}

static double estimate(const winograd_plan *p) {
  const job *j = &p->base.job;
  const tiling *t = &p->tiling;
  const tile_block b = largest_block(t);
  const patches targets = target_patches(t, &b, (columns){0});
  const int64_t lanes = j->vectors->lanes, columns = p->columns.size;
  const double l2 = (double)this_cpu()->l2_bytes, vectors = (double)ceil_div(columns, lanes);
  double range = t->planes * (double)j->inputs / (double)t->chunk *
                 gemm_cycles(j, j->vectors->gemm, p->base.config.value[VECTORS],
                             (call_size){b.count, columns, t->entries, t->chunk, false});
  range += (double)b.count * (30 + vectors * transform_cycles(j, t));
  if (j->traits & TARGET_PLANAR || j->type != j->sum_type) {
    range += (double)patch_count(&targets) *
             move_cycles(j, (move_size){volume_of(targets.region.count),
                                        min64(targets.region.count[AXIS_W], j->axes[AXIS_W].target),
                                        1, columns, false, j->traits & TARGET_PLANAR, true, false});
  }
  /* What does not stay in L2 streams through it, partly behind the multiplies. */
  const double source_bytes = (double)(p->chunks * t->chunk_bytes),
               sums_bytes = (double)(t->planes * p->sums_plane);
  if (source_bytes + sums_bytes > 0.6 * l2)
    range += (source_bytes > 8 * MIB ? 2 : 0.25) * far_cycles(source_bytes + sums_bytes);
  const double revisited = sums_bytes + (p->in_task ? (double)p->filter_chunk : 0);
  if (revisited > 0.6 * l2) range += 0.75 * far_cycles(revisited) * (double)p->chunks;
  const double blocks = (double)t->blocks.total * grid_fullness(&t->blocks),
               ranges = (double)j->outputs / (double)columns;
  double cycles = blocks * (double)j->groups * (source_cycles(j, t, j->inputs) + ranges * range);

  const double filter_bytes = (double)(p->panels.total * p->chunks * p->filter_chunk),
               elements = filter_bytes / (double)size_of(j->sum_type);
  const double making = pack_cycles(j, elements, p->in_task) +
                        (j->traits & FILTER_FROZEN ? 0
                                                   : 0.6 * transform_cycles(j, t) * elements /
                                                         (double)(lanes * t->planes));
  if (p->in_task) return cycles + (double)t->blocks.total * making;
  if (filter_bytes > l2 / 2)
    cycles += (b.count < 12 || filter_bytes > 16 * MIB ? 0.7 : 0.15) * (double)t->blocks.total *
              far_cycles(filter_bytes);
  return cycles + making;
}

static int64_t task_count(const winograd_plan *p) {
  return p->tiling.blocks.total * (p->base.job.matrix_columns ? 1 : p->columns.total);
}

static bool needs_smaller_tasks(const winograd_plan *p) {
  return p->base.thread_bytes > thread_budget(&p->base) ||
         block_pixels(p) > max64(sink_pixel_limit(&p->base.job), 25) ||
         (p->tiling.blocks.total && !balances(task_count(p), p->base.threads));
}

static const char *prepare(plan *base) {
  winograd_plan *p = (winograd_plan *)base;
  const job *j = &base->job;
  const int *value = base->config.value;
  if (j->matrix_columns && j->axes[AXIS_H].dilation * j->axes[AXIS_W].dilation > 1)
    return "a matrix needs blocks without gaps, and dilation leaves some";
  const int64_t panel = value[VECTORS] * j->vectors->lanes, parts = ceil_div(j->outputs, panel);
  p->panels = (column_grid){j->outputs, panel, parts, j->groups * parts};
  p->in_task = value[IN_TASK] && !(j->traits & FILTER_FROZEN);
  const char *reason = lay_out(p, value[TILES], value[COLUMNS]);
  if (reason) return reason;
  const double cycles = base->cycles += estimate(p);
  limit_threads(base);
  for (int64_t tiles = largest_block(&p->tiling).count; tiles > 1 && needs_smaller_tasks(p);) {
    const bool only_unbalanced = base->thread_bytes <= thread_budget(base) && !j->matrix_columns;
    if (only_unbalanced && p->columns.size > panel) lay_out(p, tiles, p->columns.size / 2);
    else if (only_unbalanced && tiles < 12) break;
    else lay_out(p, tiles /= 2, p->columns.size);
  }
  base->cycles = cycles;
  base->form = (form_key){{-1, j->sum_type, panel, j->flipped, j->groups, p->tiling.chunk,
                           p->tiling.axes[AXIS_H].points, p->tiling.axes[AXIS_W].points}};
  if (!p->in_task && p->tiling.blocks.total)
    add_phase(base, pack_task, p->panels.total * p->chunks, UNLESS_PACKED);
  add_phase(base, matrix_task, sink_matrix_panels(j, &p->sink), ALWAYS);
  add_phase(base, j->matrix_columns ? fused_task : range_task, task_count(p), ALWAYS);
  return NULL;
}

static const char *propose_winograd(const job *j, proposals *list) {
  const char *obstacle = winograd_obstacle(j);
  if (obstacle) return obstacle;
  const int64_t lanes = j->vectors->lanes, l2 = this_cpu()->l2_bytes;
  const int64_t planes = (j->axes[AXIS_H].taps > 1 ? 6 : 1) * (j->axes[AXIS_W].taps > 1 ? 6 : 1),
                point = planes * size_of(j->sum_type);
  int vectors;
  rank_tile_widths(j, j->vectors->gemm, 48, j->outputs, &vectors, 1);
  /* M takes up to half of L2. */
  const int64_t columns =
      min64(round_up(j->outputs, lanes), round_up(planes > 6 ? 48 : 128, vectors * lanes));
  for (int64_t share = 4; share >= 2; share /= 2) {
    const int tiles = (int)clamp64(
        l2 / share / (point * max64(columns, pieces_of(j) * min64(j->inputs, 64))), 14, 96);
    propose_points(j, list, (config){{0, 0, vectors, tiles, (int)columns, MAX_DEPTH, false}});
  }
  if (j->traits & FILTER_FROZEN) return NULL;
  /* Made in the task, U is used by as many tiles as M has room for. */
  const int narrow = (int)min64(32 / lanes, min64(vectors, 2));
  propose_points(
      j, list,
      (config){{0, 0, narrow, (int)min64(l2 * 3 / 5 / (point * 32), 160), 32,
                (int)(max64(l2 / 4 / (point * 32), 48) / (pieces_of(j) * j->axes[AXIS_D].taps)),
                true}});
  return NULL;
}

const solver winograd_taps = {"winograd",
                              JOB_TAPS,
                              true,
                              {{"points_h", 4, 6},
                               {"points_w", 4, 6},
                               {"vectors", 1, MAX_VECTORS},
                               {"tiles", 1, 1024},
                               {"columns", 1, 512},
                               {"depth", 16, MAX_DEPTH},
                               {"in_task", 0, 1}},
                              propose_winograd,
                              prepare};

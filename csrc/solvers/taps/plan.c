/* Sizes the tap nest: chunks, blocks, scratch, cost and tasks. */
#include "nest.h"

#include <math.h>

#include "platform/cpu.h"

enum {
  MAX_CHUNK_TAPS = 1024,
  INPUT_LIMIT = 768 * KIB, /* with the tile and its staging, a thread stays under 2 MiB */
  SUMS_LIMIT = 384 * KIB,
  OWN_FILTER_LIMIT = 128 * KIB, /* packed sooner than it is waited for and fetched */
  MAX_FOLDED_COLUMNS = 512,
  MAX_SPANNED_INPUTS = 32
};

/* A lone source pixel is the same at any stride. At that of the kernel, each target
 * has one tap, and no others to multiply by padding: a fully connected layer. */
job with_widest_strides(const job *j) {
  job widened = *j;
  for (tap_axis *a = &widened.axes[AXIS_D]; j->flipped && a <= &widened.axes[AXIS_W]; a++) {
    if (a->source == 1 && a->dilation == 1) a->phases = max64(a->phases, a->taps);
  }
  return widened;
}

/* ---- Folding ------------------------------------------------------------ */

/* With F dividing both the stride and the kernel, F neighbouring targets take the
 * same sources through F neighbouring taps. They can be one pixel of F times the
 * channels, which fills the lanes of a few-channel target without any filler. */
int64_t tap_fold_factor(const job *j) {
  const tap_axis *w = &j->axes[AXIS_W];
  if (j->groups > 1 || w->dilation > 1 || !(j->traits & FILTER_PLAIN)) return 1;
  const int64_t common = gcd64(w->phases, w->taps);
  int64_t fold = clamp64(MAX_FOLDED_COLUMNS / j->outputs, 1, common);
  while (common % fold) fold--;
  return fold;
}

static void fold_job(tap_plan *p) {
  job *j = &p->base.job;
  tap_axis *w = &j->axes[AXIS_W];
  const int64_t pad = w->origin + w->taps - 1;
  p->fold_shift = pad % p->fold, p->unfolded_width = w->target;
  w->target = ceil_div(w->target + p->fold_shift, p->fold);
  w->taps /= p->fold, w->phases /= p->fold;
  w->origin = pad / p->fold - (w->taps - 1);
  j->outputs *= p->fold;
}

/* ---- Blocks and chunks -------------------------------------------------- */

static bool spans_groups(const tap_plan *p) {
  return p->settings.method->spans_groups && p->base.job.inputs <= MAX_SPANNED_INPUTS;
}

static void cut_blocks(tap_plan *p, int64_t pixels) {
  const tap_settings *s = &p->settings;
  const int64_t unit = s->method->planar ? p->base.job.vectors->lanes : 1;
  p->blocks = pixel_grid(&p->base.job, pixels, s->width, unit);
}

static void cut_columns(tap_plan *p, int64_t most) {
  p->columns = column_grid_of(&p->base.job, spans_groups(p), p->fold > 1 ? NO_LIMIT : most,
                              p->settings.panel);
}

static void cut_chunks(tap_plan *p) {
  const job *j = &p->base.job;
  const gemm_kernels *gemm = p->settings.gemm;
  int64_t summed = 1; /* taps that one target sums */
  for (int axis = AXIS_D; axis <= AXIS_W; axis++)
    summed *= taps_in_phase(&j->axes[axis], j->axes[axis].taps);
  const int64_t depth = p->settings.depth * gemm->per_lane;
  /* A filter that streams in from memory for few pixels is read in long lines. */
  const bool long_lines =
      p->settings.packing != PACK_SHARED && j->traits & FILTER_MATRIX && !spans_groups(p);
  const int64_t unit = max64(gemm->depth_unit, long_lines && summed > 16 ? 64 : 16);
  /* Rows of taps that share no source are better cut apart than interleaved channels are. */
  const bool rows_apart = j->axes[AXIS_H].step >= j->axes[AXIS_H].taps &&
                          j->axes[AXIS_D].step >= j->axes[AXIS_D].taps &&
                          !(j->traits & SOURCE_PLANAR) && j->traits & FILTER_MATRIX;
  const int64_t together = rows_apart && !j->flipped ? j->axes[AXIS_W].taps : summed;
  const int64_t inputs =
      spans_groups(p) ? j->inputs : min64(even_piece(j->inputs, depth / together, unit), j->inputs);
  const int64_t taps = max64(depth / inputs, 1);
  p->chunks = filter_grid(
      j, inputs, min64(taps >= summed ? taps_of(j) : taps * (taps_of(j) / summed), MAX_CHUNK_TAPS));
}

/* The most source channels that one chunk takes for one range of columns. */
static int64_t gathered_channels(const tap_plan *p) {
  const job *j = &p->base.job;
  if (!spans_groups(p)) return p->chunks.size[AXIS_INPUTS];
  return groups_touched(j, &p->columns) * j->inputs;
}

static packed_input largest_input(const tap_plan *p, int64_t channels) {
  return input_bound(&p->base.job, &p->layout, &p->blocks, &p->chunks, channels);
}

static int64_t input_bytes(const tap_plan *p) {
  return largest_input(p, padded_depth(p->settings.gemm, gathered_channels(p))).bytes;
}

static int64_t summed_pixels(const tap_plan *p) {
  return volume_of(p->blocks.size) * p->merged_phases;
}

static int64_t sums_bytes(const tap_plan *p) {
  const int64_t count[] = {1, 1, 1, summed_pixels(p)};
  const view sums = tap_sums(p, NULL, count, p->columns.size);
  if (p->settings.method->planar) return sums.stride[AXIS_C] * p->columns.size;
  return (sums.stride[AXIS_W] + CACHE_LINE) * summed_pixels(p);
}

/* Shrinks blocks, then chunks, until one packed input and one tile fit. */
static const char *fit_scratch(tap_plan *p) {
  const int64_t enough = p->settings.method->planar ? 2 * p->base.job.vectors->lanes : 8;
  for (int64_t pixels = min64(p->settings.pixels, output_pixel_limit(&p->base.job));;) {
    cut_blocks(p, pixels);
    input_choose_modes(&p->base.job, &p->layout, &p->blocks, &p->chunks);
    const bool sums_fit = sums_bytes(p) <= SUMS_LIMIT;
    if (sums_fit && input_bytes(p) <= INPUT_LIMIT) return NULL;
    if (pixels > enough) pixels = min64(pixels, volume_of(p->blocks.size)) * 2 / 3;
    else if (sums_fit && volume_from(p->chunks.size, AXIS_D) > 1)
      p->chunks = halve_taps(&p->chunks);
    else return "even the smallest block would not fit in scratch";
  }
}

static int64_t task_count(const tap_plan *p) {
  return p->blocks.total *
         (p->base.job.matrix_columns ? 1 : p->columns.total * volume_of(p->phases));
}

/* Smaller blocks mean more halo and more passes over the filter; fewer columns mean
 * that more threads gather each packed input. Give up the cheaper first. */
static void share_among_threads(tap_plan *p) {
  const int threads = p->base.threads;
  const bool can_cut_columns = p->fold == 1 && !p->base.job.matrix_columns;
  int64_t pixels = volume_of(p->blocks.size);
  while (p->blocks.total && task_count(p) < 16 * threads &&
         !(task_count(p) >= 4 * threads && balances(task_count(p), threads)) && threads > 1) {
    const bool packs = p->settings.packing == PACK_IN_TASK; /* once for each block */
    const bool cheap_pixels = pixels >= 256 && !packs, cheap_to_repeat = pixels >= 256 || !packs;
    if (can_cut_columns && !cheap_pixels && p->columns.size > p->settings.panel)
      cut_columns(p, p->columns.size / 2);
    else if (pixels >= 24 && !balances(task_count(p), threads) &&
             (cheap_to_repeat || task_count(p) < 2 * threads))
      cut_blocks(p, pixels /= 2);
    else if (cheap_pixels) cut_blocks(p, pixels /= 2);
    else return;
  }
}

/* ---- Cost --------------------------------------------------------------- */

static int64_t panels_of(const tap_plan *p) {
  return p->columns.total / p->columns.parts * ceil_div(p->columns.span, p->settings.panel);
}

static bool inputs_stay(const tap_plan *p) {
  return p->chunks.total == 1 ||
         (!spans_groups(p) && input_bytes(p) <= INPUT_LIMIT / p->chunks.total);
}

/* About what share of an axis's chunks a block does not skip. */
static double reached_share(const tap_plan *p, int axis) {
  const tap_axis *a = &p->base.job.axes[axis];
  const double span = (double)(a->source + p->blocks.size[axis] * a->step) * (double)a->phases;
  return fmin((span / (double)a->dilation + (double)p->chunks.size[axis]) / (double)a->taps, 1);
}

double tap_trimmed_share(const tap_plan *p) {
  const job *j = &p->base.job;
  const gemm_kernels *gemm = p->settings.gemm;
  double steps = (double)ceil_div(p->chunks.size[AXIS_INPUTS], gemm->depth_unit);
  for (int axis = AXIS_D; axis <= AXIS_H; axis++)
    steps *= (double)taps_in_phase(&j->axes[axis], p->chunks.size[axis]);
  /* Adding a register tile to memory costs about as much as five steps. */
  return inside_share(&j->axes[AXIS_W]) * (1 + 5 / steps);
}

static double multiply_cycles(const tap_plan *p) {
  const job *j = &p->base.job;
  int64_t taps[4] = {p->chunks.size[AXIS_INPUTS]};
  double calls = (double)p->chunks.total * grid_fullness(&p->chunks);
  for (int axis = AXIS_D; axis <= AXIS_W; axis++) {
    taps[axis] = taps_in_phase(&j->axes[axis], p->chunks.size[axis]);
    calls *= (double)p->chunks.size[axis] / (double)taps[axis];
    if (axis < p->layout.run_axis && !p->settings.method->planar)
      calls *= inside_share(&j->axes[axis]);
    else calls *= reached_share(p, axis);
  }
  return calls * p->settings.method->cycles(p, taps);
}

static double shared_pack_cycles(const tap_plan *p) {
  const job *j = &p->base.job;
  if (p->settings.packing != PACK_SHARED || j->traits & FILTER_FROZEN) return 0;
  return pack_cycles(j, (double)weights_of(j), false) + 2000;
}

static double task_cycles(const tap_plan *p) {
  const job *j = &p->base.job;
  const tap_settings *s = &p->settings;
  const double blocks = (double)p->blocks.total * grid_fullness(&p->blocks),
               phases = (double)volume_of(p->phases);
  const double ranges = (double)(j->groups * j->outputs) / (double)p->columns.size;
  const bool same_type = j->type == s->gemm->type, planar = s->method->planar;

  const packed_input largest =
      largest_input(p, padded_depth(p->settings.gemm, gathered_channels(p)));
  double gathers =
      inputs_stay(p) ? (spans_groups(p) ? ranges : (double)j->groups) : ranges * phases;
  const bool needs_no_padding =
      p->layout.pads_itself || (!s->method->spans_groups && taps_of(j) == 1);
  if (needs_no_padding && same_type && !planar && !(j->traits & SOURCE_PLANAR)) gathers = 0;
  const double per_input = input_cycles(j, &largest, gathered_channels(p));
  for (int axis = AXIS_D; axis <= AXIS_W; axis++) gathers *= reached_share(p, axis);

  const bool target_planar = j->traits & TARGET_PLANAR && !j->matrix_columns;
  const int64_t gaps = j->axes[AXIS_W].phases / p->merged_phases, width = p->blocks.size[AXIS_W];
  const bool whole_rows = width == j->axes[AXIS_W].target && j->axes[AXIS_H].phases == 1;
  const move_size stored = {summed_pixels(p) * p->fold,
                            width * p->fold *
                                (whole_rows ? p->blocks.size[AXIS_H] : p->merged_phases),
                            gaps,
                            p->columns.size / p->fold,
                            gaps > 1 ? planar || target_planar : planar,
                            target_planar,
                            p->fold == 1 && p->columns.size < j->groups * j->outputs,
                            true};
  const bool in_place =
      planar == target_planar && j->type == j->sum_type && p->fold == 1 && !(planar && gaps > 1);
  const double per_store = 400 + (in_place ? 0 : move_cycles(j, stored));

  double cycles = blocks * (gathers * (double)p->chunks.total * per_input +
                            ranges * (multiply_cycles(p) + phases * per_store));
  cycles = cycles * raggedness(&p->columns) + blocks * output_cycles(j, summed_pixels(p));
  const double packed = (double)weights_of(j),
               packed_bytes = packed * (double)size_of(s->gemm->type);
  /* A task's columns of a flipped filter are short pieces of many long rows. */
  if (s->packing == PACK_IN_TASK)
    cycles += (j->flipped ? 3 : 1) * (double)p->blocks.total * pack_cycles(j, packed, true);
  /* A filter beyond L2 streams in for every block, mostly behind the multiplies. */
  if (2 * packed_bytes > (double)this_cpu()->l2_bytes)
    cycles += 0.25 * (double)p->blocks.total * far_cycles(packed_bytes);
  return cycles;
}

/* ---- The plan ----------------------------------------------------------- */

static void reserve_scratch(tap_plan *p) {
  plan *base = &p->base;
  const tap_settings *s = &p->settings;
  const int64_t taps = volume_from(p->chunks.size, AXIS_D), inputs = p->chunks.size[AXIS_INPUTS];
  p->chunk_bytes = round_up(
      taps * padded_depth(s->gemm, inputs) * s->panel * size_of(s->gemm->type), CACHE_LINE);
  const int64_t all_bytes = panels_of(p) * p->chunks.total * p->chunk_bytes;
  p->own_filter = s->packing == PACK_SHARED && !(base->job.traits & FILTER_FROZEN) &&
                  all_bytes <= OWN_FILTER_LIMIT;
  if (p->own_filter) {
    p->weights_at = reserve(&base->thread_bytes, all_bytes);
  } else if (s->packing == PACK_SHARED) {
    base->packed_bytes = all_bytes + CACHE_LINE;
    reserve(&base->shared_bytes, base->packed_bytes);
    base->packing_key =
        (packing_key){{s->gemm->type, s->gemm->depth_unit, s->panel, p->columns.span, p->fold,
                       base->job.flipped, base->job.groups, p->chunks.size[0], p->chunks.size[1],
                       p->chunks.size[2], p->chunks.size[3]}};
  } else if (s->packing == PACK_IN_TASK) {
    p->weights_at =
        reserve(&base->thread_bytes, ceil_div(p->columns.size, s->panel) * p->chunk_bytes);
  }
  p->input_bytes = round_up(input_bytes(p), CACHE_LINE);
  p->resident = inputs_stay(p);
  p->input_at = reserve(&base->thread_bytes, p->input_bytes * (p->resident ? p->chunks.total : 1));

  p->sums_at = reserve(&base->thread_bytes, sums_bytes(p));
  const int64_t listed = s->method->lists_inputs ? inputs : 1;
  p->offsets_at = reserve(&base->thread_bytes, (listed + taps + 2) * (int64_t)sizeof(offset_pair));
  p->batch_at = reserve(&base->thread_bytes, listed * taps * (int64_t)sizeof(offset_pair));
  output_reserve(base, &p->output, summed_pixels(p), p->columns.size);
  prefetch_plan(base, s->method->spans_groups);
  p->fetches_filter = s->packing != PACK_SHARED && filter_is_far(&base->job);
}

/* All phases along w share a tile where it stays small: its rows are then dense in the target. */
static void count_phases(tap_plan *p) {
  const job *j = &p->base.job;
  for (int axis = 0; axis < 4; axis++)
    p->phases[axis] = clamp64(j->axes[axis].target, 1, j->axes[axis].phases);
  const int64_t along_w = j->axes[AXIS_W].phases;
  const bool together = !p->settings.method->planar &&
                        (p->fold > 1 || along_w <= 8 || along_w * p->columns.size <= 1024);
  p->merged_phases = together ? along_w : 1;
  if (together) p->phases[AXIS_W] = 1;
}

const char *tap_prepare(tap_plan *p, const tap_settings *settings) {
  plan *base = &p->base;
  const job *j = &base->job;
  p->settings = *settings;
  base->job = with_widest_strides(j);
  settings = &p->settings;
  p->fold = settings->fold ? tap_fold_factor(j) : 1;
  if (p->fold > 1) fold_job(p);
  base->gemm = settings->gemm;
  p->layout = (input_layout){.type = settings->gemm->type,
                             .planar = settings->method->planar,
                             .run_axis = run_axis_of(j, settings->flat),
                             .pads_itself = settings->pads_itself,
                             .even_taps = settings->even_taps};
  cut_columns(p, settings->columns);
  cut_chunks(p);
  count_phases(p);
  /* Each phase would pack the filter again, and frozen weights are packed once for all. */
  const bool repeats = volume_of(p->phases) > 1 || j->traits & FILTER_FROZEN;
  if (repeats && settings->packing == PACK_IN_TASK) p->settings.packing = PACK_SHARED;
  const char *reason = fit_scratch(p);
  if (reason) return reason;
  /* Without padding a source needs no copy, which is worth a few multiplies. */
  const double worth = j->traits & SOURCE_PLANAR || j->type != settings->gemm->type ? 0.98 : 1.01;
  p->trims_rows =
      settings->method->may_trim && p->layout.run_axis == AXIS_W && tap_trimmed_share(p) < worth;
  p->layout.pads_itself |= p->trims_rows;
  limit_threads(base, shared_pack_cycles(p) + task_cycles(p));
  share_among_threads(p);
  reserve_scratch(p);
  if (settings->packing == PACK_SHARED && !p->own_filter && p->blocks.total)
    add_stage(base, tap_pack_task, panels_of(p) * p->chunks.total, UNLESS_PACKED,
              shared_pack_cycles(p));
  add_stage(base, tap_matrix_task, output_matrix_panels(j, &p->output), ALWAYS, 0);
  const double packing =
      p->own_filter ? base->threads * pack_cycles(j, (double)weights_of(j), true) : 0;
  add_stage(base, j->matrix_columns ? tap_fused_task : tap_task, task_count(p), ALWAYS,
            task_cycles(p) + packing);
  return NULL;
}

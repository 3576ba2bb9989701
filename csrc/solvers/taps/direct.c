/* Convolution as batch-reduce GEMM over the filter's taps, either way round.
 *
 *   direct   rows are pixels, lanes are output channels. The general solver, and
 *            the one that uses bfloat16 pairs and AMX.
 *   planar   rows are output channels, lanes are pixels. For few outputs, and for
 *            channels-first memory, which it never has to transpose. */
#include "platform/cpu.h"
#include "runs.h"
#include "tensor/copy.h"

enum { VECTORS, PIXELS, WIDTH, COLUMNS, DEPTH, FLAT, PACK, FOLD };

#define GEMM_KNOBS                                                                                 \
  {"vectors", 1, MAX_VECTORS}, {"pixels", 1, 8192}, {"width", 1, 8192}, {"columns", 1, 2048},      \
      {"depth", 16, MAX_TERMS}, {"flat", 0, 2}, {                                                  \
    "pack", PACK_SHARED, PACK_NEVER                                                                \
  }

/* A panel of the planar solver's filter is a whole number of vectors and of register tiles. */
enum { PLANAR_PANEL = 48 };

static const tap_plan *plan_of(const worker *w) { return (const tap_plan *)w->plan; }

static int64_t run_length(const tap_plan *p, const int64_t count[4]) {
  return volume_from(count, p->layout.run_axis);
}

static tap_settings settings_of(const plan *p, const tap_method *method, const gemm_kernels *gemm) {
  const int *value = p->config.value;
  return (tap_settings){.method = method,
                        .gemm = gemm,
                        .vectors = value[VECTORS],
                        .pixels = value[PIXELS],
                        .width = value[WIDTH],
                        .columns = value[COLUMNS],
                        .depth = value[DEPTH],
                        .flat = value[FLAT],
                        .fold = value[FOLD],
                        .packing = (packing)value[PACK]};
}

static int64_t pixels_of(const job *j) { return volume_of(pixel_grid(j, 1, 1, 1).extent); }

static int64_t chunk_depth(const job *j) { return min64(j->inputs * taps_of(j), MAX_TERMS); }

/* ---- direct ------------------------------------------------------------- */

static void multiply_runs(worker *w, const tap_work *work) {
  const tap_plan *p = plan_of(w);
  const gemm_kernels *gemm = p->settings.gemm;
  const int64_t word = gemm->per_lane * size_of(gemm->type),
                b_step = work->weights.stride[AXIS_INPUTS];
  int64_t depth = padded_depth(gemm, work->taps.count[AXIS_INPUTS]) / gemm->per_lane;
  tap_runs runs = tap_runs_of(w, work, p->layout.run_axis);
  /* Neighbouring taps often continue each other's inputs: one long sum, even of 3 channels. */
  offset_pair step;
  if (taps_are_even(&runs, AXIS_W, &step) && step.a == depth * word && step.b == depth * b_step)
    depth *= merge_taps(&runs, AXIS_W);
  product call = {.b = work->weights.data,
                  .batch = runs.batch,
                  .m = run_length(p, work->block.count),
                  .n = work->outputs.count,
                  .depth = depth,
                  .a_row = work->input->pixels.stride[AXIS_W],
                  .a_step = word,
                  .b_step = b_step,
                  .b_panel = work->panel_bytes,
                  .c_row = work->sums.stride[AXIS_W],
                  .vectors = p->settings.vectors,
                  .add = work->add,
                  .ahead = &w->ahead};
  while (next_run(&runs)) {
    call.a = runs.source, call.c = runs.target, call.count = runs.count;
    gemm->multiply(&call);
  }
}

/* One tap along w, on those of the block's columns in which it sees the source. */
static void multiply_tap(worker *w, const tap_work *work, int64_t tap) {
  const tap_axis *a = &w->plan->job.axes[AXIS_W];
  const interval seen =
      positions_seeing(a, tap, work->block.start[AXIS_W], work->block.count[AXIS_W]);
  if (!seen.count || tap_phase(a, tap) != work->phase[AXIS_W]) return;
  packed_input s = *work->input;
  tap_work part = *work;
  part.input = &s, part.add = true, part.block.count[AXIS_W] = seen.count;
  advance(&s.pixels, AXIS_W, seen.skipped), advance(&part.sums, AXIS_W, seen.skipped);
  advance(&part.weights, AXIS_W, tap - work->taps.start[AXIS_W]);
  part.taps.start[AXIS_W] = tap, part.taps.count[AXIS_W] = 1;
  multiply_runs(w, &part);
}

static void multiply_direct(worker *w, const tap_work *work) {
  if (!plan_of(w)->trims_rows) {
    multiply_runs(w, work);
    return;
  }
  if (!work->add)
    clear_region(w->plan->job.isa, &work->sums, region_of(&work->block, work->outputs).count);
  for (int64_t i = 0; i < work->taps.count[AXIS_W]; i++)
    multiply_tap(w, work, work->taps.start[AXIS_W] + i);
}

static double direct_cycles(const tap_plan *p, const int64_t taps[4]) {
  const gemm_kernels *gemm = p->settings.gemm;
  const job *j = &p->base.job;
  const tap_axis *w = &j->axes[AXIS_W];
  const int64_t merged = p->layout.mode[AXIS_W] == INPUT_DENSE && w->dilation == 1 && w->phases == 1
                             ? taps[AXIS_W]
                             : 1;
  const int64_t length = run_length(p, p->blocks.size);
  const call_size size = {length, p->columns.size, volume_from(taps, AXIS_D) / merged,
                          merged * padded_depth(gemm, taps[AXIS_INPUTS]) / gemm->per_lane, false};
  const double trimmed = p->trims_rows ? tap_trimmed_share(p) : 1;
  return trimmed * (double)(volume_of(p->blocks.size) / length) *
         gemm_cycles(j, gemm, p->settings.vectors, size);
}

static const char *propose_direct(const job *given, proposals *list) {
  const job widened = with_widest_strides(given), *j = &widened;
  const gemm_kernels *gemm = best_gemm(j);
  const int64_t l2 = this_cpu()->l2_bytes, size = size_of(gemm->type), fold = tap_fold_factor(j);
  /* A quarter of L2 each for a block's source, for a chunk's weights and for the tile. */
  const int64_t columns = clamp64(l2 / 4 / (chunk_depth(j) * size), 32, 512);
  /* A tall filter needs tall blocks, or their packed inputs are mostly halo. */
  const bool tall = (j->axes[AXIS_H].taps - 1) * j->axes[AXIS_H].dilation >= 8;
  /* A patch takes many pixels of the source for each one of the target. */
  int64_t patch = 1;
  for (int axis = AXIS_D; axis <= AXIS_W; axis++)
    patch = patch > taps_of(j) / j->axes[axis].step ? taps_of(j) : patch * j->axes[axis].step;
  const int64_t pixel_bytes = max64(j->inputs * size * max64(patch / 4, 1),
                                    min64(j->outputs, columns) * size_of(j->sum_type));
  const int64_t pixels = clamp64(l2 / 4 / pixel_bytes, 96, tall ? 2048 : 512);
  for (int folds = 0; folds <= (fold > 1); folds++) {
    for (int flat = least_flat(j); flat <= most_flat(j); flat++) {
      int widths[2];
      const int64_t rows = volume_from(pixel_grid(j, pixels, pixels, 1).size, run_axis_of(j, flat));
      const int ranked =
          rank_tile_widths(j, gemm, rows, j->outputs * (folds ? fold : 1), widths, 2);
      for (int i = 0; i < ranked; i++) {
        config c = {{widths[i], (int)pixels, block_width(j, pixels), (int)columns, MAX_TERMS, flat,
                     PACK_SHARED, folds}};
        propose(list, c);
        /* With few pixels, each weight is best packed where and when it is used. */
        if (j->traits & FILTER_FROZEN || pixels_of(j) > 2048) continue;
        c.value[PIXELS] = c.value[WIDTH] = 512, c.value[COLUMNS] = 64, c.value[PACK] = PACK_IN_TASK;
        propose(list, c);
      }
    }
  }
  return NULL;
}

static const char *prepare_direct(plan *p) {
  static const tap_method method = {
      .may_trim = true, .multiply = multiply_direct, .cycles = direct_cycles};
  tap_settings settings = settings_of(p, &method, best_gemm(&p->job));
  if (!settings.gemm->rows[settings.vectors]) return "this ISA has no register tile that wide";
  if (settings.packing == PACK_NEVER) return "it needs a packed filter";
  settings.panel = settings.vectors * settings.gemm->lanes;
  return tap_prepare((tap_plan *)p, &settings);
}

const solver direct_taps = {"direct",       JOB_TAPS,      false, {GEMM_KNOBS, {"fold", 0, 1}},
                            propose_direct, prepare_direct};

/* ---- planar ------------------------------------------------------------- */

static void multiply_planar(worker *w, const tap_work *work) {
  const tap_plan *p = plan_of(w);
  const gemm_kernels *gemm = p->settings.gemm;
  const int64_t panel = p->settings.packing == PACK_NEVER ? work->outputs.count : p->settings.panel;
  tap_runs runs = tap_runs_of(w, work, p->layout.run_axis);
  runs.swap = true;
  product call = {.batch = runs.batch,
                  .n = run_length(p, work->block.count),
                  .depth = work->taps.count[AXIS_INPUTS],
                  .a_row = work->weights.stride[AXIS_OUTPUTS],
                  .a_step = work->weights.stride[AXIS_INPUTS],
                  .b_step = work->input->pixels.stride[AXIS_C],
                  .b_panel = p->settings.vectors * gemm->lanes * size_of(gemm->type),
                  .c_row = work->sums.stride[AXIS_C],
                  .vectors = p->settings.vectors,
                  .add = work->add,
                  .ahead = &w->ahead};
  while (next_run(&runs)) {
    call.b = runs.source, call.count = runs.count;
    for (int64_t done = 0; done < work->outputs.count; done += panel) {
      call.a = work->weights.data + done / panel * work->panel_bytes;
      call.c = runs.target + done * call.c_row;
      call.m = min64(work->outputs.count - done, panel);
      gemm->multiply(&call);
    }
  }
}

static double planar_cycles(const tap_plan *p, const int64_t taps[4]) {
  const int64_t length = run_length(p, p->blocks.size);
  const bool misaligned = volume_from(taps, AXIS_D) > 1 || p->layout.run_axis == AXIS_W;
  const call_size size = {p->columns.size, length, volume_from(taps, AXIS_D), taps[AXIS_INPUTS],
                          misaligned};
  /* The packed input's rows lie far apart, which the prefetchers follow less well than a packed
   * panel; and so do the inputs of a filter that is read where it is, unless it is a matrix. */
  double factor = 1.03;
  if (p->settings.packing == PACK_NEVER && !(p->base.job.traits & FILTER_MATRIX))
    factor = taps_of(&p->base.job) < 32 ? 1.2 : 2;
  return factor * (double)(volume_of(p->blocks.size) / length) *
         gemm_cycles(&p->base.job, p->settings.gemm, p->settings.vectors, size);
}

static bool filter_serves_in_place(const job *j) {
  return j->traits & FILTER_PLAIN && j->type == j->sum_type;
}

static const char *propose_planar(const job *j, proposals *list) {
  const int64_t budget = this_cpu()->l2_bytes / 4 / (min64(j->inputs, 512) * size_of(j->sum_type));
  const bool matrix = filter_serves_in_place(j) && j->traits & FILTER_MATRIX;
  for (int64_t pixels = clamp64(budget, 128, 1024), tried = 0; tried < 2; pixels *= 2, tried++) {
    for (int flat = least_flat(j); flat <= most_flat(j); flat++) {
      const int width = max64(block_width(j, pixels), 8 * j->vectors->lanes);
      const grid blocks = pixel_grid(j, pixels, width, j->vectors->lanes);
      int vectors;
      rank_tile_widths(j, j->vectors->gemm, min64(j->outputs, 96),
                       volume_from(blocks.size, run_axis_of(j, flat)), &vectors, 1);
      config c = {{vectors, (int)pixels, width, 4 * PLANAR_PANEL, MAX_TERMS, flat,
                   matrix ? PACK_NEVER : PACK_SHARED}};
      propose(list, c);
      /* With few pixels, packing a weight costs as much as using it. */
      if (matrix || j->traits & FILTER_FROZEN || blocks.total > 4) continue;
      c.value[COLUMNS] = 2 * PLANAR_PANEL, c.value[PACK] = PACK_IN_TASK;
      propose(list, c);
      c.value[PACK] = PACK_NEVER;
      if (filter_serves_in_place(j) && !j->flipped) propose(list, c);
    }
  }
  return NULL;
}

static const char *prepare_planar(plan *p) {
  static const tap_method method = {
      .planar = true, .multiply = multiply_planar, .cycles = planar_cycles};
  tap_settings settings = settings_of(p, &method, p->job.vectors->gemm);
  if (settings.packing == PACK_NEVER && !filter_serves_in_place(&p->job))
    settings.packing = PACK_SHARED;
  settings.panel = min64(p->job.outputs, PLANAR_PANEL);
  return tap_prepare((tap_plan *)p, &settings);
}

const solver planar_taps = {"planar",     JOB_TAPS,       false,
                            {GEMM_KNOBS}, propose_planar, prepare_planar};

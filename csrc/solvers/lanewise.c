/* Convolution with one lane for each sum, for groups too small to make a GEMM.
 *
 *   lanewise  lanes are output channels, through all groups. The filter slides along w.
 *   rowwise   lanes are pixels of one channel's row, and each weight is broadcast.
 *             The filter slides down h. For few channels, and for wide planar images. */
#include "cpu.h"
#include "lane_groups.h"
#include "tap_runs.h"

enum { PIXELS, WIDTH, COLUMNS };

#define SLIDE_KNOBS {{"pixels", 1, 16384}, {"width", 1, 16384}, {"columns", 1, 1024}}

static tap_settings settings_of(const plan *p, const tap_method *method) {
  const int *value = p->config.value;
  return (tap_settings){.method = method,
                        .gemm = p->job.vectors->gemm,
                        .pixels = value[PIXELS],
                        .width = value[WIDTH],
                        .columns = value[COLUMNS],
                        .depth = 512};
}

/* Lets the kernel slide along an axis, where its taps are evenly strided. */
static void slide_along(tap_runs *runs, int axis, product *call) {
  offset_pair step;
  call->depth = 1;
  if (!taps_are_even(runs, axis, &step)) return;
  call->depth = merge_taps(runs, axis), call->a_step = step.a, call->b_step = step.b;
}

static bool slides(const tap_axis *a) {
  return a->step * a->phases == a->dilation || (a->step == 1 && a->dilation == 1);
}

/* ---- lanewise ----------------------------------------------------------- */

static void multiply_lanewise(worker *w, const tap_work *work) {
  const job *j = &w->plan->job;
  const int64_t size = size_of(j->sum_type), panel = ((const tap_plan *)w->plan)->settings.panel;
  const lane_groups groups = lane_groups_of(j);
  tap_runs runs = tap_runs_of(w, work, AXIS_W);
  lane_product call = lane_product_on(j, work->strip, &groups);
  product *p = &call.product;
  *p = (product){.batch = runs.batch,
                 .m = work->block.count[AXIS_W],
                 .a_row = work->strip->pixels.stride[AXIS_W],
                 .c_row = work->tile.stride[AXIS_W],
                 .add = work->add,
                 .ahead = &w->ahead};
  call.b_input = work->weights.stride[AXIS_INPUTS];
  /* In place the taps are always even, so every entry starts at the first of them. */
  if (runs.taps[AXIS_W].count) call.window_start -= runs.taps[AXIS_W].at[0].a;
  slide_along(&runs, AXIS_W, p);
  while (next_run(&runs)) {
    for (int64_t done = 0; done < work->outputs.count; done += panel) {
      p->a = runs.source + done / j->outputs * j->inputs * size;
      p->b = work->weights.data + done / panel * work->panel_bytes;
      p->c = runs.target + done * size;
      p->count = runs.count, p->n = min64(work->outputs.count - done, panel);
      j->vectors->slide(&call, SLIDE_VECTOR);
    }
  }
}

static double lanewise_cycles(const tap_plan *p, const int64_t taps[4]) {
  const job *j = &p->base.job;
  const int64_t width = p->blocks.size[AXIS_W],
                vectors = ceil_div(p->columns.size, lane_groups_of(j).outputs);
  const call_size size = {width, vectors * j->vectors->lanes, volume_of(taps) / taps[AXIS_W],
                          taps[AXIS_W], false};
  return (double)(volume_of(p->blocks.size) / width) *
         slide_cycles(j, slides(&j->axes[AXIS_W]), false, size);
}

/* Wide ranges read and write memory in order; narrow ones leave room for more rows. */
static const char *propose_lanewise(const job *j, proposals *list) {
  if (lanewise_obstacle(j)) return lanewise_obstacle(j);
  const int64_t unit = lane_groups_of(j).outputs,
                growth = min64(j->axes[AXIS_H].step * j->axes[AXIS_W].step, 4);
  for (int64_t most = j->traits & SOURCE_PLANAR ? 64 : 512; most >= 32; most /= 2) {
    const int64_t columns = even_piece(j->groups * j->outputs, most, unit);
    const int64_t line =
        max64(columns / j->outputs * j->inputs * growth, columns) * size_of(j->sum_type);
    const int64_t pixels = max64(this_cpu()->l2_bytes / 8 / line, 16);
    propose(list,
            (config){{(int)pixels, (int)(j->axes[AXIS_H].taps > 1 ? max64(pixels / 8, 56) : pixels),
                      (int)columns}});
  }
  return NULL;
}

static const char *prepare_lanewise(plan *p) {
  static const tap_method method = {
      .spans_groups = true, .multiply = multiply_lanewise, .cycles = lanewise_cycles};
  tap_settings settings = settings_of(p, &method);
  settings.panel = round_up(min64(settings.columns, p->job.groups * p->job.outputs),
                            lane_groups_of(&p->job).outputs);
  settings.pads_itself = fills_vectors(&p->job);
  return tap_prepare((tap_plan *)p, &settings);
}

const solver lanewise_taps = {"lanewise",  JOB_TAPS,         false,
                              SLIDE_KNOBS, propose_lanewise, prepare_lanewise};

/* ---- rowwise ------------------------------------------------------------ */

/* A register tile is a column of vectors. A flat image has its vectors side by side instead. */
static bool has_rows(const job *j) { return positions_of(&j->axes[AXIS_H]) >= 4; }

static void slide_row(const job *j, lane_product call) {
  product *p = &call.product;
  const int64_t lanes = j->vectors->lanes, width = p->n;
  p->a_row = p->c_row = lanes * size_of(j->sum_type);
  p->m = width / lanes, p->n = lanes;
  if (p->m) j->vectors->slide(&call, SLIDE_BROADCAST);
  p->a += p->m * p->a_row, p->c += p->m * p->c_row;
  p->m = 1, p->n = width % lanes;
  if (p->n) j->vectors->slide(&call, SLIDE_BROADCAST);
}

static void multiply_rowwise(worker *w, const tap_work *work) {
  const job *j = &w->plan->job;
  const view *source = &work->strip->pixels;
  const int64_t panel = ((const tap_plan *)w->plan)->settings.panel, first = work->outputs.first;
  tap_runs runs = tap_runs_of(w, work, has_rows(j) ? AXIS_H : AXIS_W);
  list_inputs(&runs, source->stride[AXIS_C]);
  lane_product call = {.product = {.batch = runs.batch,
                                   .m = work->block.count[AXIS_H],
                                   .n = work->block.count[AXIS_W],
                                   .a_row = source->stride[AXIS_H],
                                   .c_row = work->tile.stride[AXIS_H],
                                   .add = work->add,
                                   .ahead = &w->ahead}};
  product *p = &call.product;
  slide_along(&runs, runs.run_axis, p);
  while (next_run(&runs)) {
    for (int64_t k = 0; k < work->outputs.count; k++) {
      p->a = runs.source +
             ((first + k) / j->outputs - first / j->outputs) * j->inputs * source->stride[AXIS_C];
      p->b = work->weights.data + k / panel * work->panel_bytes +
             k % panel * work->weights.stride[AXIS_OUTPUTS];
      p->c = runs.target + k * work->tile.stride[AXIS_C], p->count = runs.count;
      if (has_rows(j)) j->vectors->slide(&call, SLIDE_BROADCAST);
      else slide_row(j, call);
    }
  }
}

static double rowwise_cycles(const tap_plan *p, const int64_t taps[4]) {
  const job *j = &p->base.job;
  const int axis = has_rows(j) ? AXIS_H : AXIS_W;
  const int64_t *block = p->blocks.size, lanes = j->vectors->lanes;
  const call_size size = {has_rows(j) ? block[AXIS_H] : ceil_div(block[AXIS_W], lanes),
                          has_rows(j) ? block[AXIS_W] : lanes, volume_of(taps) / taps[axis],
                          taps[axis], true};
  const int64_t calls = volume_of(block) / volume_from(block, axis) * p->columns.size;
  return (double)calls * slide_cycles(j, has_rows(j) && slides(&j->axes[AXIS_H]), false, size);
}

static const char *propose_rowwise(const job *j, proposals *list) {
  if (j->outputs > 4 && j->inputs > 1) return "groups have more than 4 output channels";
  /* One channel's strip should stay in L1 while the taps pass over it. */
  const int64_t size = size_of(j->sum_type), plane = this_cpu()->l1_bytes / 2 / size;
  const int64_t pixels =
      clamp64(this_cpu()->l2_bytes / 4 / (min64(j->inputs, 64) * size), 256, plane);
  const int64_t width =
      has_rows(j) ? max64(pixels / (2 * j->vectors->slide_rows), 4 * j->vectors->lanes) : pixels;
  const int64_t image = volume_of(pixel_grid(j, pixels, width, j->vectors->lanes).size);
  const int64_t channels = j->traits & SOURCE_PLANAR ? 2 * plane / image : j->vectors->lanes;
  propose(list,
          (config){{(int)pixels, (int)width, (int)(max64(channels / j->inputs, 1) * j->outputs)}});
  return NULL;
}

static const char *prepare_rowwise(plan *p) {
  static const tap_method method = {
      .planar = true, .spans_groups = true, .multiply = multiply_rowwise, .cycles = rowwise_cycles};
  tap_settings settings = settings_of(p, &method);
  settings.panel = min64(settings.columns, p->job.groups * p->job.outputs);
  return tap_prepare((tap_plan *)p, &settings);
}

const solver rowwise_taps = {"rowwise",   JOB_TAPS,        false,
                             SLIDE_KNOBS, propose_rowwise, prepare_rowwise};

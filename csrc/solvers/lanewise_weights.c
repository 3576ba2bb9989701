/* The weight gradient with one lane for each sum. dy slides along the strip as the
 * filter does in the forward pass, and the accumulators are a line of taps.
 *
 *   lanewise  lanes are output channels; accumulators are the taps along w.
 *   rowwise   lanes are pixels of a row, and are summed at the end of a block;
 *             accumulators are the taps along h. */
#include "copy.h"
#include "cpu.h"
#include "lane_groups.h"
#include "weight_nest.h"

enum { PIXELS, WIDTH, COLUMNS, SPLITS };
enum { MAX_SPANNED_INPUTS = 32, MAX_TERMS = 512, TILE_LIMIT = 256 * KIB };

static const weight_plan *plan_of(const worker *w) { return (const weight_plan *)w->plan; }

static int64_t gathered_channels(const weight_plan *p) {
  return (groups_touched(&p->base.job, &p->columns) - 1) * p->base.job.inputs +
         p->tiles.size[AXIS_INPUTS];
}

static strip largest_strip(const weight_plan *p, int64_t channels) {
  return strip_bound(&p->base.job, &p->form, &p->blocks, &p->tiles, channels);
}

/* The distance between neighbouring taps of an axis. */
static int64_t tap_step(const strip *s, const job *j, const box *taps, int axis) {
  return taps->count[axis] > 1 ? strip_tap(s, j, axis, taps->start[axis] + 1)
                               : s->pixels.stride[axis];
}

static bool slides(const tap_axis *a) { return a->step == a->dilation || a->taps == 1; }

static bool sees_source(const job *j, int axis, int64_t position, int64_t tap) {
  const int64_t source = position * j->axes[axis].step + tap_offset(&j->axes[axis], tap);
  return source >= 0 && source < j->axes[axis].source;
}

static void cut_work(weight_plan *p, bool spans_groups, int64_t inputs, int64_t pixels,
                     int64_t width_unit) {
  const job *j = &p->base.job;
  const int *value = p->base.config.value;
  p->pixel_blocks = true, p->whole_inputs = spans_groups;
  p->columns = column_grid_of(j, spans_groups, value[COLUMNS], p->column_unit);
  p->tiles = filter_grid(
      j, inputs, max64(TILE_LIMIT / (inputs * (p->columns.size + 16) * size_of(j->sum_type)), 1));
  p->blocks = pixel_grid(j, min64(value[PIXELS], pixels), value[WIDTH], width_unit);
  p->multiplies_per_weight = p->block_pixels = volume_of(p->blocks.size);
}

/* ---- lanewise ----------------------------------------------------------- */

/* Rows of taps whose lists are held at a time. They pass over one vector's data while it is in L1.
 */
enum { TAP_ROWS = 8 };

/* Every input of a group passes over the data again. That is worth a copy, in
 * small blocks and at a pitch that L1 can hold. */
static bool is_reread(const job *j) { return j->inputs >= 4; }

static strip lanes_of_source(worker *w, const box *block, const weight_work *work) {
  const weight_plan *p = plan_of(w);
  const job *j = &p->base.job;
  const columns channels = source_channels(j, work->outputs, &work->taps);
  strip s;
  if (p->form.pads_itself &&
      strip_in_place(&s, j, w->operands, &p->form, block, &work->taps, channels))
    return s;
  s = strip_at(w->scratch + p->strip_at, j, &p->form, block, &work->taps,
               round_up(channels.count, j->vectors->lanes));
  strip_gather(&s, j, w->operands, channels);
  return s;
}

static view lanes_of_gradient(worker *w, const box *block, columns outputs) {
  const weight_plan *p = plan_of(w);
  const job *j = &p->base.job;
  const region r = region_of(block, outputs);
  const view dy = view_of(w->operands->target, &r);
  const int64_t size = size_of(j->sum_type);
  if (p->form.pads_itself && j->inputs == j->outputs && dy.type == j->sum_type &&
      runs_along(&dy, AXIS_C))
    return dy;
  const view copied = pixel_view(w->scratch + p->gradient_at, j->sum_type, r.count,
                                 odd_lines(outputs.count * size), size);
  if (outputs.count % j->vectors->lanes)
    memset(copied.data, 0, (size_t)(volume_of(r.count) * copied.stride[AXIS_W]));
  copy_region(j->isa, &copied, &dy, r.count);
  return copied;
}

/* Lists the image rows in which taps (d, h) see more than padding. */
static int64_t list_rows(const job *j, const box *block, int64_t tap_d, int64_t tap_h,
                         const strip *s, const view *dy, offset_pair *batch) {
  const int64_t *x = s->pixels.stride,
                start = strip_tap(s, j, AXIS_D, tap_d) + strip_tap(s, j, AXIS_H, tap_h);
  int64_t count = 0;
  for (int64_t n = 0; n < block->count[AXIS_N]; n++) {
    for (int64_t d = 0; d < block->count[AXIS_D]; d++) {
      if (!sees_source(j, AXIS_D, block->start[AXIS_D] + d, tap_d)) continue;
      for (int64_t h = 0; h < block->count[AXIS_H]; h++) {
        if (!sees_source(j, AXIS_H, block->start[AXIS_H] + h, tap_h)) continue;
        batch[count++] =
            (offset_pair){start + n * x[AXIS_N] + d * x[AXIS_D] + h * x[AXIS_H],
                          n * dy->stride[AXIS_N] + d * dy->stride[AXIS_D] + h * dy->stride[AXIS_H]};
      }
    }
  }
  return count;
}

typedef struct tap_row {
  const offset_pair *batch;
  int64_t count;
  char *sums;
} tap_row;

static void slide_rows(const job *j, lane_product call, const tap_row *rows, int64_t row_count,
                       const weight_work *work) {
  const int64_t size = size_of(j->sum_type);
  product *p = &call.product;
  for (int64_t done = 0; done < work->outputs.count; done += call.outputs_per_vector) {
    p->n = min64(work->outputs.count - done, call.outputs_per_vector);
    for (const tap_row *row = rows; row < rows + row_count; row++) {
      p->batch = row->batch, p->count = row->count;
      for (call.first_input = 0; call.first_input < j->inputs; call.first_input++) {
        p->c = row->sums + call.first_input * work->tile.stride[AXIS_INPUTS] + done * size;
        j->vectors->slide(&call, SLIDE_LONG);
      }
    }
    p->a += call.inputs_per_vector * size, p->b += call.outputs_per_vector * size;
  }
}

static void accumulate_lanewise(worker *w, const weight_work *work) {
  const weight_plan *p = plan_of(w);
  const job *j = &p->base.job;
  const box block = grid_box(&p->blocks, work->block), *taps = &work->taps;
  const int64_t *tile = work->tile.stride, all_rows = taps->count[AXIS_D] * taps->count[AXIS_H];
  const strip s = lanes_of_source(w, &block, work);
  const view dy = lanes_of_gradient(w, &block, work->outputs);
  const lane_groups groups = lane_groups_of(j);
  lane_product call = lane_product_on(j, &s, &groups);
  call.inputs = 1;
  call.product = (product){.a = s.pixels.data,
                           .b = dy.data,
                           .m = taps->count[AXIS_W],
                           .depth = block.count[AXIS_W],
                           .a_row = tap_step(&s, j, taps, AXIS_W),
                           .a_step = s.pixels.stride[AXIS_W],
                           .b_step = dy.stride[AXIS_W],
                           .c_row = tile[AXIS_W],
                           .add = work->add,
                           .ahead = &w->ahead};
  for (int64_t first = 0; first < all_rows; first += TAP_ROWS) {
    tap_row rows[TAP_ROWS];
    offset_pair *batch = (offset_pair *)(w->scratch + p->batch_at);
    const int64_t count = min64(all_rows - first, TAP_ROWS);
    for (int64_t i = 0; i < count; batch += rows[i++].count) {
      const int64_t d = (first + i) / taps->count[AXIS_H], h = (first + i) % taps->count[AXIS_H];
      rows[i] = (tap_row){
          batch,
          list_rows(j, &block, taps->start[AXIS_D] + d, taps->start[AXIS_H] + h, &s, &dy, batch),
          work->tile.data + d * tile[AXIS_D] + h * tile[AXIS_H]};
    }
    slide_rows(j, call, rows, count, work);
  }
}

static int64_t lane_channels(const weight_plan *p) {
  return round_up(gathered_channels(p), p->base.job.vectors->lanes);
}

static double gradient_cycles(const weight_plan *p, int64_t width) {
  const job *j = &p->base.job;
  return move_cycles(j, (move_size){p->block_pixels, width, 1, p->columns.size,
                                    j->traits & TARGET_PLANAR, p->form.planar, true, false});
}

static double lanewise_cycles(const weight_plan *p) {
  const job *j = &p->base.job;
  const int64_t width = p->blocks.size[AXIS_W], *taps = p->tiles.size;
  const call_size size = {taps[AXIS_W], j->vectors->lanes, p->block_pixels / width, width, false};
  double calls =
      (double)(volume_of(taps) / taps[AXIS_W] * ceil_div(p->columns.size, p->column_unit));
  calls *= inside_share(&j->axes[AXIS_D]) * inside_share(&j->axes[AXIS_H]);
  const strip s = largest_strip(p, lane_channels(p));
  const bool in_place =
      p->form.pads_itself && j->type == j->sum_type && !(j->traits & SOURCE_PLANAR);
  const double copies = in_place ? 0
                                 : strip_cycles(j, &s, gathered_channels(p)) +
                                       gradient_cycles(p, volume_from(p->blocks.size, AXIS_H));
  return calls * slide_cycles(j, slides(&j->axes[AXIS_W]), true, size) + copies;
}

static void reserve_lanewise(weight_plan *p) {
  int64_t *total = &p->base.thread_bytes;
  p->strip_at = reserve(total, largest_strip(p, lane_channels(p)).bytes);
  p->gradient_at =
      reserve(total, p->block_pixels * odd_lines(p->columns.size * size_of(p->base.job.sum_type)));
  p->batch_at = reserve(total, TAP_ROWS * p->block_pixels / p->blocks.size[AXIS_W] *
                                   (int64_t)sizeof(offset_pair));
}

static const char *propose_lanewise(const job *j, proposals *list) {
  if (lanewise_obstacle(j)) return lanewise_obstacle(j);
  const int64_t growth = min64(j->axes[AXIS_H].step * j->axes[AXIS_W].step, 4);
  const int64_t columns = even_piece(j->groups * j->outputs, j->traits & SOURCE_PLANAR ? 32 : 192,
                                     lane_groups_of(j).outputs);
  const int64_t pixels =
      clamp64(this_cpu()->l2_bytes / 6 / (columns * size_of(j->sum_type)) / growth, 16,
              is_reread(j) ? this_cpu()->l1_bytes / (4 * j->vectors->lanes * size_of(j->sum_type))
                           : MAX_TERMS);
  propose(list,
          (config){{(int)pixels, (int)(j->axes[AXIS_H].taps > 1 ? max64(pixels / 8, 56) : pixels),
                    (int)columns}});
  return NULL;
}

static const char *prepare_lanewise(plan *base) {
  static const weight_method method = {accumulate_lanewise, weight_prefetch_pixels, lanewise_cycles,
                                       reserve_lanewise};
  weight_plan *p = (weight_plan *)base;
  const job *j = &base->job;
  p->method = &method, p->column_unit = lane_groups_of(j).outputs;

  p->form = (strip_form){.type = j->sum_type,
                         .run_axis = AXIS_W,
                         .even_taps = true,
                         .pads_itself = fills_vectors(j) && !is_reread(j)};
  cut_work(p, true, j->inputs, MAX_TERMS, 1);
  const char *reason = weight_fit_strip(p, lane_channels(p));
  return reason ? reason : weight_prepare(p, SPLITS);
}

const solver lanewise_weights = {
    "lanewise",
    JOB_WEIGHTS,
    false,
    {{"pixels", 1, MAX_TERMS}, {"width", 1, MAX_TERMS}, {"columns", 1, 512}, SPLITS_KNOB},
    propose_lanewise,
    prepare_lanewise};

/* ---- rowwise ------------------------------------------------------------ */

/* The axis whose taps are the accumulators. A flat image has only those along w. */
static int summed_axis(const job *j) {
  return j->axes[AXIS_H].target >= 4 && j->axes[AXIS_H].taps > 1 ? AXIS_H : AXIS_W;
}

/* Each row of dy is padded with zeros to whole vectors. */
static view rows_of_gradient(worker *w, const box *block, columns outputs) {
  const job *j = &w->plan->job;
  const int64_t size = size_of(j->sum_type);
  region r = region_of(block, outputs);
  const view dy = view_of(w->operands->target, &r);
  const int64_t width = r.count[AXIS_W], padded = round_up(width, j->vectors->lanes);
  if (dy.type == j->sum_type && runs_along(&dy, AXIS_W) && padded == width) return dy;
  r.count[AXIS_W] = padded;
  const view copied = pixel_view(w->scratch + plan_of(w)->gradient_at, j->sum_type, r.count, size,
                                 odd_lines(volume_of(r.count) * size));
  if (padded > width) memset(copied.data, 0, (size_t)(outputs.count * copied.stride[AXIS_C]));
  r.count[AXIS_W] = width;
  copy_region(j->isa, &copied, &dy, r.count);
  return copied;
}

/* The kernel's depth runs down h or along w; the batch lists the rest of the block. */
static void list_vectors(const job *j, const box *block, const view *x, const view *dy,
                         offset_pair *batch, product *call) {
  const int axis = summed_axis(j), other = AXIS_H + AXIS_W - axis;
  const int64_t lanes = j->vectors->lanes;
  const int64_t count[] = {[AXIS_H] = block->count[AXIS_H],
                           [AXIS_W] = ceil_div(block->count[AXIS_W], lanes)};
  const offset_pair step[] = {
      [AXIS_H] = {x->stride[AXIS_H], dy->stride[AXIS_H]},
      [AXIS_W] = {lanes * size_of(j->sum_type), lanes * size_of(j->sum_type)}};
  call->depth = count[axis], call->a_step = step[axis].a, call->b_step = step[axis].b;
  call->batch = batch;
  for (int64_t n = 0; n < block->count[AXIS_N]; n++) {
    for (int64_t d = 0; d < block->count[AXIS_D]; d++) {
      for (int64_t i = 0; i < count[other]; i++) {
        batch[call->count++] =
            (offset_pair){n * x->stride[AXIS_N] + d * x->stride[AXIS_D] + i * step[other].a,
                          n * dy->stride[AXIS_N] + d * dy->stride[AXIS_D] + i * step[other].b};
      }
    }
  }
}

static void accumulate_rowwise(worker *w, const weight_work *work) {
  const weight_plan *p = plan_of(w);
  const job *j = &p->base.job;
  const box block = grid_box(&p->blocks, work->block), *taps = &work->taps;
  const int axis = summed_axis(j), other = AXIS_H + AXIS_W - axis;
  const int64_t *tile = work->tile.stride, first = work->outputs.first;
  const columns channels = source_channels(j, work->outputs, taps);
  const strip s = strip_at(w->scratch + p->strip_at, j, &p->form, &block, taps, channels.count);
  strip_gather(&s, j, w->operands, channels);
  strip_clear_tails(&s);
  const view dy = rows_of_gradient(w, &block, work->outputs);
  lane_product lanes = {WHOLE_WINDOW, .product = {.m = taps->count[axis],
                                                  .n = j->vectors->lanes,
                                                  .a_row = tap_step(&s, j, taps, axis),
                                                  .c_row = tile[axis],
                                                  .add = work->add,
                                                  .ahead = &w->ahead}};
  product *call = &lanes.product;
  list_vectors(j, &block, &s.pixels, &dy, (offset_pair *)(w->scratch + p->batch_at), call);
  for (int64_t k = 0; k < work->outputs.count; k++) {
    call->b = dy.data + k * dy.stride[AXIS_C];
    for (int64_t input = 0; input < taps->count[AXIS_INPUTS]; input++) {
      const char *plane =
          s.pixels.data + (((first + k) / j->outputs - first / j->outputs) * j->inputs + input) *
                              s.pixels.stride[AXIS_C];
      for (int64_t d = 0; d < taps->count[AXIS_D]; d++) {
        for (int64_t i = 0; i < taps->count[other]; i++) {
          call->a = plane + strip_tap(&s, j, AXIS_D, taps->start[AXIS_D] + d) +
                    strip_tap(&s, j, other, taps->start[other] + i);
          call->c = work->tile.data + k * tile[AXIS_OUTPUTS] + input * tile[AXIS_INPUTS] +
                    d * tile[AXIS_D] + i * tile[other];
          j->vectors->slide(&lanes, SLIDE_TOTAL);
        }
      }
    }
  }
}

static int64_t block_vectors(const weight_plan *p) {
  const int64_t width = p->blocks.size[AXIS_W];
  return p->block_pixels / width * ceil_div(width, p->base.job.vectors->lanes);
}

static double rowwise_cycles(const weight_plan *p) {
  const job *j = &p->base.job;
  const int axis = summed_axis(j);
  const int64_t *taps = p->tiles.size, lanes = j->vectors->lanes;
  const int64_t depth =
      axis == AXIS_H ? p->blocks.size[AXIS_H] : ceil_div(p->blocks.size[AXIS_W], lanes);
  const call_size size = {taps[axis], lanes, block_vectors(p) / depth, depth, true};
  const double call = slide_cycles(j, axis == AXIS_H && slides(&j->axes[AXIS_H]), true, size) +
                      12 * (double)taps[axis];
  const strip s = largest_strip(p, gathered_channels(p));
  return (double)(volume_of(taps) / taps[axis] * p->columns.size) * call +
         strip_cycles(j, &s, s.channels) + gradient_cycles(p, p->blocks.size[AXIS_W]);
}

static void reserve_rowwise(weight_plan *p) {
  const job *j = &p->base.job;
  int64_t *total = &p->base.thread_bytes;
  p->strip_at = reserve(total, largest_strip(p, gathered_channels(p)).bytes);
  p->gradient_at = reserve(total, p->columns.size * odd_lines(block_vectors(p) * j->vectors->lanes *
                                                              size_of(j->sum_type)));
  p->batch_at = reserve(total, block_vectors(p) * (int64_t)sizeof(offset_pair));
}

static const char *propose_rowwise(const job *j, proposals *list) {
  if (j->outputs > 8 && j->inputs > 1) return "groups have more than 8 output channels";
  /* One channel of x and one of dy should stay in L1 while the taps pass over them. */
  const int64_t lanes = j->vectors->lanes, size = size_of(j->sum_type),
                inputs = min64(j->inputs, MAX_SPANNED_INPUTS);
  const int64_t groups = j->traits & SOURCE_PLANAR ? 1 : clamp64(lanes / inputs, 1, j->groups);
  const int64_t growth = min64(j->axes[AXIS_H].step * j->axes[AXIS_W].step, 4),
                outputs = min64(j->outputs, 32);
  const int64_t pixels =
      clamp64(this_cpu()->l2_bytes / 4 / (groups * (inputs * growth + outputs) * size), 4 * lanes,
              this_cpu()->l1_bytes / 2 / size);
  const int64_t width = summed_axis(j) == AXIS_H ? max64(pixels / 24, 4 * lanes) : pixels;
  propose(list, (config){{(int)pixels, (int)width, (int)(groups * outputs)}});
  return NULL;
}

static const char *prepare_rowwise(plan *base) {
  static const weight_method method = {accumulate_rowwise, weight_prefetch_pixels, rowwise_cycles,
                                       reserve_rowwise};
  weight_plan *p = (weight_plan *)base;
  const job *j = &base->job;
  p->method = &method, p->column_unit = 1, p->may_leak = true;
  p->form =
      (strip_form){.type = j->sum_type, .planar = true, .run_axis = AXIS_W, .even_taps = true};
  const bool spans_groups = j->inputs <= MAX_SPANNED_INPUTS;
  /* A narrow image fills few lanes of each vector, and so makes more terms of a lane's sum. */
  const int64_t filled =
      min64(j->axes[AXIS_W].target, min64(base->config.value[WIDTH], j->vectors->lanes));
  cut_work(p, spans_groups,
           spans_groups ? j->inputs : even_piece(j->inputs, MAX_SPANNED_INPUTS, 16),
           MAX_TERMS * filled, j->vectors->lanes);
  const char *reason = weight_fit_strip(p, gathered_channels(p));
  return reason ? reason : weight_prepare(p, SPLITS);
}

const solver rowwise_weights = {
    "rowwise",       JOB_WEIGHTS,
    false,           {{"pixels", 1, 8192}, {"width", 1, 8192}, {"columns", 1, 64}, SPLITS_KNOB},
    propose_rowwise, prepare_rowwise};

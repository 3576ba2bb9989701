/* The weight gradient as batch-reduce GEMM over a block's pixels.
 *
 *   dw[tap][input][output] += sum over pixels of packed input[tap, pixel][input] *
 * dy[pixel][output]
 *
 * Rows are inputs, lanes are outputs, and the batch runs over the block's image rows.
 * With pairs, the depth must be adjacent in A and paired in B: the packed input is planar,
 * and dy is interleaved two pixels at a time.
 *
 * For few outputs the operands swap: rows are outputs, and lanes are inputs. */
#include "gradient_panels.h"
#include "platform/cpu.h"

enum { VECTORS, PIXELS, INPUTS, COLUMNS, FLAT, PLANAR, SWAP, SPLITS };

PLAN_FITS(weight_plan);

static packed_input find_input(worker *w, const box *block, const weight_work *work) {
  const weight_plan *p = (const weight_plan *)w->plan;
  const job *j = &p->base.job;
  const columns channels = source_channels(j, work->outputs, &work->taps);
  packed_input s;
  /* In place, a long pitch between pixels would fall on few cache sets. */
  const bool close =
      abs64(w->operands->source.stride[AXIS_W]) * j->axes[AXIS_W].step <= 4 * CACHE_LINE;
  const bool readable = p->inputs_are_lanes ? channels.count % j->vectors->lanes == 0 : close;
  if (p->base.gemm->per_lane == 1 && readable &&
      input_in_place(&s, j, w->operands, &p->layout, block, &work->taps, channels))
    return s;
  s = input_of(w->scratch + p->input_at, j, &p->layout, block, &work->taps, channels.count);
  s.whole_vectors = p->inputs_are_lanes;
  pack_input(&s, j, w->operands, channels);
  return s;
}

/* Lists the runs in which taps (d, h) see more than padding. */
static int64_t list_runs(const weight_plan *p, const gradient_layout *g, const packed_input *s,
                         const box *block, const int64_t tap[4], offset_pair *batch) {
  int64_t count = 0, at[4] = {0};
  for (int64_t run = 0; run < g->runs; run++) {
    bool inside = true;
    int64_t offset = 0, gradient = 0;
    for (int axis = 0; axis < p->layout.run_axis; axis++) {
      inside &= sees_source(&p->base.job.axes[axis], block->start[axis] + at[axis], tap[axis]);
      offset += at[axis] * s->pixels.stride[axis], gradient += at[axis] * g->run_stride[axis];
    }
    if (inside)
      batch[count++] =
          p->inputs_are_lanes ? (offset_pair){gradient, offset} : (offset_pair){offset, gradient};
    for (int axis = p->layout.run_axis - 1; axis >= 0 && ++at[axis] == block->count[axis]; axis--)
      at[axis] = 0;
  }
  return count;
}

/* Where one tap's inputs continue into the next's, a row of taps is one tall GEMM. */
typedef struct merged_taps {
  int64_t count;
  int64_t pitch; /* of the GEMM's rows in the packed input */
} merged_taps;

static merged_taps merged_taps_of(const weight_plan *p, const packed_input *s, const box *taps) {
  const job *j = &p->base.job;
  const merged_taps alone = {1, s->pixels.stride[AXIS_C]};
  const int64_t inputs = taps->count[AXIS_INPUTS], count = taps->count[AXIS_W];
  if (!p->taps_outermost || count == 1) return alone;
  const bool any_pitch = inputs == 1 && !p->inputs_are_lanes;
  const int64_t pitch = any_pitch ? input_tap_step(s, j, taps, AXIS_W) : alone.pitch;
  for (int64_t i = 1; i < count; i++) {
    if (input_tap(s, j, AXIS_W, taps->start[AXIS_W] + i) != i * inputs * pitch) return alone;
  }
  return (merged_taps){count, pitch};
}

/* A run that is one image row starts or ends in padding for the outer taps. */
static bool trims_runs(const weight_plan *p, const merged_taps *merged) {
  return merged->count == 1 && p->base.gemm->per_lane == 1 && p->layout.run_axis == AXIS_W;
}

static void trim_run(const weight_plan *p, const box *block, int64_t tap, product *call) {
  const interval seen =
      positions_seeing(&p->base.job.axes[AXIS_W], tap, block->start[AXIS_W], call->depth);
  call->depth = seen.count;
  call->a += seen.skipped * call->a_step, call->b += seen.skipped * call->b_step;
}

/* The transpose of a product, but for its batch. */
static product swapped(const weight_plan *p, product call, const view *sums) {
  const product given = call;
  call.a = given.b, call.m = given.n, call.a_step = given.b_step;
  call.b = given.a, call.n = given.m, call.b_step = given.a_step;
  call.b_panel = p->vectors * p->base.gemm->lanes * given.a_row;
  call.c_row = sums->stride[AXIS_OUTPUTS];
  return call;
}

static void accumulate(worker *w, const weight_work *work) {
  const weight_plan *p = (const weight_plan *)w->plan;
  const job *j = &p->base.job;
  const gemm_kernels *gemm = p->base.gemm;
  const box block = grid_box(&p->blocks, work->block), *taps = &work->taps;
  gradient_layout g = gradient_layout_of(p, block.count);
  const packed_input s = find_input(w, &block, work);
  const char *gradient = find_gradient_panels(w, &g, &block, work);
  const merged_taps merged = merged_taps_of(p, &s, taps);
  offset_pair *batch = (offset_pair *)(w->scratch + p->batch_at);
  product rows = {.batch = batch,
                  .m = merged.count * taps->count[AXIS_INPUTS],
                  .depth = g.depth / gemm->per_lane,
                  .a_row = merged.pitch,
                  .a_step = gemm->per_lane * s.pixels.stride[AXIS_W],
                  .b_step = gemm->per_lane * g.row,
                  .c_row = work->sums.stride[AXIS_INPUTS],
                  .vectors = p->vectors,
                  .add = work->add,
                  .ahead = &w->ahead};
  for (int64_t row = 0; row < taps->count[AXIS_D] * taps->count[AXIS_H]; row++) {
    const int64_t d = row / taps->count[AXIS_H], h = row % taps->count[AXIS_H];
    const int64_t tap[4] = {0, taps->start[AXIS_D] + d, taps->start[AXIS_H] + h};
    rows.count = list_runs(p, &g, &s, &block, tap, batch);
    rows.a = s.pixels.data + input_tap(&s, j, AXIS_D, tap[AXIS_D]) +
             input_tap(&s, j, AXIS_H, tap[AXIS_H]);
    rows.c = work->sums.data + d * work->sums.stride[AXIS_D] + h * work->sums.stride[AXIS_H];
    for (int64_t done = 0; done < work->outputs.count; done += g.panel) {
      for (int64_t i = 0; i < taps->count[AXIS_W]; i += merged.count) {
        product call = rows;
        call.a += input_tap(&s, j, AXIS_W, taps->start[AXIS_W] + i);
        call.b = gradient + done / g.panel * g.panel_bytes;
        call.c += i * work->sums.stride[AXIS_W] + done * work->sums.stride[AXIS_OUTPUTS];
        call.n = min64(work->outputs.count - done, g.panel);
        if (trims_runs(p, &merged)) trim_run(p, &block, taps->start[AXIS_W] + i, &call);
        if (p->inputs_are_lanes) call = swapped(p, call, &work->sums);
        gemm->multiply(&call);
      }
    }
  }
}

static double cycles(const weight_plan *p) {
  const job *j = &p->base.job;
  const gradient_layout g = gradient_layout_of(p, p->blocks.size);
  const box taps = largest_box(&p->chunks);
  const int64_t inputs = taps.count[AXIS_INPUTS];
  const packed_input s = weight_largest_input(p, inputs);
  const merged_taps merged = merged_taps_of(p, &s, &taps);
  double calls = (double)(volume_from(taps.count, AXIS_D) / merged.count);
  for (int axis = AXIS_D; axis <= AXIS_W; axis++) {
    if (axis < p->layout.run_axis || (axis == AXIS_W && trims_runs(p, &merged)))
      calls *= inside_share(&j->axes[axis]);
  }
  call_size size = {merged.count * inputs, p->columns.size, g.runs,
                    g.depth / p->base.gemm->per_lane, false};
  double source = input_cycles(j, &s, inputs),
         gradient = weight_gradient_cycles(p, volume_from(p->blocks.size, AXIS_H), false);
  if (j->type == j->sum_type && !(j->traits & TARGET_PLANAR) && gradient_is_read_rarely(p))
    gradient = 0;
  if (p->inputs_are_lanes) {
    size.n = size.m, size.m = p->columns.size, size.misaligned = merged.count > 1;
    if (p->layout.pads_itself && j->type == j->sum_type && !(j->traits & SOURCE_PLANAR) &&
        inputs % j->vectors->lanes == 0)
      source = 0;
  }
  return calls * gemm_cycles(j, p->base.gemm, p->vectors, size) + source + gradient;
}

static void reserve_scratch(weight_plan *p) {
  const job *j = &p->base.job;
  const gradient_layout g = gradient_layout_of(p, p->blocks.size);
  int64_t *total = &p->base.thread_bytes;
  p->input_at = reserve(total, weight_largest_input(p, p->chunks.size[AXIS_INPUTS]).bytes);
  p->gradient_at = reserve(total, ceil_div(p->columns.size, g.panel) * g.panel_bytes);
  p->batch_at = reserve(total, g.runs * (int64_t)sizeof(offset_pair));
  if (p->base.gemm->per_lane > 1)
    p->gathered_at = reserve(total, p->block_pixels * p->columns.size * size_of(j->type));
}

/* Under this many inputs, one tap is too short for a register tile to use its rows well. */
enum { FEW_INPUTS = 32 };

/* The inputs of one GEMM, with those of the taps that merge with them. */
static int64_t merged_inputs(const job *j, int64_t most) {
  return min64(j->inputs * (j->inputs < FEW_INPUTS ? j->axes[AXIS_W].taps : 1), most);
}

/* Where outputs would leave an eighth of the lanes or more unused, inputs may fill them. */
static void propose_swapped(const job *j, proposals *list) {
  const int64_t lanes = j->vectors->lanes, inputs = even_piece(j->inputs, 256, 16);
  if (8 * j->outputs > 7 * round_up(j->outputs, lanes) || j->inputs <= j->outputs) return;
  int vectors;
  rank_tile_widths(j, j->vectors->gemm, j->outputs, merged_inputs(j, inputs), &vectors, 1);
  /* A block's source is read again for each tap, from L2. */
  const int64_t growth = source_growth(j);
  const int64_t pixels =
      clamp64(this_cpu()->l2_bytes / 4 / (inputs * growth * size_of(j->sum_type)), 32, 256);
  propose(list, (config){{vectors, (int)pixels, (int)inputs, (int)j->outputs, least_flat(j), false,
                          true}});
}

static const char *propose_direct(const job *j, proposals *list) {
  const gemm_kernels *gemm = best_gemm(j);
  /* The tile takes a quarter of L2, and is about square. One tap's is larger, to copy less. */
  const int64_t elements = this_cpu()->l2_bytes / 4 / size_of(j->sum_type),
                taps = min64(taps_of(j), 32);
  const int64_t columns = min64(j->outputs, taps > 1 ? 128 : 256),
                inputs = taps > 1 ? clamp64(elements / (columns * taps), 32, 256) : 256;
  int pixels = (j->inputs < FEW_INPUTS ? MAX_TERMS : MAX_TERMS / 2) * gemm->per_lane;
  /* One tap reads its copies so briefly that they and the next block's lines must share L2. */
  if (taps == 1 && gemm->per_lane == 1 && !(j->traits & SOURCE_PLANAR) &&
      pixels * (min64(inputs, j->inputs) + columns) > 2 * elements)
    pixels /= 2;
  int widths[MAX_VECTORS], proposed = 0;
  const int ranked =
      rank_tile_widths(j, gemm, merged_inputs(j, inputs), j->outputs, widths, MAX_VECTORS);
  for (int i = 0; i < ranked && proposed < 2; i++) {
    /* A step takes one cache line of the packed input however few rows use it, so tiles must be
     * tall. */
    if (gemm->rows[widths[i]] < 6 && j->inputs >= FEW_INPUTS) continue;
    proposed++;
    for (int flat = least_flat(j); flat <= most_flat(j); flat++) {
      for (int planar = gemm->per_lane > 1;
           planar <= (gemm->per_lane > 1 || j->traits & SOURCE_PLANAR); planar++) {
        propose(list, (config){{widths[i], pixels, (int)inputs,
                                (int)round_up(columns, widths[i] * gemm->lanes), flat, planar}});
      }
    }
  }
  propose_swapped(j, list);
  return NULL;
}

static const char *prepare_direct(plan *base) {
  static const weight_method method = {accumulate, weight_prefetch_pixels, cycles, reserve_scratch};
  weight_plan *p = (weight_plan *)base;
  const job *j = &base->job;
  const int *value = base->config.value;
  const gemm_kernels *gemm = base->gemm = value[SWAP] ? j->vectors->gemm : best_gemm(j);
  if (!gemm->rows[value[VECTORS]]) return "this ISA has no register tile that wide";
  if (gemm->per_lane > 1 && !value[PLANAR]) return "pairs need a planar packed input";
  if (value[SWAP] && value[PLANAR]) return "lanes of inputs need a packed input that is not planar";
  p->method = &method, p->vectors = value[VECTORS], p->inputs_are_lanes = value[SWAP];
  p->column_unit = value[SWAP] ? even_piece(j->outputs, 2 * gemm->rows[p->vectors], 1)
                               : p->vectors * gemm->lanes;
  p->may_cut_taps = true, p->may_leak = gemm->per_lane > 1,
  p->taps_outermost = j->inputs < FEW_INPUTS;
  const int64_t inputs = min64(even_piece(j->inputs, value[INPUTS], 16), j->inputs);
  weight_cut_filter(p, false, inputs, value[COLUMNS]);
  p->layout = (input_layout){
      .type = gemm->type, .planar = value[PLANAR], .run_axis = run_axis_of(j, value[FLAT])};
  p->layout.pads_itself = !p->layout.planar && p->layout.run_axis == AXIS_W && !p->taps_outermost;
  const int64_t pixels = min64(value[PIXELS], MAX_TERMS * gemm->per_lane);
  weight_cut_pixels(p, pixels, j->axes[AXIS_H].taps > 1 ? max64(pixels / 4, 56) : pixels,
                    gemm->depth_unit);
  p->multiplies_per_weight /= gemm->per_lane;
  const char *reason = weight_fit_input(p, inputs);
  return reason ? reason : weight_prepare(p, SPLITS);
}

const solver direct_weights = {"direct",
                               JOB_WEIGHTS,
                               false,
                               {{"vectors", 1, MAX_VECTORS},
                                {"pixels", 8, 1024},
                                {"inputs", 16, 512},
                                {"columns", 1, 512},
                                {"flat", 0, 2},
                                {"planar", 0, 1},
                                {"swap", 0, 1},
                                SPLITS_KNOB},
                               propose_direct,
                               prepare_direct};

#include "nest.h"

#include "exact.h"
#include "solvers/shared/epilogue.h"
#include "solvers/shared/pairs.h"
#include "tensor/copy.h"

enum {
  ROUND = 128,         /* the most blocks in a thread's sums before they are added to the partial */
  TASKS_WANTED = 128,  /* two each for 64 cores */
  SPLIT_PIXELS = 1024, /* at least; then a partial's traffic is about 1% of the work */
  PARTIAL_BYTES = 16 * MIB
};

static const weight_plan *plan_of(const worker *w) { return (const weight_plan *)w->plan; }

/* ---- Sums --------------------------------------------------------------- */

/* Sums lie as dw does, but for the lanes: the final transpose then has long lines. */
static view sums_view(const worker *w, char *data, const int64_t count[4], int64_t pitch) {
  const weight_plan *p = plan_of(w);
  const view *dw = &w->operands->filter;
  const pyconv_dtype type = p->base.job.sum_type;
  if (p->cut.sums == SUMS_INPUTS_ADJACENT) {
    view v = pixel_view(data, type, count, count[AXIS_INPUTS] * size_of(type),
                        volume_of(count) * size_of(type));
    v.stride[AXIS_INPUTS] = size_of(type);
    return v;
  }
  if (p->cut.sums == SUMS_LIKE_DW && abs64(dw->stride[AXIS_W]) < abs64(dw->stride[AXIS_INPUTS])) {
    return pixel_view(data, type, count, pitch, size_of(type));
  }
  view v = pixel_view(data, type, count, count[AXIS_INPUTS] * pitch, size_of(type));
  v.stride[AXIS_INPUTS] = pitch;
  return v;
}

static int64_t sums_pitch(const weight_plan *p) {
  const int64_t line = p->cut.columns.size * size_of(p->base.job.sum_type);
  return line > CACHE_LINE ? odd_lines(line) : line;
}

static view partial_of(const worker *w, int64_t split, const region *r) {
  const weight_plan *p = plan_of(w);
  const job *j = &p->base.job;
  char *data = w->operands->shared + p->partials_at + split * p->partial_bytes;
  return view_of(
      sums_view(w, data, p->cut.chunks.extent, j->groups * j->outputs * size_of(j->sum_type)), r);
}

static void store_gradient(worker *w, const box *taps, columns outputs, const view *sums) {
  const weight_plan *p = plan_of(w);
  const region r = region_of(taps, outputs);
  const view to = view_of(w->operands->filter, &r);
  if (p->cut.method->may_leak) mend_weights(w, p->exact_at, taps, outputs, sums);
  apply_epilogue(&p->base.job, &to, sums, r.count,
                 &(epilogue){.addend = w->operands->accumulate ? &to : NULL,
                             .spare = w->scratch + p->spare_at});
}

/* ---- Tasks -------------------------------------------------------------- */

static bool sums_bias(const weight_plan *p) {
  return p->cut.method->on_pixels && !p->base.job.bias_of_source;
}

static int64_t first_block(const weight_plan *p, int64_t split) {
  return split * p->cut.blocks.total / p->splits;
}

/* Tasks run through the chunks, then the ranges, then the splits. */
static weight_work first_work(const weight_plan *p, int64_t task) {
  const int64_t rest = task / p->cut.chunks.total;
  return (weight_work){.block = first_block(p, rest / p->cut.columns.total),
                       .taps = grid_box(&p->cut.chunks, task % p->cut.chunks.total),
                       .outputs = grid_columns(&p->cut.columns, rest % p->cut.columns.total)};
}

static void prefetch_next(worker *w, int64_t task, const weight_work *work, int64_t end) {
  const weight_plan *p = plan_of(w);
  weight_work next = *work;
  prefetch_clear(w);
  if (++next.block == end) {
    const region r = region_of(&work->taps, work->outputs);
    if (!p->has_partials) prefetch_view(w, view_of(w->operands->filter, &r), r.count, WHOLE);
    next = first_work(p, task + 1);
  }
  if (next.block < p->cut.blocks.total) p->cut.method->prefetch(w, &next);
  prefetch_over(w, volume_of(work->taps.count) * work->outputs.count *
                       p->cut.multiplies_per_weight / p->base.job.vectors->lanes);
}

static void sum_task(worker *w, int64_t task) {
  const weight_plan *p = plan_of(w);
  const int64_t split = task / p->cut.chunks.total / p->cut.columns.total,
                end = first_block(p, split + 1);
  weight_work work = first_work(p, task);
  const int64_t first = work.block;
  const region r = region_of(&work.taps, work.outputs);
  work.sums = sums_view(w, w->scratch + p->sums_at, r.count, sums_pitch(p));
  const bool with_bias = w->operands->bias.data && sums_bias(p) && task % p->cut.chunks.total == 0;
  if (with_bias) bias_start(w, &p->bias, split, work.outputs);
  if (first == end) clear_region(p->base.job.isa, &work.sums, r.count);
  for (; work.block < end; work.block++) {
    const int64_t done = work.block - first;
    if (done && w->should_stop(w)) return;
    work.add = done % p->round > 0;
    if (prefetches(w)) prefetch_next(w, task, &work, end);
    p->cut.method->accumulate(w, &work);
    if (with_bias) {
      const box block = grid_box(&p->cut.blocks, work.block);
      bias_add(w, &p->bias, split, &block, work.outputs);
    }
    if (p->has_partials && (work.block + 1 == end || (done + 1) % p->round == 0)) {
      const view partial = partial_of(w, split, &r);
      apply_epilogue(&p->base.job, &partial, &work.sums, r.count,
                     &(epilogue){.addend = done >= p->round ? &partial : NULL,
                                 .spare = w->scratch + p->spare_at});
    }
  }
  if (!p->has_partials) store_gradient(w, &work.taps, work.outputs, &work.sums);
}

static void reduce_task(worker *w, int64_t task) {
  const weight_plan *p = plan_of(w);
  const box taps = grid_box(&p->slices, task % p->slices.total);
  const columns outputs = grid_columns(&p->cut.columns, task / p->slices.total);
  const region r = region_of(&taps, outputs);
  const view sums = sums_view(w, w->scratch + p->sums_at, r.count, sums_pitch(p));
  for (int64_t split = 0; split < p->splits; split++) {
    const view partial = partial_of(w, split, &r);
    apply_epilogue(&p->base.job, &sums, &partial, r.count,
                   &(epilogue){.addend = split ? &sums : NULL});
  }
  store_gradient(w, &taps, outputs, &sums);
}

static void bias_task(worker *w, int64_t task) { bias_sum_task(w, &plan_of(w)->bias, task); }
static void store_bias_task(worker *w, int64_t task) {
  bias_store_task(w, &plan_of(w)->bias, task);
}

/* ---- The plan ----------------------------------------------------------- */

static int64_t choose_splits(const weight_plan *p) {
  const job *j = &p->base.job;
  const int64_t bytes = p->partial_bytes + j->groups * j->outputs * (int64_t)sizeof(double);
  int64_t most = ceil_div(TASKS_WANTED, p->cut.chunks.total * p->cut.columns.total);
  /* Pairs multiply faster, and so need longer splits. Short ones are better than idle threads. */
  const int64_t pixels = p->cut.blocks.total * p->cut.block_pixels /
                         (p->base.gemm && takes_pairs(p->base.gemm) ? 4 : 1);
  const int64_t for_few_threads =
      min64(4 * pixels / SPLIT_PIXELS, 4 / (p->cut.chunks.total * p->cut.columns.total));
  most = min64(most, min64(max64(pixels / SPLIT_PIXELS, for_few_threads), p->cut.blocks.total));
  most = min64(most, PARTIAL_BYTES / bytes + 2);
  int64_t splits = 1; /* a power of two divides evenly among most thread counts */
  while (2 * splits <= most) splits *= 2;
  return splits;
}

static int64_t task_count(const weight_plan *p) {
  return p->splits * p->cut.chunks.total * p->cut.columns.total;
}

static grid with_inputs(const grid *chunks, int64_t most, int64_t unit) {
  const int64_t *size = chunks->size;
  return grid_with(chunks->extent,
                   (int64_t[]){min64(even_piece(chunks->extent[AXIS_INPUTS], most, unit), size[0]),
                               size[1], size[2], size[3]});
}

/* Rows of taps stay whole for as long as they can. */
static grid with_fewer_taps(const grid *chunks) {
  box size = largest_box(chunks);
  int axis = AXIS_D;
  while (size.count[axis] == 1) axis++;
  size.count[axis] = ceil_div(size.count[axis], 2);
  return grid_with(chunks->extent, size.count);
}

/* Squarer sums gather less for each multiply. Returns false where nothing is left to cut. */
static bool cut_finer(weight_plan *p, bool taps_too) {
  const job *j = &p->base.job;
  weight_settings *cut = &p->cut;
  const int64_t inputs = cut->chunks.size[AXIS_INPUTS];
  const int64_t unit = max64(cut->input_unit, 16);
  const bool cut_inputs = cut->finest_cut >= CUT_INPUTS && inputs >= 2 * unit,
             cut_columns = cut->columns.size > cut->column_unit;
  if (cut_inputs && (!cut_columns || inputs > cut->columns.size))
    cut->chunks = with_inputs(&cut->chunks, round_up(inputs / 2, unit), unit);
  else if (cut_columns)
    cut->columns =
        column_grid_of(j, cut->columns.span > j->outputs, cut->columns.size / 2, cut->column_unit);
  else if (taps_too && cut->finest_cut == CUT_TAPS && volume_from(cut->chunks.size, AXIS_D) > 1)
    cut->chunks = with_fewer_taps(&cut->chunks);
  else return false;
  return true;
}

static void share_among_threads(weight_plan *p, double cycles) {
  const int threads = p->base.threads;
  while (!balances(task_count(p), threads, cycles) && cut_finer(p, task_count(p) < threads)) {
  }
}

static void reserve_thread_scratch(weight_plan *p) {
  plan *base = &p->base;
  const int64_t sums_bytes = volume_of(p->cut.chunks.size) * sums_pitch(p);
  base->thread_bytes = 0;
  p->sums_at = reserve(&base->thread_bytes, sums_bytes);
  p->spare_at = reserve(&base->thread_bytes, sums_bytes);
  if (p->cut.method->may_leak) p->exact_at = exact_reserve(base);
  p->cut.method->reserve(p);
  if (p->cut.method->prefetch) prefetch_plan(base, p->cut.method->need);
}

static double block_cycles(const weight_plan *p) {
  const double chunks = (double)weights_of(&p->base.job) /
                        (double)(volume_of(p->cut.chunks.size) * p->cut.columns.size);
  return chunks * (double)p->cut.blocks.total * grid_fullness(&p->cut.blocks) *
         (p->cut.method->cycles(p) + costs()->nest.weight_block) * raggedness(&p->cut.columns);
}

const char *weight_prepare(weight_plan *p, int splits_knob) {
  plan *base = &p->base;
  const job *j = &base->job;
  const int64_t size = size_of(j->sum_type), weights = weights_of(j);
  p->partial_bytes = odd_lines(weights * size);
  int *splits = &base->config.value[splits_knob];
  if (!*splits) *splits = (int)choose_splits(p);
  p->splits = clamp64(*splits, 1, p->cut.blocks.total);
  p->round = clamp64(MAX_TERMS / max64(p->cut.visits, 1), 1, ROUND);
  p->has_partials = p->splits > 1 || p->cut.blocks.total > p->round;
  const double per_split = costs()->copy.gradient * (double)weights,
               reducing = p->has_partials ? per_split * (double)p->splits : 0;
  if (base->threads > 1) {
    const double cycles = block_cycles(p) + per_split;
    limit_threads(base, cycles + reducing);
    share_among_threads(p, cycles);
  }

  if (p->has_partials) p->partials_at = reserve(&base->shared_bytes, p->splits * p->partial_bytes);
  do reserve_thread_scratch(p);
  while (base->thread_bytes > thread_budget(base) && cut_finer(p, false));

  add_stage(base, sum_task, task_count(p), ALWAYS, block_cycles(p) + per_split);
  if (p->has_partials) {
    const int64_t cuts = ceil_div(4 * base->threads, p->cut.chunks.total * p->cut.columns.total);
    p->slices = with_inputs(&p->cut.chunks, ceil_div(p->cut.chunks.size[AXIS_INPUTS], cuts),
                            base->threads < MANY_THREADS ? 16 : 2);
    add_stage(base, reduce_task, p->slices.total * p->cut.columns.total, ALWAYS, reducing);
  }
  if (sums_bias(p)) bias_reserve(base, &p->bias, p->splits);
  else add_stage(base, bias_task, bias_plan_sums(base, &p->bias), IF_BIAS, 0);
  add_stage(base, store_bias_task, bias_store_tasks(&p->bias), IF_BIAS, 0);
  return NULL;
}

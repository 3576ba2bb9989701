#include "bias.h"

#include "solvers/shared/epilogue.h"
#include "tensor/copy.h"
#include "tensor/loops.h"

/* The pieces that are summed at a time, sized for L1 and L2. */
enum { PIECE = 16384, PIECE_CHANNELS = 64, PLANAR_PIECE_CHANNELS = 4, STORED_CHANNELS = PIECE / 2 };

void bias_reserve(plan *p, bias_plan *b, int64_t splits) {
  const job *j = &p->job;
  b->side = j->bias_of_source ? SOURCE : TARGET;
  b->channels = j->groups * (j->bias_of_source ? j->inputs : j->outputs), b->splits = splits;
  b->totals_at = reserve(&p->shared_bytes, splits * b->channels * (int64_t)sizeof(double));
  b->buffer_at = reserve(&p->thread_bytes, PIECE * size_of(j->sum_type));
}

static bool dy_is_planar(const job *j) {
  return j->traits & (j->bias_of_source ? SOURCE_PLANAR : TARGET_PLANAR);
}

int64_t bias_plan_sums(plan *p, bias_plan *b) {
  enum { BLOCK = 4096, MAX_SPLITS = 64, MAX_TOTALS = MIB / 2 };
  const job *j = &p->job;
  int64_t extent[4];
  for (int axis = 0; axis < 4; axis++)
    extent[axis] = j->bias_of_source ? j->axes[axis].source : j->axes[axis].target;
  b->blocks = grid_by_volume(extent, BLOCK);
  const int64_t channels = j->groups * max64(j->inputs, j->outputs);
  bias_reserve(p, b, clamp64(b->blocks.total, 1, min64(MAX_SPLITS, MAX_TOTALS / channels)));
  b->range = dy_is_planar(j) ? 16 : 256;
  return b->splits * ceil_div(b->channels, b->range);
}

typedef struct adder {
  void (*kernel)(const move *, double *);
  move move;
  double *totals;
} adder;

static void add_lines(char *const at[MAX_OPERANDS], void *context) {
  adder *a = context;
  a->move.from = at[0];
  a->kernel(&a->move, a->totals);
}

/* The loops come from the pixel axes alone, so each channel's order is the same in any range. */
static void add_piece(const job *j, const view *dy, const int64_t count[AXES], double *totals) {
  loops nest = {.at = {dy->data}};
  for (int axis = 0; axis < 4; axis++) loops_add(&nest, (loop){count[axis], {dy->stride[axis]}});
  /* The kernel needs adjacent rows or columns, and a broadcast axis has the shortest stride. */
  const int64_t size = size_of(j->sum_type);
  loop rows = runs_along(dy, AXIS_C) ? loops_take_innermost(&nest)
                                     : loops_take(&nest, loops_find(&nest, 0, size));
  if (rows.count == 1) rows.stride[0] = size;
  adder a = {j->vectors->total,
             {.rows = rows.count,
              .from_row = rows.stride[0],
              .cols = count[AXIS_C],
              .from_col = dy->stride[AXIS_C]},
             totals};
  loops_run(&nest, add_lines, &a);
}

static double *totals_of(const worker *w, const bias_plan *b, int64_t split) {
  return (double *)(w->operands->shared + b->totals_at) + split * b->channels;
}

void bias_start(worker *w, const bias_plan *b, int64_t split, columns channels) {
  memset(totals_of(w, b, split) + channels.first, 0, (size_t)channels.count * sizeof(double));
}

void bias_add(worker *w, const bias_plan *b, int64_t split, const box *block, columns channels) {
  const job *j = &w->plan->job;
  const int64_t size = size_of(j->sum_type);
  const bool planar = dy_is_planar(j);
  const int64_t step = planar ? PLANAR_PIECE_CHANNELS : PIECE_CHANNELS;
  double *totals = totals_of(w, b, split) + channels.first;

  const region whole = region_of(block, channels);
  const view dy = view_of(b->side == SOURCE ? w->operands->source : w->operands->target, &whole);
  const bool readable =
      dy.type == j->sum_type &&
      (runs_along(&dy, AXIS_C) || (runs_along(&dy, AXIS_W) && block->count[AXIS_W] > 1));
  const grid pieces = grid_by_volume(block->count, PIECE / step);
  for (int64_t i = 0; i < pieces.total; i++) {
    const box piece = grid_box(&pieces, i);
    for (int64_t done = 0; done < channels.count; done += step) {
      const region r = region_of(&piece, (columns){done, min64(channels.count - done, step)});
      const view given = view_of(dy, &r);
      const view copied =
          pixel_view(w->scratch + b->buffer_at, j->sum_type, r.count, planar ? size : step * size,
                     planar ? PIECE / step * size : size);
      if (!readable) copy_region(j->isa, &copied, &given, r.count);
      add_piece(j, readable ? &given : &copied, r.count, totals + done);
    }
  }
}

void bias_sum_task(worker *w, const bias_plan *b, int64_t task) {
  const int64_t split = task % b->splits, start = task / b->splits * b->range;
  const columns channels = {start, min64(b->channels - start, b->range)};
  bias_start(w, b, split, channels);
  for (int64_t i = split * b->blocks.total / b->splits;
       i < (split + 1) * b->blocks.total / b->splits && !w->should_stop(w); i++) {
    const box block = grid_box(&b->blocks, i);
    bias_add(w, b, split, &block, channels);
  }
}

int64_t bias_store_tasks(const bias_plan *b) { return ceil_div(b->channels, STORED_CHANNELS); }

void bias_store_task(worker *w, const bias_plan *b, int64_t task) {
  const job *j = &w->plan->job;
  const int64_t first = task * STORED_CHANNELS, count = min64(b->channels - first, STORED_CHANNELS),
                size = size_of(j->sum_type);
  double *totals = totals_of(w, b, 0) + first;
  for (int64_t split = 1; split < b->splits; split++) {
    for (int64_t k = 0; k < count; k++) totals[k] += totals[split * b->channels + k];
  }
  const view sums = {w->scratch + b->buffer_at, j->sum_type, .stride[AXIS_C] = size};
  for (int64_t k = 0; k < count; k++) {
    if (size == sizeof(double)) ((double *)sums.data)[k] = totals[k];
    else ((float *)sums.data)[k] = (float)totals[k];
  }
  view to = w->operands->bias;
  advance(&to, AXIS_C, first);
  apply_epilogue(j, &to, &sums, (int64_t[]){1, 1, 1, 1, count},
                 &(epilogue){.addend = w->operands->accumulate ? &to : NULL,
                             .spare = sums.data + STORED_CHANNELS * size});
}

/* ---- As a pass of its own ----------------------------------------------- */

typedef struct sums_plan {
  plan base;
  bias_plan bias;
} sums_plan;

PLAN_FITS(sums_plan);

static void sum_task(worker *w, int64_t task) {
  bias_sum_task(w, &((const sums_plan *)w->plan)->bias, task);
}
static void store_task(worker *w, int64_t task) {
  bias_store_task(w, &((const sums_plan *)w->plan)->bias, task);
}

static const char *propose_sums(const job *j, proposals *list) {
  (void)j;
  propose(list, (config){{0}});
  return NULL;
}

static const char *prepare_sums(plan *p) {
  bias_plan *b = &((sums_plan *)p)->bias;
  const int64_t tasks = bias_plan_sums(p, b);
  const double cycles =
      costs()->copy.bias * (double)volume_of(b->blocks.extent) * (double)b->channels;
  add_stage(p, sum_task, tasks, ALWAYS, cycles);
  add_stage(p, store_task, bias_store_tasks(b), ALWAYS, 0);
  limit_threads(p, cycles);
  return NULL;
}

const solver bias_sums = {
    .name = "sums", .kind = JOB_BIAS, .propose = propose_sums, .prepare = prepare_sums};

#include "exact.h"

#include <math.h>

#include "solvers/shared/epilogue.h"
#include "tensor/loops.h"

/* Four square buffers: two operands, their product, and a sum of products. */
enum { SIDE = 64, RUN = 256 };
enum { LEFT, RIGHT, PARTIAL, TOTAL, BUFFERS };

int64_t exact_reserve(plan *p) {
  return reserve(&p->thread_bytes, BUFFERS * SIDE * SIDE * size_of(p->job.sum_type));
}

typedef struct mender {
  worker *worker;
  const job *job;
  const operands *operands;
  char *scratch;
  int64_t size, terms;
} mender;

static mender mender_of(worker *w, int64_t scratch_at) {
  return (mender){
      w, &w->plan->job, w->operands, w->scratch + scratch_at, size_of(w->plan->job.sum_type), 0};
}

static view buffer(const mender *m, int which, const int64_t count[4]) {
  return pixel_view(m->scratch + which * SIDE * SIDE * m->size, m->job->sum_type, count,
                    SIDE * m->size, m->size);
}

static bool is_finite(const mender *m, const char *at) {
  return m->size == sizeof(float) ? isfinite(*(const float *)at) : isfinite(*(const double *)at);
}

static char *line_of(const view *v, const int64_t count[4], int64_t line) {
  char *data = v->data;
  for (int axis = AXIS_W; axis >= AXIS_N; line /= count[axis--])
    data += line % count[axis] * v->stride[axis];
  return data;
}

typedef struct checker {
  bool (*kernel)(const move *);
  move move;
  bool finite;
} checker;

static void check_lines(char *const at[MAX_OPERANDS], void *context) {
  checker *c = context;
  c->move.from = at[0];
  c->finite = c->finite && c->kernel(&c->move);
}

static bool all_finite(const mender *m, const view *sums, const int64_t count[AXES]) {
  loops nest = {.at = {sums->data}};
  for (int axis = 0; axis < 4; axis++) loops_add(&nest, (loop){count[axis], {sums->stride[axis]}});
  const loop rows = loops_take_innermost(&nest);
  checker c = {m->job->vectors->all_finite,
               {.rows = rows.count, .from_row = rows.stride[0], .cols = count[AXIS_C]},
               true};
  loops_run(&nest, check_lines, &c);
  return c.finite;
}

/* RIGHT too, as it is loaded in whole vectors. */
static void start_sums(mender *m) {
  memset(m->scratch + RIGHT * SIDE * SIDE * m->size, 0, (size_t)(3 * SIDE * SIDE * m->size));
  m->terms = 0;
}

static void flush_sums(const mender *m) {
  const int64_t count[] = {1, 1, 1, SIDE, SIDE};
  const view partial = buffer(m, PARTIAL, count), total = buffer(m, TOTAL, count);
  apply_epilogue(m->job, &total, &partial, count, &(epilogue){.addend = &total});
  memset(partial.data, 0, (size_t)(SIDE * SIDE * m->size));
}

/* PARTIAL += the transpose of LEFT times RIGHT. */
static void add_product(mender *m, int64_t rows, int64_t columns, int64_t depth) {
  const gemm_kernels *gemm = m->job->vectors->gemm;
  const int64_t row = SIDE * m->size;
  gemm->multiply(&(product){.a = m->scratch,
                            .b = m->scratch + RIGHT * SIDE * row,
                            .c = m->scratch + PARTIAL * SIDE * row,
                            .batch = &(offset_pair){0, 0},
                            .count = 1,
                            .m = rows,
                            .n = columns,
                            .depth = depth,
                            .a_row = m->size,
                            .a_step = row,
                            .b_step = row,
                            .b_panel = 2 * gemm->lanes * m->size,
                            .c_row = row,
                            .vectors = 2,
                            .add = true});
  if (++m->terms % RUN == 0) flush_sums(m);
}

static void replace_where_not_finite(const mender *m, const view *sums, const int64_t count[AXES]) {
  flush_sums(m);
  const view total = buffer(m, TOTAL, count);
  for (int64_t line = 0; line < volume_of(count); line++) {
    char *to = line_of(sums, count, line);
    const char *from = line_of(&total, count, line);
    for (int64_t at = 0; at < count[AXIS_C] * m->size; at += m->size) {
      if (!is_finite(m, to + at)) memcpy(to + at, from + at, (size_t)m->size);
    }
  }
}

/* LEFT = what one tap sees of a box of targets, for a box of inputs. */
static void gather_under(const mender *m, const box *targets, const box *tap, int64_t output) {
  const job *j = m->job;
  region from = region_of(targets, source_channels(j, (columns){output, 1}, tap));
  for (int axis = AXIS_D; axis <= AXIS_W; axis++) {
    from.step[axis] = j->axes[axis].step;
    from.start[axis] =
        from.start[axis] * from.step[axis] + tap_offset(&j->axes[axis], tap->start[axis]);
  }
  const view left = buffer(m, LEFT, targets->count);
  gather(j, m->operands, SOURCE, &left, &from);
}

static void sum_weights(mender *m, const box *tap, columns outputs) {
  const grid blocks = pixel_grid(m->job, SIDE, SIDE, 1);
  start_sums(m);
  for (int64_t i = 0; i < blocks.total && !m->worker->should_stop(m->worker); i++) {
    const box targets = grid_box(&blocks, i);
    const region from = region_of(&targets, outputs);
    const view right = buffer(m, RIGHT, targets.count);
    gather_under(m, &targets, tap, outputs.first);
    gather(m->job, m->operands, TARGET, &right, &from);
    add_product(m, tap->count[AXIS_INPUTS], outputs.count, volume_of(targets.count));
  }
}

static void mend(mender *m, const grid *pieces, const int64_t start[4], columns outputs,
                 const view *sums) {
  for (int64_t i = 0; i < pieces->total; i++) {
    for (int64_t done = 0, count; done < outputs.count; done += count) {
      const int64_t left_in_group = m->job->outputs - (outputs.first + done) % m->job->outputs;
      count = min64(min64(outputs.count - done, left_in_group), SIDE);
      box piece = grid_box(pieces, i);
      const region within = region_of(&piece, (columns){done, count});
      const view part = view_of(*sums, &within);
      if (all_finite(m, &part, within.count)) continue;
      for (int axis = 0; axis < 4; axis++) piece.start[axis] += start[axis];
      sum_weights(m, &piece, (columns){outputs.first + done, count});
      replace_where_not_finite(m, &part, within.count);
    }
  }
}

void mend_weights(worker *w, int64_t scratch_at, const box *taps, columns outputs,
                  const view *sums) {
  mender m = mender_of(w, scratch_at);
  if (all_finite(&m, sums, region_of(taps, outputs).count)) return;
  const grid pieces = grid_with(taps->count, (int64_t[]){SIDE, 1, 1, 1});
  mend(&m, &pieces, taps->start, outputs, sums);
}

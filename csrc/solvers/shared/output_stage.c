#include "output_stage.h"

#include "epilogue.h"
#include "tensor/copy.h"

const output_kind straight_output;

void output_reserve(plan *p, int64_t pixels, int64_t columns) {
  const int64_t size = size_of(p->job.sum_type);
  p->output.bias_at = reserve(&p->thread_bytes, columns * size);
  if (p->job.output->reserve) p->job.output->reserve(p, pixels, &columns);
  p->output.spare_at = reserve(&p->thread_bytes, pixels * columns * size);
}

void output_run(worker *w, const nest *n, int64_t ranges, int64_t task) {
  const output_kind *kind = w->plan->job.output;
  const operands *o = w->operands;
  output_stage s = {w, o->target, .accumulates = o->accumulate,
                    .overwritable = !o->accumulate && o->residual.data != o->target.data};
  if (!kind->takes_whole_pixels) {
    n->run_range(w, &s, task);
    return;
  }
  const region block = n->pixels_of(w, task);
  kind->open(&s, &block);
  for (int64_t range = 0; range < ranges && !w->should_stop(w); range++)
    n->run_range(w, &s, task * ranges + range);
  kind->close(&s);
}

view output_view(const output_stage *s, const region *r) {
  region within = *r;
  for (int axis = 0; axis < 4; axis++) within.start[axis] -= s->block.start[axis];
  return view_of(s->target, &within);
}

void output_prefetch(const output_stage *s, const region *r, bool with_target) {
  worker *w = s->worker;
  if (w->operands->residual.data)
    prefetch_view(w, view_of(w->operands->residual, r), r->count, WHOLE);
  if (with_target && s->target.data == w->operands->target.data)
    prefetch_view(w, output_view(s, r), r->count, WHOLE);
}

/* The channels' biases, adjacent and in the sum type. Without a bias, the data is NULL. */
static view find_bias(const output_stage *s, columns channels) {
  const plan *p = s->worker->plan;
  const job *j = &p->job;
  view given = s->worker->operands->bias;
  if (!given.data) return given;
  advance(&given, AXIS_C, channels.first);
  if (has_lanes(j, &given)) return given;
  const view bias = {s->worker->scratch + p->output.bias_at, j->sum_type,
                     .stride[AXIS_C] = size_of(j->sum_type)};
  copy_region(j->isa, &bias, &given, (int64_t[]){1, 1, 1, 1, channels.count});
  return bias;
}

static bool lie_alike(const view *a, const view *b) {
  return a->type == b->type && !is_blocked(a) && !memcmp(a->stride, b->stride, sizeof a->stride);
}

const register_epilogue *output_hand_over(const output_stage *s, const region *r,
                                          const view *results, register_epilogue *e) {
  const job *j = &s->worker->plan->job;
  const operands *o = s->worker->operands;
  const bool clamps = j->activation == PYCONV_RELU || j->activation == PYCONV_RELU6;
  if ((j->activation && !clamps) || s->accumulates) return NULL;
  if (!output_has_epilogue(s) && results->type == j->sum_type) return NULL;
  *e = (register_epilogue){.activation = j->activation};
  if (o->residual.data) {
    const view residual = view_of(o->residual, r);
    if (!lie_alike(&residual, results)) return NULL;
    e->addend = (int64_t)((uintptr_t)residual.data - (uintptr_t)results->data);
  }
  e->bias = find_bias(s, channels_in(r)).data;
  return e;
}

void output_store(const output_stage *s, const region *r, const view *sums,
                  const register_epilogue *applied) {
  const plan *p = s->worker->plan;
  const job *j = &p->job;
  const operands *o = s->worker->operands;
  const view to = output_view(s, r);
  if (applied) {
    apply_epilogue(j, &to, sums, r->count, &(epilogue){0});
    return;
  }
  const view bias = find_bias(s, channels_in(r));
  epilogue e = {.bias = bias.data ? &bias : NULL,
                .activation = j->activation,
                .spare = s->worker->scratch + p->output.spare_at};
  view residual;
  if (o->residual.data) residual = view_of(o->residual, r), e.addend = &residual;
  if (s->accumulates) {
    if (e.addend) apply_epilogue(j, sums, sums, r->count, &e), e.bias = NULL;
    e.addend = &to;
  }
  apply_epilogue(j, &to, sums, r->count, &e);
}

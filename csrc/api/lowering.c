#include "lowering.h"

#include "solvers/shared/second_gemm.h"

/* Whether the job reads y's side of the problem as its source, and x's as its target. */
static bool from_output(const geometry *g, pyconv_pass pass) {
  return pass == PYCONV_BACKWARD_DATA || (pass == PYCONV_BACKWARD_WEIGHT && g->p.transposed);
}

static bool is_flipped(const geometry *g, pyconv_pass pass) {
  return pass == (g->p.transposed ? PYCONV_FORWARD : PYCONV_BACKWARD_DATA);
}

job_kind kind_of(pyconv_pass pass) {
  if (pyconv_slot_use(pass, PYCONV_WEIGHT)) return JOB_TAPS;
  return pyconv_slot_use(pass, PYCONV_GRAD_WEIGHT) ? JOB_WEIGHTS : JOB_BIAS;
}

job job_of(const geometry *g, pyconv_pass pass, const isa *isa, unsigned traits) {
  const pyconv_problem *p = &g->p;
  const bool backwards = from_output(g, pass);
  job j = {
      .kind = kind_of(pass),
      .isa = isa,
      .vectors = isa->vectors[sum_type(p->dtype)],
      .type = p->dtype,
      .sum_type = sum_type(p->dtype),
      .traits = traits,
      .n = p->n,
      .groups = p->groups,
      .inputs = (backwards ? p->k : p->c) / p->groups,
      .outputs = (backwards ? p->c : p->k) / p->groups,
      .axes[AXIS_N] = {p->n, p->n, .taps = 1, .dilation = 1, .step = 1, .phases = 1},
      .output = &straight_output,
      .flipped = is_flipped(g, pass),
      .bias_of_source = pass == PYCONV_BACKWARD_WEIGHT && p->transposed,
  };
  for (int i = 0; i < 3; i++) {
    const int64_t reach = (p->kernel[i] - 1) * p->dilation[i];
    j.axes[AXIS_D + i] = (tap_axis){
        .source = backwards ? g->output[i] : p->input[i],
        .target = backwards ? p->input[i] : g->output[i],
        .taps = p->kernel[i],
        .dilation = p->dilation[i],
        .origin = j.flipped ? p->pad_before[i] - reach : -p->pad_before[i],
        .step = j.flipped ? 1 : p->stride[i],
        .phases = j.flipped ? p->stride[i] : 1,
    };
    /* An empty image becomes an empty batch, the one empty target that solvers know. */
    if (!j.axes[AXIS_D + i].target) j.axes[AXIS_D + i].target = 1, j.n = j.axes[AXIS_N].target = 0;
    /* A stride that is never taken would only make packed inputs sparse. */
    if (j.axes[AXIS_D + i].target == 1) j.axes[AXIS_D + i].step = 1;
  }
  if (pass == PYCONV_FORWARD) {
    j.activation = p->activation, j.negative_slope = p->negative_slope;
  }
  /* The nest's target is then the intermediate. */
  if (p->matrix_columns) {
    j.output = &second_gemm_output, j.matrix_columns = p->matrix_columns;
    j.traits &= ~(unsigned)TARGET_PLANAR;
  }
  return j;
}

/* An axis of one element has stride 0 and decides nothing. */
static bool is_planar(const tensor *t) {
  const view *v = &t->view;
  if (v->blocks[1].size || !v->stride[AXIS_C]) return t->size[AXIS_C] == 1;
  for (int axis = AXIS_W; axis >= AXIS_D; axis--) {
    if (v->stride[axis]) return abs64(v->stride[axis]) < abs64(v->stride[AXIS_C]);
  }
  return false;
}

/* Any stride is true of an axis of one element; give those that kernels look for. */
static view pixels_of(const tensor *t) {
  view v = t->view;
  if (t->size[AXIS_C] == 1 && !v.blocks[1].size) v.stride[AXIS_C] = size_of(v.type);
  for (int axis = AXIS_H; axis >= AXIS_N && t->size[AXIS_W] == 1 && !v.stride[AXIS_W]; axis--) {
    v.stride[AXIS_W] = v.stride[axis];
  }
  return v;
}

static view filter_of(const tensor *w, bool flipped) {
  if (!flipped) return swap_channel_axes(w->view);
  view v = w->view;
  for (int axis = AXIS_D; axis <= AXIS_W && v.data; axis++) {
    advance(&v, axis, w->size[axis] - 1);
    v.stride[axis] = -v.stride[axis];
  }
  return v;
}

unsigned operands_of(const geometry *g, pyconv_pass pass, const tensor tensors[ROLES],
                     operands *o) {
  const bool backwards = from_output(g, pass);
  const tensor *source = &tensors[backwards ? ROLE_Y : ROLE_X],
               *target = &tensors[backwards ? ROLE_X : ROLE_Y], *w = &tensors[ROLE_W];
  *o = (operands){.source = pixels_of(source),
                  .target = pixels_of(target),
                  .filter = filter_of(w, is_flipped(g, pass)),
                  .bias = swap_channel_axes(tensors[ROLE_BIAS].view),
                  .matrix = tensors[ROLE_MATRIX].view};
  if (tensors[ROLE_RESIDUAL].view.data) o->residual = pixels_of(&tensors[ROLE_RESIDUAL]);
  const unsigned traits = is_planar(source) * SOURCE_PLANAR | is_planar(target) * TARGET_PLANAR;
  if (kind_of(pass) != JOB_TAPS) return traits;
  return traits | !is_blocked(&o->filter) * FILTER_PLAIN |
         runs_along(&o->filter, AXIS_INPUTS) * FILTER_MATRIX | (w->frozen ? FILTER_FROZEN : 0);
}

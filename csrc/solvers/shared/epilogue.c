#include "epilogue.h"

#include "tensor/copy.h"
#include "tensor/loops.h"

enum { TO, SUMS, ADDEND, BIAS };

typedef struct epilogue_kernel {
  void (*kernel)(const epilogue_call *);
  epilogue_call epilogue;
} epilogue_kernel;

static void run_kernel(char *const at[MAX_OPERANDS], void *context) {
  epilogue_kernel *f = context;
  f->epilogue.to = at[TO], f->epilogue.sums = at[SUMS], f->epilogue.addend = at[ADDEND],
  f->epilogue.bias = at[BIAS];
  f->kernel(&f->epilogue);
}

static void apply_to_region(const job *j, const view *const views[MAX_OPERANDS],
                            const int64_t count[AXES], pyconv_activation activation) {
  loops nest;
  nest.count = 0;
  for (int i = 0; i < MAX_OPERANDS; i++) nest.at[i] = views[i] ? views[i]->data : NULL;
  for (int axis = 0; axis < AXES; axis++) {
    loop along = {.count = count[axis]};
    for (int i = 0; i < MAX_OPERANDS; i++) along.stride[i] = views[i] ? views[i]->stride[axis] : 0;
    loops_add(&nest, along);
  }
  const loop cols = loops_take(&nest, loops_find(&nest, SUMS, size_of(j->sum_type)));
  const loop rows = loops_take_innermost(&nest);
  epilogue_kernel f = {j->isa->moves[j->sum_type]->epilogue,
                       {.to_type = views[TO]->type,
                        .addend_type = views[ADDEND] ? views[ADDEND]->type : j->sum_type,
                        .rows = rows.count,
                        .cols = cols.count,
                        .to_row = rows.stride[TO],
                        .sums_row = rows.stride[SUMS],
                        .addend_row = rows.stride[ADDEND],
                        .bias_row = rows.stride[BIAS],
                        .bias_by_row = !cols.stride[BIAS],
                        .activation = activation,
                        .negative_slope = j->negative_slope}};
  loops_run(&nest, run_kernel, &f);
}

/* The axis along which the sums are adjacent, or -1. */
static int line_axis(const view *sums, const int64_t count[AXES]) {
  int axis = AXIS_C;
  while (axis >= 0 && (count[axis] == 1 || !runs_along(sums, axis))) axis--;
  return axis;
}

static bool lies_like(const view *v, int axis) {
  return axis < 0 ? !is_blocked(v) : runs_along(v, axis);
}

/* A dense view with `innermost` first, and the pixel axes next, so that they can merge. */
static view dense_along(char *data, pyconv_dtype type, const int64_t count[AXES], int innermost) {
  static const int order[] = {AXIS_W, AXIS_H, AXIS_D, AXIS_N, AXIS_C};
  view v = {.data = data, .type = type};
  int64_t pitch = size_of(type);
  if (innermost >= 0) v.stride[innermost] = pitch, pitch *= count[innermost];
  for (const int *axis = order; axis < order + AXES; axis++) {
    if (*axis != innermost) v.stride[*axis] = pitch, pitch *= count[*axis];
  }
  return v;
}

/* Where the addend lies as the target does, and the sums otherwise, one transpose serves both. */
static bool applies_in_target(const job *j, const view *to, const view *addend, int sums_axis,
                              const int64_t count[AXES]) {
  if (!addend || addend->data == to->data || to->type != j->sum_type) return false;
  const int axis = line_axis(to, count);
  return axis >= 0 && axis != sums_axis && count[axis] >= j->vectors->lanes &&
         runs_along(addend, axis);
}

void apply_epilogue(const job *j, const view *to, const view *sums, const int64_t count[AXES],
                    const epilogue *e) {
  if (e->bias || e->addend || e->activation) {
    const int axis = line_axis(sums, count);
    if (applies_in_target(j, to, e->addend, axis, count)) {
      copy_region(j->isa, to, sums, count);
      apply_to_region(j, (const view *[]){to, to, e->addend, e->bias}, count, e->activation);
      return;
    }
    const view *addend = e->addend;
    view turned;
    if (addend && !lies_like(addend, axis)) {
      turned = dense_along(e->spare, j->sum_type, count, axis);
      copy_region(j->isa, &turned, addend, count);
      addend = &turned;
    }
    const bool at_once = lies_like(to, axis);
    apply_to_region(j, (const view *[]){at_once ? to : sums, sums, addend, e->bias}, count,
                    e->activation);
    if (at_once) return;
  }
  if (to->data != sums->data) copy_region(j->isa, to, sums, count);
}

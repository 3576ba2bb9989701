#include "epilogue.h"

#include "copy.h"
#include "loops.h"

enum { TO, SUMS, ADDEND, BIAS };

typedef struct finisher {
  void (*kernel)(const finish *);
  finish finish;
} finisher;

static void run_kernel(char *const at[MAX_OPERANDS], void *context) {
  finisher *f = context;
  f->finish.to = at[TO], f->finish.sums = at[SUMS], f->finish.addend = at[ADDEND],
  f->finish.bias = at[BIAS];
  f->kernel(&f->finish);
}

static void finish_region(const job *j, const view *const views[MAX_OPERANDS],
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
  finisher f = {j->isa->moves[j->sum_type]->finish,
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

/* The axis along which the tile's sums are adjacent, or -1. */
static int line_axis(const view *tile, const int64_t count[AXES]) {
  int axis = AXIS_C;
  while (axis >= 0 && (count[axis] == 1 || !runs_along(tile, axis))) axis--;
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

/* Where the addend lies as the target does, and the tile otherwise, one transpose serves both. */
static bool finishes_in_target(const job *j, const view *to, const view *addend, int tile_axis,
                               const int64_t count[AXES]) {
  if (!addend || addend->data == to->data || to->type != j->sum_type) return false;
  const int axis = line_axis(to, count);
  return axis >= 0 && axis != tile_axis && count[axis] >= j->vectors->lanes &&
         runs_along(addend, axis);
}

void store_tile(const job *j, const view *to, const view *tile, const int64_t count[AXES],
                const epilogue *e) {
  if (e->bias || e->addend || e->activation) {
    const int axis = line_axis(tile, count);
    if (finishes_in_target(j, to, e->addend, axis, count)) {
      copy_region(j->isa, to, tile, count);
      finish_region(j, (const view *[]){to, to, e->addend, e->bias}, count, e->activation);
      return;
    }
    const view *addend = e->addend;
    view staged;
    if (addend && !lies_like(addend, axis)) {
      staged = dense_along(e->staging, j->sum_type, count, axis);
      copy_region(j->isa, &staged, addend, count);
      addend = &staged;
    }
    const bool at_once = lies_like(to, axis);
    finish_region(j, (const view *[]){at_once ? to : tile, tile, addend, e->bias}, count,
                  e->activation);
    if (at_once) return;
  }
  if (to->data != tile->data) copy_region(j->isa, to, tile, count);
}

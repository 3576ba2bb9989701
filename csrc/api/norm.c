/* Checks a request for a norm, and runs it. */
#include "solvers/norm/norm.h"

#include <math.h>

#include "import.h"
#include "platform/runner.h"
#include "platform/status.h"
#include "platform/threads.h"
#include "tensor/spare_lanes.h"

enum { READS = PYCONV_READ, WRITES = PYCONV_WRITTEN };
enum { MAY_READ = READS | PYCONV_OPTIONAL, MAY_WRITE = WRITES | PYCONV_OPTIONAL };

static const struct {
  const char *name;
  unsigned char forward, backward;
} slots[PYCONV_NORM_SLOTS] = {
    /* clang-format off */
    [PYCONV_NORM_X]         = {"x",         READS,    READS},
    [PYCONV_NORM_RESIDUAL]  = {"residual",  MAY_READ, MAY_READ},
    [PYCONV_NORM_Y]         = {"y",         WRITES,   MAY_READ},
    [PYCONV_NORM_DY]        = {"dy",        0,        READS},
    [PYCONV_NORM_DX]        = {"dx",        0,        MAY_WRITE},
    [PYCONV_NORM_DRESIDUAL] = {"dresidual", 0,        MAY_WRITE},
    [PYCONV_NORM_MEAN]      = {"mean",      READS,    READS},
    [PYCONV_NORM_VARIANCE]  = {"variance",  READS,    READS},
    [PYCONV_NORM_SCALE]     = {"scale",     MAY_READ, MAY_READ},
    [PYCONV_NORM_SHIFT]     = {"shift",     MAY_READ, MAY_READ},
    [PYCONV_NORM_DSCALE]    = {"dscale",    0,        MAY_WRITE},
    [PYCONV_NORM_DSHIFT]    = {"dshift",    0,        MAY_WRITE},
    /* clang-format on */
};

const char *pyconv_norm_slot_name(pyconv_norm_slot slot) {
  return (unsigned)slot < PYCONV_NORM_SLOTS ? slots[slot].name : NULL;
}

static bool is_statistic(pyconv_norm_slot slot) {
  return slot == PYCONV_NORM_MEAN || slot == PYCONV_NORM_VARIANCE;
}

static unsigned use_of(const norm_job *j, pyconv_norm_slot slot) {
  if (is_statistic(slot) && j->p.statistics == PYCONV_NO_STATISTICS) return 0;
  if (is_statistic(slot) && j->p.statistics == PYCONV_MEASURED && !j->backward) return WRITES;
  return j->backward ? slots[slot].backward : slots[slot].forward;
}

/* x's, in pyconv_tensor's order, with three spatial axes. */
static void sizes_of(const pyconv_norm_problem *p, int64_t size[5]) {
  size[0] = p->n, size[1] = p->c, size[2] = size[3] = 1;
  memcpy(size + 5 - p->rank, p->size, (size_t)p->rank * sizeof *size);
}

static pyconv_status check_problem(const pyconv_norm_problem *p) {
  TRY(check_reserved("the problem", p->reserved, COUNT_OF(p->reserved)));
  TRY(check_dtype(p->dtype));
  TRY(check_range("rank", p->rank, 1, 3));
  TRY(check_range("statistics", p->statistics, PYCONV_MEASURED, PYCONV_NO_STATISTICS));
  TRY(check_activation(p->activation, p->negative_slope));
  if (!(p->eps >= 0 && isfinite(p->eps)))
    return INVALID("eps must be finite and at least 0, got %g", p->eps);
  TRY(check_range("the batch size", p->n, 0, MAX_ELEMENTS));
  TRY(check_range("the number of channels", p->c, 1, MAX_PARAMETER));
  TRY(check_range("groups", p->groups, 0, MAX_PARAMETER));
  if (p->groups && p->c % p->groups)
    return INVALID("groups=%" PRId64 " must divide the %" PRId64 " channels", p->groups, p->c);
  bool empty = !p->groups && !p->n;
  for (int axis = 0; axis < p->rank; axis++) {
    TRY(check_range("x's spatial size", p->size[axis], 0, MAX_ELEMENTS));
    empty |= !p->size[axis];
  }
  if (empty && p->statistics == PYCONV_MEASURED)
    return INVALID("x is empty, but a mean and a variance need at least one element");
  int64_t size[5];
  sizes_of(p, size);
  return check_elements("input", size);
}

static pyconv_status read_request(const pyconv_norm_problem *problem, const pyconv_options *options,
                                  norm_job *j) {
  static const pyconv_options defaults;
  if (!options) options = &defaults;
  REQUIRE_POINTER(problem);
  TRY(check_problem(problem));
  TRY(check_reserved("options", options->reserved, COUNT_OF(options->reserved)));
  TRY(check_threads(options->threads));
  j->p = *problem, j->threads = options->threads ? options->threads : pyconv_get_num_threads();
  /* Chosen for the sum type, since a norm has no use for the permission that AMX needs. */
  return isa_choose(options->isa, sum_type(problem->dtype), &j->isa);
}

static pyconv_status import_slot(const norm_job *j, pyconv_norm_slot slot,
                                 const pyconv_tensor *given, tensor *t) {
  const pyconv_dtype real = sum_type(j->p.dtype);
  tensor_needs needs = {slots[slot].name,
                        real,
                        real,
                        .rank = 1,
                        .size = {j->p.c, 1, 1, 1, 1},
                        .result = use_of(j, slot) & WRITES};
  const bool by_sample = is_statistic(slot) && j->p.groups;
  if (by_sample) needs.size[0] = j->p.n, needs.size[1] = j->p.groups;
  if (slot < PYCONV_NORM_MEAN) {
    needs.type = j->p.dtype, needs.rank = j->p.rank, needs.blockable[1] = true;
    if (slot == PYCONV_NORM_X) needs.other_type = needs.type;
    sizes_of(&j->p, needs.size);
  }
  return tensor_import_as(&needs, given, t);
}

static pyconv_status check_overlaps(const norm_job *j, const tensor *tensors) {
  for (pyconv_norm_slot slot = 0; slot < PYCONV_NORM_SLOTS; slot++) {
    const tensor *out = &tensors[slot];
    if (!out->view.data || !(use_of(j, slot) & WRITES)) continue;
    for (const tensor *in = tensors; in < tensors + PYCONV_NORM_SLOTS; in++) {
      const bool in_place = (slot == PYCONV_NORM_Y && in == &tensors[PYCONV_NORM_RESIDUAL]) ||
                            (slot == PYCONV_NORM_DX && in == &tensors[PYCONV_NORM_DY]);
      if (in != out) TRY(check_apart(out, in, in_place));
    }
  }
  return PYCONV_OK;
}

static pyconv_status import_all(norm_job *j, const pyconv_tensor *given, tensor *tensors) {
  for (pyconv_norm_slot slot = 0; slot < PYCONV_NORM_SLOTS; slot++) {
    const unsigned use = use_of(j, slot);
    tensor *t = &tensors[slot];
    if (use && given[slot].data) TRY(import_slot(j, slot, &given[slot], t));
    else if (!use || use & PYCONV_OPTIONAL) *t = (tensor){0};
    else return fail(PYCONV_NOT_BOUND, "%s is not there, and the norm needs it", slots[slot].name);
    const bool vector = slot >= PYCONV_NORM_MEAN && !(is_statistic(slot) && j->p.groups);
    j->views[slot] = vector ? swap_channel_axes(t->view) : t->view;
  }
  memcpy(j->size, tensors[PYCONV_NORM_X].size, sizeof j->size);
  return check_overlaps(j, tensors);
}

/* Leaves the backward pass only what it must read to find the activation's slope. */
static pyconv_status choose_slope_source(norm_job *j) {
  const pyconv_activation activation = j->p.activation;
  view *y = &j->views[PYCONV_NORM_Y], *residual = &j->views[PYCONV_NORM_RESIDUAL];
  const bool shows =
      activation == PYCONV_LEAKY_RELU ? j->p.negative_slope >= 0 : activation <= PYCONV_RELU6;
  if (y->data && !shows)
    return INVALID("y does not show this activation's slope; leave it out, and give the residual");
  if (y->data || !activation) residual->data = NULL;
  if (!activation) y->data = NULL;
  return PYCONV_OK;
}

static pyconv_status run(bool backward, const pyconv_norm_problem *problem,
                         const pyconv_options *options, const pyconv_tensor *tensors,
                         const pyconv_runner *runner) {
  norm_job j;
  tensor imported[PYCONV_NORM_SLOTS];
  j.backward = backward;
  if (!runner) runner = &default_runner;
  TRY(read_request(problem, options, &j));
  REQUIRE_POINTER(tensors);
  TRY(import_all(&j, tensors, imported));
  if (backward) TRY(choose_slope_source(&j));
  TRY(check_runner(runner, imported, PYCONV_NORM_SLOTS));
  const int64_t needed = norm_scratch_bytes(j.p.c, j.threads);
  if (runner->scratch && runner->scratch_bytes < (size_t)needed) {
    return INVALID("scratch has %zu bytes, too small for the norm, which needs %" PRId64,
                   runner->scratch_bytes, needed);
  }
  TRY(norm_run(&j, runner));
  for (pyconv_norm_slot slot = 0; slot < PYCONV_NORM_MEAN; slot++) {
    if (use_of(&j, slot) & WRITES && tensor_has_spare_lanes(&imported[slot]))
      tensor_clear_spare_lanes(j.isa, &imported[slot]);
  }
  return PYCONV_OK;
}

pyconv_status pyconv_norm(const pyconv_norm_problem *problem, const pyconv_options *options,
                          const pyconv_tensor *tensors, const pyconv_runner *runner) {
  return run(false, problem, options, tensors, runner);
}

pyconv_status pyconv_norm_backward(const pyconv_norm_problem *problem,
                                   const pyconv_options *options, const pyconv_tensor *tensors,
                                   const pyconv_runner *runner) {
  return run(true, problem, options, tensors, runner);
}

pyconv_status pyconv_norm_scratch_size(const pyconv_norm_problem *problem,
                                       const pyconv_options *options, size_t *bytes) {
  norm_job j;
  REQUIRE_POINTER(bytes);
  TRY(read_request(problem, options, &j));
  *bytes = (size_t)norm_scratch_bytes(j.p.c, j.threads);
  return PYCONV_OK;
}

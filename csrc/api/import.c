#include "import.h"

#include "platform/status.h"
#include "tensor/overlap.h"

/* No address space is larger, so offsets within it cannot overflow. */
#define MAX_BYTES ((double)((int64_t)1 << 57))

/* From an axis of a view to the same axis of slot_sizes. */
static const int given_axis[AXES] = {0, 2, 3, 4, 1};

static pyconv_status check_type(const tensor_needs *needs, pyconv_dtype type) {
  const pyconv_dtype own = needs->type, wide = needs->other_type;
  if (type == own || type == wide) return PYCONV_OK;
  return fail(PYCONV_INVALID_TYPE, "%s has dtype %s, but the problem needs %s%s", needs->name,
              dtype_name(type), dtype_name(own), wide == own ? "" : " or float32");
}

/* A stride in bytes. That of a single element never matters, and becomes 0. */
static pyconv_status import_stride(const tensor_needs *needs, pyconv_dtype type, int64_t given,
                                   int64_t count, int64_t *stride) {
  const double span = (double)given * (double)(max64(count - 1, 0) * size_of(type));
  if (span > MAX_BYTES || span < -MAX_BYTES) {
    return INVALID("%s has a stride of %" PRId64 " elements, which is beyond any memory",
                   needs->name, given);
  }
  *stride = count > 1 ? given * size_of(type) : 0;
  return PYCONV_OK;
}

static pyconv_status import_blocks(const tensor_needs *needs, const pyconv_tensor *given, int end,
                                   tensor *t) {
  const pyconv_block *levels = given->blocks[end];
  const int64_t middle = levels[0].size, inner = levels[1].size ? levels[1].size : 1;
  if (!middle && !levels[1].size) return PYCONV_OK;
  if (middle < 1 || inner < 1 || middle > INT32_MAX / inner) {
    return INVALID("%s has blocks of sizes %" PRId64 " and %" PRId64
                   "; they must be positive, with a product under 2^31",
                   needs->name, middle, levels[1].size);
  }
  if (!needs->blockable[end]) return INVALID("%s cannot be blocked on axis %d", needs->name, end);
  if (middle * inner == 1) return PYCONV_OK;
  blocking *b = &t->view.blocks[end];
  *b = (blocking){.size = middle * inner, .inner = inner};
  TRY(import_stride(needs, given->dtype, levels[0].stride, middle, &b->middle_stride));
  return import_stride(needs, given->dtype, levels[1].stride, inner, &b->inner_stride);
}

/* The index into pyconv_tensor's strides; negative for a spatial axis that the rank leaves out. */
static int stride_index(int rank, int axis) {
  if (axis % AXIS_C == 0) return given_axis[axis];
  const int spatial = axis - AXIS_D - (3 - rank);
  return spatial < 0 ? -1 : 2 + spatial;
}

static pyconv_status import_axes(const tensor_needs *needs, const pyconv_tensor *given, tensor *t) {
  for (int end = 0; end < 2; end++) TRY(import_blocks(needs, given, end, t));
  for (int axis = 0; axis < AXES; axis++) {
    const int index = stride_index(needs->rank, axis);
    const int64_t block = axis % AXIS_C ? 1 : max64(t->view.blocks[axis == AXIS_C].size, 1);
    t->size[axis] = needs->size[given_axis[axis]];
    if (index < 0) continue;
    TRY(import_stride(needs, given->dtype, given->strides[index], ceil_div(t->size[axis], block),
                      &t->view.stride[axis]));
  }
  return PYCONV_OK;
}

static bool has_elements(const tensor *t) {
  for (int axis = 0; axis < AXES; axis++) {
    if (!t->size[axis]) return false;
  }
  return true;
}

pyconv_status tensor_import_as(const tensor_needs *needs, const pyconv_tensor *given, tensor *t) {
  TRY(check_reserved(needs->name, given->reserved, COUNT_OF(given->reserved)));
  if (given->frozen && !needs->freezable)
    return INVALID("%s cannot be frozen; only weight can", needs->name);
  if (given->data) TRY(check_type(needs, given->dtype));
  *t = (tensor){needs->name, {.data = given->data, .type = given->dtype}, .frozen = given->frozen};
  TRY(import_axes(needs, given, t));
  if (!given->data || !has_elements(t)) return PYCONV_OK;
  if ((uintptr_t)given->data % (uintptr_t)size_of(given->dtype)) {
    return INVALID("%s is not aligned to its %d-byte elements", needs->name,
                   (int)size_of(given->dtype));
  }
  tensor_find_bounds(t);
  if (needs->result && tensor_overlaps_itself(t)) {
    return INVALID("%s has elements that overlap each other, as a broadcast array does; a result "
                   "needs memory for each",
                   needs->name);
  }
  return PYCONV_OK;
}

pyconv_status tensor_import(const geometry *g, pyconv_slot slot, const pyconv_tensor *given,
                            tensor *t) {
  const role role = role_of(slot);
  const bool spatial = role != ROLE_BIAS && role != ROLE_MATRIX, result = is_result(slot);
  const bool convolved = spatial && role != ROLE_RESIDUAL && !result;
  tensor_needs needs = {.name = pyconv_slot_name(slot),
                        .type = g->p.dtype,
                        .other_type = convolved ? g->p.dtype : sum_type(g->p.dtype),
                        .rank = g->p.rank,
                        .blockable = {role == ROLE_W, spatial},
                        .freezable = slot == PYCONV_WEIGHT,
                        .result = result};
  slot_sizes(g, slot, needs.size);
  return tensor_import_as(&needs, given, t);
}

pyconv_status check_apart(const tensor *out, const tensor *in, bool is_residual) {
  if (!tensors_overlap(out, in) || (is_residual && tensors_coincide(out, in))) return PYCONV_OK;
  return INVALID("%s (out) overlaps %s in memory; a result needs its own%s", out->name, in->name,
                 is_residual ? ", or exactly the residual's" : "");
}

pyconv_status check_runner(const pyconv_runner *runner, const tensor *tensors, int count) {
  TRY(check_reserved("the runner", runner->reserved, COUNT_OF(runner->reserved)));
  const char *scratch = runner->scratch;
  for (const tensor *t = tensors; scratch && t < tensors + count; t++) {
    if (t->low < scratch + runner->scratch_bytes && scratch < t->high)
      return INVALID("scratch overlaps %s", t->name);
  }
  return PYCONV_OK;
}

pyconv_status pyconv_dense_tensor(const pyconv_problem *problem, pyconv_slot slot,
                                  pyconv_order order, void *data, pyconv_tensor *tensor) {
  REQUIRE_POINTER(tensor);
  TRY(check_slot(slot));
  if ((unsigned)order > PYCONV_CHANNELS_LAST)
    return INVALID("order %d is no pyconv_order", (int)order);
  geometry g;
  TRY(geometry_of(problem, &g));
  static const int innermost_first[2][AXES] = {{AXIS_W, AXIS_H, AXIS_D, AXIS_C, AXIS_N},
                                               {AXIS_C, AXIS_W, AXIS_H, AXIS_D, AXIS_N}};
  int64_t size[5], stride = 1;
  slot_sizes(&g, slot, size);
  *tensor = (pyconv_tensor){.data = data, .dtype = problem->dtype};
  for (int i = 0; i < AXES; i++) {
    const int axis = innermost_first[order][i], index = stride_index(g.p.rank, axis);
    if (index >= 0) tensor->strides[index] = stride;
    stride *= size[given_axis[axis]];
  }
  return PYCONV_OK;
}

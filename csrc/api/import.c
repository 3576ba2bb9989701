#include "import.h"

#include "platform/status.h"
#include "tensor/overlap.h"

/* No address space is larger, so offsets within it cannot overflow. */
#define MAX_BYTES ((double)((int64_t)1 << 57))

/* From an axis of a view to the same axis of slot_sizes. */
static const int given_axis[AXES] = {0, 2, 3, 4, 1};

static bool is_spatial(pyconv_slot slot) {
  return role_of(slot) != ROLE_BIAS && role_of(slot) != ROLE_MATRIX;
}

static bool is_convolved(pyconv_slot slot) {
  return is_spatial(slot) && role_of(slot) != ROLE_RESIDUAL && !is_result(slot);
}

static pyconv_status check_type(const geometry *g, pyconv_slot slot, pyconv_dtype type) {
  const pyconv_dtype own = g->p.dtype, wide = is_convolved(slot) ? own : sum_type(own);
  if (type == own || type == wide) return PYCONV_OK;
  return fail(PYCONV_INVALID_TYPE, "%s has dtype %s, but the problem needs %s%s",
              pyconv_slot_name(slot), dtype_name(type), dtype_name(own),
              wide == own ? "" : " or float32");
}

/* A stride in bytes. That of a single element never matters, and becomes 0. */
static pyconv_status import_stride(pyconv_slot slot, pyconv_dtype type, int64_t given,
                                   int64_t count, int64_t *stride) {
  const double span = (double)given * (double)(max64(count - 1, 0) * size_of(type));
  if (span > MAX_BYTES || span < -MAX_BYTES) {
    return INVALID("%s has a stride of %" PRId64 " elements, which is beyond any memory",
                   pyconv_slot_name(slot), given);
  }
  *stride = count > 1 ? given * size_of(type) : 0;
  return PYCONV_OK;
}

static pyconv_status import_blocks(pyconv_slot slot, const pyconv_tensor *given, int end,
                                   tensor *t) {
  const pyconv_block *levels = given->blocks[end];
  const int64_t middle = levels[0].size, inner = levels[1].size ? levels[1].size : 1;
  if (!middle && !levels[1].size) return PYCONV_OK;
  if (middle < 1 || inner < 1 || middle > INT32_MAX / inner) {
    return INVALID("%s has blocks of sizes %" PRId64 " and %" PRId64
                   "; they must be positive, with a product under 2^31",
                   pyconv_slot_name(slot), middle, levels[1].size);
  }
  if (!is_spatial(slot) || (end == 0 && role_of(slot) != ROLE_W))
    return INVALID("%s cannot be blocked on axis %d", pyconv_slot_name(slot), end);
  if (middle * inner == 1) return PYCONV_OK;
  blocking *b = &t->view.blocks[end];
  *b = (blocking){.size = middle * inner, .inner = inner};
  TRY(import_stride(slot, given->dtype, levels[0].stride, middle, &b->middle_stride));
  return import_stride(slot, given->dtype, levels[1].stride, inner, &b->inner_stride);
}

/* The index into pyconv_tensor's strides; negative for a spatial axis that the rank leaves out. */
static int stride_index(const geometry *g, int axis) {
  if (axis % AXIS_C == 0) return given_axis[axis];
  const int spatial = axis - AXIS_D - (3 - g->p.rank);
  return spatial < 0 ? -1 : 2 + spatial;
}

static pyconv_status import_axes(const geometry *g, pyconv_slot slot, const pyconv_tensor *given,
                                 tensor *t) {
  for (int end = 0; end < 2; end++) TRY(import_blocks(slot, given, end, t));
  int64_t size[5];
  slot_sizes(g, slot, size);
  for (int axis = 0; axis < AXES; axis++) {
    const int index = stride_index(g, axis);
    const int64_t block = axis % AXIS_C ? 1 : max64(t->view.blocks[axis == AXIS_C].size, 1);
    t->size[axis] = size[given_axis[axis]];
    if (index < 0) continue;
    TRY(import_stride(slot, given->dtype, given->strides[index], ceil_div(t->size[axis], block),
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

pyconv_status tensor_import(const geometry *g, pyconv_slot slot, const pyconv_tensor *given,
                            tensor *t) {
  TRY(check_reserved(pyconv_slot_name(slot), given->reserved, COUNT_OF(given->reserved)));
  if (given->frozen && slot != PYCONV_WEIGHT)
    return INVALID("%s cannot be frozen; only weight can", pyconv_slot_name(slot));
  if (given->data) TRY(check_type(g, slot, given->dtype));
  *t = (tensor){
      pyconv_slot_name(slot), {.data = given->data, .type = given->dtype}, .frozen = given->frozen};
  TRY(import_axes(g, slot, given, t));
  if (!given->data || !has_elements(t)) return PYCONV_OK;
  if ((uintptr_t)given->data % (uintptr_t)size_of(given->dtype)) {
    return INVALID("%s is not aligned to its %d-byte elements", pyconv_slot_name(slot),
                   (int)size_of(given->dtype));
  }
  tensor_find_bounds(t);
  if (is_result(slot) && tensor_overlaps_itself(t)) {
    return INVALID("%s has elements that overlap each other, as a broadcast array does; a result "
                   "needs memory for each",
                   pyconv_slot_name(slot));
  }
  return PYCONV_OK;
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
    const int axis = innermost_first[order][i], index = stride_index(&g, axis);
    if (index >= 0) tensor->strides[index] = stride;
    stride *= size[given_axis[axis]];
  }
  return PYCONV_OK;
}

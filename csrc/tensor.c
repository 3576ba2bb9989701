#include "tensor.h"

#include "copy.h"
#include "status.h"

/* No address space is larger, so offsets within it cannot overflow. */
#define MAX_BYTES ((double)((int64_t)1 << 57))

/* From an axis of a view to the same axis of slot_sizes. */
static const int given_axis[AXES] = {0, 2, 3, 4, 1};

static bool is_result(pyconv_slot slot) {
  return slot == PYCONV_OUTPUT || (slot >= PYCONV_GRAD_INPUT && slot <= PYCONV_GRAD_BIAS);
}

static bool is_filter(pyconv_slot slot) {
  return slot == PYCONV_WEIGHT || slot == PYCONV_GRAD_WEIGHT;
}

static bool is_spatial(pyconv_slot slot) {
  return slot != PYCONV_BIAS && slot != PYCONV_GRAD_BIAS && slot != PYCONV_MATRIX;
}

/* ---- The bytes that a tensor covers ------------------------------------- */

typedef struct term {
  int64_t stride, last; /* any multiple of the stride from 0 to `last` */
} term;

typedef struct terms {
  int count;
  term term[20]; /* in descending order of stride; nine for each of two tensors */
} terms;

static void add_term(terms *list, int64_t stride, int64_t count) {
  if (count < 2) return;
  int i = list->count++;
  for (; i && list->term[i - 1].stride < abs64(stride); i--) list->term[i] = list->term[i - 1];
  list->term[i] = (term){abs64(stride), count - 1};
}

/* Adds the tensor's axes, spare lanes included. Returns its lowest byte's offset from `data`. */
static int64_t add_axes(terms *list, const tensor *t) {
  int64_t lowest = 0;
  for (int axis = 0; axis < AXES; axis++) {
    const blocking *b = &t->view.blocks[axis == AXIS_C];
    const bool blocked = axis % AXIS_C == 0 && b->size;
    const int64_t strides[] = {t->view.stride[axis], b->middle_stride, b->inner_stride};
    const int64_t counts[] = {blocked ? ceil_div(t->size[axis], b->size) : t->size[axis],
                              blocked ? b->size / b->inner : 1, blocked ? b->inner : 1};
    for (int level = 0; level < 3; level++) {
      add_term(list, strides[level], counts[level]);
      lowest += min64(strides[level], 0) * (counts[level] - 1);
    }
  }
  return lowest;
}

static int64_t span_from(const terms *list, int first) {
  int64_t span = 0;
  for (int i = first; i < list->count; i++) span += list->term[i].stride * list->term[i].last;
  return span;
}

/* Whether the terms from `i` on can sum to a value in [low, high]; also true once `effort` is
 * spent. */
static bool can_reach(const terms *list, int i, int64_t low, int64_t high, int *effort) {
  const int64_t stride = i < list->count ? list->term[i].stride : 0;
  if (!stride) return low <= 0 && high >= 0;
  int64_t last = 0;
  for (; i < list->count && list->term[i].stride == stride; i++) last += list->term[i].last;
  for (int64_t x = max64(ceil_div(low - span_from(list, i), stride), 0);
       x <= last && x * stride <= high; x++) {
    if (--*effort < 0 || can_reach(list, i, low - x * stride, high - x * stride, effort))
      return true;
  }
  return false;
}

/* An element of `a` counted up from its lowest byte meets one of `b` counted down from its highest.
 */
bool tensors_overlap(const tensor *a, const tensor *b) {
  if (a->low >= b->high || b->low >= a->high) return false;
  terms list = {0};
  add_axes(&list, a), add_axes(&list, b);
  const int64_t gap = b->high - a->low;
  int effort = 100000;
  return can_reach(&list, 0, gap - size_of(a->view.type) - size_of(b->view.type) + 1, gap - 1,
                   &effort);
}

bool tensors_coincide(const tensor *a, const tensor *b) {
  return a->view.data == b->view.data && a->view.type == b->view.type &&
         !memcmp(a->size, b->size, sizeof a->size) &&
         !memcmp(a->view.stride, b->view.stride, sizeof a->view.stride) &&
         !memcmp(a->view.blocks, b->view.blocks, sizeof a->view.blocks);
}

/* Two indices meet if a positive step on one axis is undone by steps of either sign on the later
 * ones. */
static bool overlaps_itself(const terms *axes) {
  for (int i = 0; i < axes->count; i++) {
    const int64_t span = span_from(axes, i + 1), stride = axes->term[i].stride;
    if (stride > span) continue;
    terms rest = *axes;
    rest.term[i].last--;
    for (int j = i + 1; j < rest.count; j++) rest.term[j].last *= 2;
    int effort = 100000;
    if (can_reach(&rest, i, span - stride, span - stride, &effort)) return true;
  }
  return false;
}

/* ---- Import ------------------------------------------------------------- */

static pyconv_status check_type(const geometry *g, pyconv_slot slot, pyconv_dtype type) {
  const bool operand = slot == PYCONV_INPUT || slot == PYCONV_WEIGHT || slot == PYCONV_GRAD_OUTPUT;
  const pyconv_dtype own = g->p.dtype, wide = operand ? own : sum_type(own);
  if (type == own || type == wide) return PYCONV_OK;
  return fail(PYCONV_INVALID_TYPE, "%s has dtype %s, but the problem needs %s%s", slot_name(slot),
              dtype_name(type), dtype_name(own), wide == own ? "" : " or float32");
}

/* A stride in bytes. That of a single element never matters, and becomes 0. */
static pyconv_status import_stride(pyconv_slot slot, pyconv_dtype type, int64_t given,
                                   int64_t count, int64_t *stride) {
  const double span = (double)given * (double)(max64(count - 1, 0) * size_of(type));
  if (span > MAX_BYTES || span < -MAX_BYTES) {
    return INVALID("%s has a stride of %" PRId64 " elements, which is beyond any memory",
                   slot_name(slot), given);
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
                   slot_name(slot), middle, levels[1].size);
  }
  if (!is_spatial(slot) || (end == 0 && !is_filter(slot)))
    return INVALID("%s cannot be blocked on axis %d", slot_name(slot), end);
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

pyconv_status tensor_import(const geometry *g, pyconv_slot slot, const pyconv_tensor *given,
                            tensor *t) {
  *t = (tensor){.view = {.data = given->data, .type = given->dtype}, .frozen = given->frozen};
  if (given->data) TRY(check_type(g, slot, given->dtype));
  if ((uintptr_t)given->data % (uintptr_t)size_of(given->dtype)) {
    return INVALID("%s is not aligned to its %d-byte elements", slot_name(slot),
                   (int)size_of(given->dtype));
  }
  for (int end = 0; end < 2; end++) TRY(import_blocks(slot, given, end, t));
  int64_t size[5];
  slot_sizes(g, slot, size);
  bool empty = !given->data;
  for (int axis = 0; axis < AXES; axis++) {
    const int index = stride_index(g, axis);
    const int64_t block = axis % AXIS_C ? 1 : max64(t->view.blocks[axis == AXIS_C].size, 1);
    t->size[axis] = size[given_axis[axis]];
    empty |= t->size[axis] == 0;
    if (index < 0) continue;
    TRY(import_stride(slot, given->dtype, given->strides[index], ceil_div(t->size[axis], block),
                      &t->view.stride[axis]));
  }
  if (empty) return PYCONV_OK;
  terms axes;
  axes.count = 0;
  t->low = t->view.data + add_axes(&axes, t);
  t->high = t->low + span_from(&axes, 0) + size_of(given->dtype);
  if (is_result(slot) && overlaps_itself(&axes)) {
    return INVALID("%s has elements that overlap each other, as a broadcast array does; a result "
                   "needs memory for each",
                   slot_name(slot));
  }
  return PYCONV_OK;
}

pyconv_status pyconv_dense_tensor(const pyconv_problem *problem, pyconv_slot slot,
                                  pyconv_order order, void *data, pyconv_tensor *tensor) {
  REQUIRE_POINTER(tensor);
  if ((unsigned)slot >= PYCONV_SLOTS) return INVALID("slot %d is no pyconv_slot", (int)slot);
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

/* ---- Spare lanes -------------------------------------------------------- */

static int64_t spare_lanes(const tensor *t, int end) {
  const int64_t block = t->view.blocks[end].size, size = t->size[end * AXIS_C];
  return block ? round_up(size, block) - size : 0;
}

bool tensor_has_spare_lanes(const tensor *t) { return spare_lanes(t, 0) || spare_lanes(t, 1); }

void tensor_clear_spare_lanes(const isa *isa, const tensor *t) {
  for (int end = 0; end < 2; end++) {
    int64_t count[AXES];
    memcpy(count, t->size, sizeof count);
    count[AXIS_C] += spare_lanes(t, 1);
    count[end * AXIS_C] = spare_lanes(t, end);
    view spare = t->view;
    advance(&spare, end * AXIS_C, t->size[end * AXIS_C]);
    clear_region(isa, &spare, count);
  }
}

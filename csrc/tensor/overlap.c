#include "overlap.h"

/* The steps after which a search gives up, so that no strides can stall a call. */
enum { EFFORT = 100000 };

typedef struct term {
  int64_t stride, last; /* any multiple of the stride from 0 to `last` */
} term;

typedef struct terms {
  int count;
  term term[18]; /* in descending order of stride; nine for each of two tensors */
} terms;

static void add_term(terms *list, int64_t stride, int64_t count) {
  if (count < 2) return;
  int i = list->count++;
  for (; i && list->term[i - 1].stride < abs64(stride); i--) list->term[i] = list->term[i - 1];
  list->term[i] = (term){abs64(stride), count - 1};
}

static int64_t add_level(terms *list, int64_t stride, int64_t count) {
  add_term(list, stride, count);
  return min64(stride, 0) * (count - 1);
}

/* Adds the tensor's axes, spare lanes included. Returns its lowest byte's offset from `data`. */
static int64_t add_axes(terms *list, const tensor *t) {
  int64_t lowest = 0;
  for (int axis = 0; axis < AXES; axis++) {
    const blocking *b = &t->view.blocks[axis == AXIS_C];
    const bool blocked = axis % AXIS_C == 0 && b->size;
    lowest += add_level(list, t->view.stride[axis],
                        blocked ? ceil_div(t->size[axis], b->size) : t->size[axis]);
    if (blocked)
      lowest += add_level(list, b->middle_stride, b->size / b->inner) +
                add_level(list, b->inner_stride, b->inner);
  }
  return lowest;
}

static int64_t span_from(const terms *list, int first) {
  int64_t span = 0;
  for (int i = first; i < list->count; i++) span += list->term[i].stride * list->term[i].last;
  return span;
}

void tensor_find_bounds(tensor *t) {
  terms axes;
  axes.count = 0;
  t->low = t->view.data + add_axes(&axes, t);
  t->high = t->low + span_from(&axes, 0) + size_of(t->view.type);
}

/* Whether the terms from `i` on can sum to a value in [low, high], or `effort` is spent. */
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

/* An element of `a`, counted up from its lowest byte, meets one of `b`, counted down
 * from its highest. */
bool tensors_overlap(const tensor *a, const tensor *b) {
  if (a->low >= b->high || b->low >= a->high) return false;
  terms list = {0};
  add_axes(&list, a), add_axes(&list, b);
  const int64_t gap = b->high - a->low;
  int effort = EFFORT;
  return can_reach(&list, 0, gap - size_of(a->view.type) - size_of(b->view.type) + 1, gap - 1,
                   &effort);
}

bool tensors_coincide(const tensor *a, const tensor *b) {
  return a->view.data == b->view.data && a->view.type == b->view.type &&
         !memcmp(a->size, b->size, sizeof a->size) &&
         !memcmp(a->view.stride, b->view.stride, sizeof a->view.stride) &&
         !memcmp(a->view.blocks, b->view.blocks, sizeof a->view.blocks);
}

/* Two indices meet if a positive step on one axis is undone by steps of either sign
 * on the later ones. */
bool tensor_overlaps_itself(const tensor *t) {
  terms axes;
  axes.count = 0;
  add_axes(&axes, t);
  for (int i = 0; i < axes.count; i++) {
    const int64_t span = span_from(&axes, i + 1), stride = axes.term[i].stride;
    if (stride > span) continue;
    terms rest = axes;
    rest.term[i].last--;
    for (int j = i + 1; j < rest.count; j++) rest.term[j].last *= 2;
    int effort = EFFORT;
    if (can_reach(&rest, i, span - stride, span - stride, &effort)) return true;
  }
  return false;
}

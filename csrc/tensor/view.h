/* Where the elements of a five-axis array lie. Users' tensors, packed inputs, packed
 * filters and tiles are all views, so one copy routine moves between any two.
 *
 *   activations   n       d h w   channels
 *   filters       inputs  d h w   outputs
 *
 * The first and the last axis may be blocked. */
#pragma once

#include "platform/common.h"

enum { AXIS_N, AXIS_D, AXIS_H, AXIS_W, AXIS_C, AXES };
enum { AXIS_INPUTS = AXIS_N, AXIS_OUTPUTS = AXIS_C };

/* Index i of a blocked axis lies at
 *
 *   i / size * stride + i % size / inner * middle_stride + i % inner * inner_stride
 *
 * and the view starts at index `origin`. Size 0 means that the axis is plain. */
typedef struct blocking {
  int64_t size, middle_stride, inner, inner_stride, origin;
} blocking;

typedef struct view {
  char *data;
  pyconv_dtype type;
  int64_t stride[AXES]; /* in bytes */
  blocking blocks[2];   /* of the first axis and of the last */
  bool fills_pairs; /* in pairs, from the first element on: a copy may zero the mate of an odd last
                       one */
} view;

static inline blocking blocks_of(int64_t size, int64_t stride_within) {
  return (blocking){.size = size, .middle_stride = stride_within, .inner = 1};
}

static inline bool is_blocked(const view *v) { return v->blocks[0].size || v->blocks[1].size; }

static inline void advance(view *v, int axis, int64_t index) {
  blocking *blocks = &v->blocks[axis == AXIS_C];
  if (axis % AXIS_C == 0 && blocks->size) blocks->origin += index;
  else v->data = (char *)((uintptr_t)v->data + (uintptr_t)(index * v->stride[axis]));
}

/* Whether neighbours along `axis` are adjacent, and no axis is blocked. */
static inline bool runs_along(const view *v, int axis) {
  return !is_blocked(v) && v->stride[axis] == size_of(v->type);
}

/* A view whose pixels follow each other `pitch` bytes apart, w fastest. */
static inline view pixel_view(char *data, pyconv_dtype type, const int64_t count[4], int64_t pitch,
                              int64_t channel_stride) {
  view v = {.data = data, .type = type, .stride[AXIS_C] = channel_stride};
  for (int axis = AXIS_W; axis >= AXIS_N; pitch *= count[axis--]) v.stride[axis] = pitch;
  return v;
}

/* Whether the pixels of axes `outermost` to w form one line of w's stride. */
static inline bool evenly_strided(const view *v, const int64_t count[4], int outermost) {
  int64_t expected = v->stride[AXIS_W];
  for (int axis = AXIS_W; axis >= outermost; expected *= count[axis--]) {
    if (count[axis] > 1 && v->stride[axis] != expected) return false;
  }
  return true;
}

static inline view swap_channel_axes(view v) {
  view swapped = v;
  swapped.stride[0] = v.stride[AXIS_C], swapped.blocks[0] = v.blocks[1];
  swapped.stride[AXIS_C] = v.stride[0], swapped.blocks[1] = v.blocks[0];
  return swapped;
}

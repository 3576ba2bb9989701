/* Strided boxes of a user's tensor, and gathering them with zeros where they stick out. */
#pragma once

#include "grid.h"

typedef struct region {
  int64_t start[AXES], count[AXES], step[4];
} region;

static inline region region_of(const box *b, columns channels) {
  region r = {
      .start[AXIS_C] = channels.first, .count[AXIS_C] = channels.count, .step = {1, 1, 1, 1}};
  memcpy(r.start, b->start, sizeof b->start), memcpy(r.count, b->count, sizeof b->count);
  return r;
}

static inline columns channels_in(const region *r) {
  return (columns){r->start[AXIS_C], r->count[AXIS_C]};
}

static inline view view_of(view v, const region *r) {
  for (int axis = 0; axis < AXES; axis++) {
    advance(&v, axis, r->start[axis]);
    if (axis < AXIS_C && r->count[axis] > 1) v.stride[axis] *= r->step[axis];
  }
  return v;
}

/* Cuts the region down to the pixels that the tensor has. `skipped` gets the number
 * cut from the start of each axis. Returns whether any are left. */
bool clip_region(const job *j, side which, region *r, int64_t skipped[4]);

void gather(const job *j, const operands *o, side which, const view *to, const region *from);

/* The same, leaving `to` as it is where the region sticks out. */
void gather_inside(const job *j, const operands *o, side which, const view *to, const region *from);

/* The part of the job's filter for a box of inputs and taps, and outputs of one group. */
view filter_view(const job *j, const view *filter, const box *taps, int64_t output);

/* Copies such a part, whose outputs may span groups. */
void gather_filter(const job *j, const view *filter, const view *to, const box *taps,
                   columns outputs);

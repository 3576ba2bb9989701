#include "lanes.h"

#include "cpu.h"

const char *lanewise_obstacle(const job *j) {
  return max64(j->inputs, j->outputs) > j->vectors->lanes
             ? "a group has more channels than a vector has lanes"
             : NULL;
}

lane_groups lane_groups_of(const job *j) {
  const int inputs = (int)j->inputs, outputs = (int)j->outputs,
            count = j->vectors->lanes / (int)max64(inputs, outputs);
  lane_groups g = {inputs, count * outputs, {0}};
  for (int group = 0, lane = 0; group < count; group++) {
    for (int k = 0; k < outputs; k++) g.index[lane++] = group * inputs;
  }
  return g;
}

lane_streams lane_streams_of(const job *j, const strip *s, const box *taps, const view *target,
                             int64_t rows) {
  enum { FLAT_DISTANCE = 32 }; /* pixels ahead, in an image of one row */
  lane_streams next = {0};
  if (!s->in_place || tensor_bytes(j) < (double)this_cpu()->l2_bytes) return next;
  const bool flat = j->axes[AXIS_H].source == 1;
  const int along = flat ? AXIS_W : AXIS_H;
  const int64_t distance = flat ? FLAT_DISTANCE : rows;
  int64_t last = distance * j->axes[along].step * s->axes[along].stride, fresh[4];
  for (int axis = AXIS_D; axis <= AXIS_W; axis++) {
    last += strip_tap(s, j, axis, taps->start[axis] + taps->count[axis] - 1);
    fresh[axis] = min64(min64(j->axes[axis].step, taps->count[axis]), 3);
  }
  for (int64_t h = 0; h < fresh[AXIS_H]; h++) {
    for (int64_t w = 0; w < fresh[AXIS_W]; w++)
      next.a[next.count++] = last - h * s->axes[AXIS_H].stride - w * s->axes[AXIS_W].stride;
  }
  if (target) next.other = distance * target->stride[along];
  return next;
}

bool is_memory_bound(const job *j, int64_t columns) {
  const int64_t filter = taps_of(j) * j->inputs * columns * size_of(j->sum_type);
  return taps_of(j) * j->inputs <= 16 && filter <= this_cpu()->l1_bytes / 4 &&
         tensor_bytes(j) > 8 * (double)this_cpu()->l2_bytes;
}

/* How small groups of channels share a vector, for the lanewise solvers. */
#pragma once

#include "strip.h"

typedef struct lane_groups {
  int inputs, outputs; /* of the whole groups that one vector holds */
  int32_t index[CACHE_LINE / sizeof(float)];
} lane_groups;

static inline const char *lanewise_obstacle(const job *j) {
  return max64(j->inputs, j->outputs) > j->vectors->lanes
             ? "a group has more channels than a vector has lanes"
             : NULL;
}

static inline bool is_depthwise(const job *j) { return j->inputs * j->outputs == 1; }

static inline lane_groups lane_groups_of(const job *j) {
  const int inputs = (int)j->inputs, outputs = (int)j->outputs,
            count = j->vectors->lanes / (int)max64(inputs, outputs);
  lane_groups g = {count * inputs, count * outputs, {0}};
  for (int group = 0, lane = 0; group < count; group++) {
    for (int k = 0; k < outputs; k++) g.index[lane++] = group * inputs;
  }
  return g;
}

/* Whether whole vectors of the source end where its channels do. */
static inline bool fills_vectors(const job *j) {
  const int lanes = j->vectors->lanes;
  return lanes % j->inputs == 0 && j->inputs >= j->outputs && j->groups * j->inputs % lanes == 0;
}

/* The fields of a lane_product that say where A is and how its lanes are used. */
static inline lane_product lane_product_on(const job *j, const strip *s, const lane_groups *g) {
  return (lane_product){.window_start = s->window_start,
                        .window_bytes = s->window_bytes,
                        .index = is_depthwise(j) ? NULL : g->index,
                        .inputs = (int)j->inputs,
                        .inputs_per_vector = g->inputs,
                        .outputs_per_vector = g->outputs};
}

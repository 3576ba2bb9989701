#include "grid.h"

grid grid_with(const int64_t extent[4], const int64_t size[4]) {
  grid g = {.total = 1};
  for (int axis = 0; axis < 4; axis++) {
    g.extent[axis] = extent[axis];
    g.size[axis] = clamp64(size[axis], 1, extent[axis]);
    g.parts[axis] = ceil_div(extent[axis], g.size[axis]);
    g.total *= g.parts[axis];
  }
  return g;
}

grid grid_of(const int64_t extent[4], int64_t volume, const int64_t most[4], int64_t unit) {
  int64_t size[4];
  for (int axis = AXIS_W; axis >= AXIS_N; axis--) {
    const int64_t limit = min64(volume, most[axis]);
    size[axis] = limit >= extent[axis] ? max64(extent[axis], 1)
                                       : even_piece(extent[axis], limit, axis == AXIS_W ? unit : 1);
    volume /= size[axis];
  }
  return grid_with(extent, size);
}

grid pixel_grid(const job *j, int64_t pixels, int64_t width, int64_t unit) {
  int64_t extent[4];
  for (int axis = 0; axis < 4; axis++) extent[axis] = positions_of(&j->axes[axis]);
  return grid_of(extent, pixels, (int64_t[]){NO_LIMIT, NO_LIMIT, NO_LIMIT, width}, unit);
}

grid filter_grid(const job *j, int64_t inputs, int64_t taps) {
  const int64_t extent[] = {j->inputs, j->axes[AXIS_D].taps, j->axes[AXIS_H].taps,
                            j->axes[AXIS_W].taps};
  grid g = grid_of(extent, taps, (int64_t[]){1, NO_LIMIT, NO_LIMIT, NO_LIMIT}, 1);
  g.size[AXIS_INPUTS] = inputs;
  return grid_with(extent, g.size);
}

grid halve_taps(const grid *g) {
  int64_t size[4];
  memcpy(size, g->size, sizeof size);
  int longest = AXIS_D;
  for (int axis = AXIS_H; axis <= AXIS_W; axis++) {
    if (size[axis] > size[longest]) longest = axis;
  }
  size[longest] = ceil_div(size[longest], 2);
  return grid_with(g->extent, size);
}

double grid_fullness(const grid *g) {
  return g->total ? (double)volume_of(g->extent) / (double)g->total / (double)volume_of(g->size)
                  : 0;
}

box grid_box(const grid *g, int64_t index) {
  box b;
  for (int axis = AXIS_W; axis >= AXIS_N; axis--) {
    b.start[axis] = 0;
    if (g->parts[axis] > 1)
      b.start[axis] = index % g->parts[axis] * g->size[axis], index /= g->parts[axis];
    b.count[axis] = min64(g->size[axis], g->extent[axis] - b.start[axis]);
  }
  return b;
}

column_grid column_grid_of(const job *j, bool spans_groups, int64_t most, int64_t unit) {
  const int64_t all = j->groups * j->outputs, span = spans_groups ? all : j->outputs;
  const int64_t size = min64(even_piece(span, most, unit), span), parts = ceil_div(span, size);
  return (column_grid){span, size, parts, all / span * parts};
}

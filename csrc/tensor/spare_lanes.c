#include "spare_lanes.h"

#include "copy.h"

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

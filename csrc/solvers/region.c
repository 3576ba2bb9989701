#include "region.h"

#include "tensor/copy.h"

bool clip_region(const job *j, side which, region *r, int64_t skipped[4]) {
  for (int axis = 0; axis < 4; axis++) {
    const int64_t length = which == SOURCE ? j->axes[axis].source : j->axes[axis].target;
    const int64_t end = min64(r->count[axis], ceil_div(length - r->start[axis], r->step[axis]));
    skipped[axis] = max64(ceil_div(-r->start[axis], r->step[axis]), 0);
    if (end <= skipped[axis]) return false;
    r->start[axis] += skipped[axis] * r->step[axis];
    r->count[axis] = end - skipped[axis];
  }
  return true;
}

void gather_inside(const job *j, const operands *o, side which, const view *to,
                   const region *from) {
  region inside = *from;
  int64_t skipped[4];
  if (!clip_region(j, which, &inside, skipped)) return;
  view part = *to;
  for (int axis = 0; axis < 4; axis++) advance(&part, axis, skipped[axis]);
  const view pixels = view_of(which == SOURCE ? o->source : o->target, &inside);
  copy_region(j->isa, &part, &pixels, inside.count);
}

void gather(const job *j, const operands *o, side which, const view *to, const region *from) {
  region inside = *from;
  int64_t skipped[4], count[AXES];
  if (!clip_region(j, which, &inside, skipped)) {
    clear_region(j->isa, to, from->count);
    return;
  }
  /* Peel the padding off, one axis after another. */
  view rest = *to;
  memcpy(count, from->count, sizeof count);
  for (int axis = 0; axis < 4; axis++) {
    const int64_t after = count[axis] - skipped[axis] - inside.count[axis];
    if ((count[axis] = skipped[axis])) clear_region(j->isa, &rest, count);
    advance(&rest, axis, skipped[axis]);
    if ((count[axis] = after)) {
      view beyond = rest;
      advance(&beyond, axis, inside.count[axis]);
      clear_region(j->isa, &beyond, count);
    }
    count[axis] = inside.count[axis];
  }
  gather_inside(j, o, which, &rest, &inside);
}

view filter_view(const job *j, const view *filter, const box *taps, int64_t output) {
  region r = region_of(taps, (columns){output, 1});
  if (j->flipped)
    r.start[AXIS_INPUTS] += output / j->outputs * j->inputs, r.start[AXIS_OUTPUTS] %= j->outputs;
  return view_of(*filter, &r);
}

void gather_filter(const job *j, const view *filter, const view *to, const box *taps,
                   columns outputs) {
  region part = region_of(taps, outputs);
  view rest = *to;
  for (int64_t done = 0; done < outputs.count; done += part.count[AXIS_OUTPUTS]) {
    const int64_t within = (outputs.first + done) % j->outputs;
    view from = filter_view(j, filter, taps, outputs.first + done);
    part.count[AXIS_OUTPUTS] = outputs.count - done;
    if (j->flipped && within + part.count[AXIS_OUTPUTS] > j->outputs) {
      if (within || is_blocked(&from)) {
        part.count[AXIS_OUTPUTS] = j->outputs - within;
      } else { /* The groups are blocks of the output axis. */
        if (j->outputs > 1) from.blocks[1] = blocks_of(j->outputs, from.stride[AXIS_OUTPUTS]);
        from.stride[AXIS_OUTPUTS] = j->inputs * from.stride[AXIS_INPUTS];
      }
    }
    copy_region(j->isa, &rest, &from, part.count);
    advance(&rest, AXIS_OUTPUTS, part.count[AXIS_OUTPUTS]);
  }
}

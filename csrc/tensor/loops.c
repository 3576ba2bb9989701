#include "loops.h"

static bool continues(const loop *inner, const loop *outer) {
  for (int i = 0; i < MAX_OPERANDS; i++) {
    if (outer->stride[i] != inner->stride[i] * inner->count) return false;
  }
  return true;
}

void loops_add(loops *nest, loop added) {
  if (added.count == 1) return;
  for (int i = 0; i < nest->count; i++) {
    const bool inside = continues(&added, &nest->loop[i]);
    if (!inside && !continues(&nest->loop[i], &added)) continue;
    const loop other = loops_take(nest, i);
    const int64_t count = added.count * other.count;
    if (!inside) added = other;
    added.count = count;
    i = -1;
  }
  nest->loop[nest->count++] = added;
}

int loops_find(const loops *nest, int operand, int64_t stride) {
  for (int i = 0; i < nest->count; i++) {
    if (nest->loop[i].stride[operand] == stride) return i;
  }
  return -1;
}

loop loops_take(loops *nest, int index) {
  if (index < 0) return (loop){.count = 1};
  const loop taken = nest->loop[index];
  nest->loop[index] = nest->loop[--nest->count];
  return taken;
}

void loops_reverse(loops *nest, int index) {
  loop reversed = loops_take(nest, index);
  for (int i = 0; i < MAX_OPERANDS; i++) {
    if (reversed.stride[i]) nest->at[i] += (reversed.count - 1) * reversed.stride[i];
    reversed.stride[i] = -reversed.stride[i];
  }
  loops_add(nest, reversed);
}

static int64_t reach(const loop *l) { return abs64(l->stride[0]) + abs64(l->stride[1]); }

loop loops_take_innermost(loops *nest) {
  int best = nest->count - 1;
  for (int i = 0; i < nest->count - 1; i++) {
    if (reach(&nest->loop[i]) < reach(&nest->loop[best])) best = i;
  }
  return loops_take(nest, best);
}

void loops_run(loops *nest, loop_body *body, void *context) {
  loop order[MAX_LOOPS];
  int64_t turn[MAX_LOOPS];
  int depth = 0;
  for (; nest->count; depth++) order[depth] = loops_take_innermost(nest), turn[depth] = 0;
  for (;;) {
    body(nest->at, context);
    int level = 0;
    for (; level < depth; level++) {
      const bool wraps = ++turn[level] == order[level].count;
      const int64_t move = wraps ? 1 - order[level].count : 1;
      for (int i = 0; i < MAX_OPERANDS; i++) {
        if (order[level].stride[i]) nest->at[i] += move * order[level].stride[i];
      }
      if (!wraps) break;
      turn[level] = 0;
    }
    if (level == depth) return;
  }
}

/* ---- Blocked axes ------------------------------------------------------- */

typedef struct cut {
  const view *views[2];
  const int64_t *count;
  nest_visitor *visit;
  void *context;
} cut;

/* The offset of `index` along the first (end 0) or last (end 1) axis. */
static int64_t offset_at(const view *v, int end, int64_t index) {
  const blocking *b = &v->blocks[end];
  const int64_t stride = v->stride[end * AXIS_C], i = index + b->origin;
  if (!b->size) return index * stride;
  return i / b->size * stride + i % b->size / b->inner * b->middle_stride +
         i % b->inner * b->inner_stride;
}

static void add_repeats(const cut *c, loops *nest, int end, int64_t start, int64_t period,
                        int64_t count) {
  loop repeats = {.count = count};
  for (int side = 0; side < 2; side++) {
    repeats.stride[side] =
        offset_at(c->views[side], end, start + period) - offset_at(c->views[side], end, start);
  }
  loops_add(nest, repeats);
}

/* The largest block whose boundary a range crosses. */
typedef struct crossing {
  int64_t size, offset; /* size 0 if there is none; `offset` is where the range starts in it */
  bool periodic;        /* every other block that is crossed divides it */
} crossing;

static crossing largest_crossing(const cut *c, int end, int64_t start, int64_t length) {
  crossing largest = {.periodic = true};
  int64_t sizes[4], count = 0;
  for (int i = 0; i < 4; i++) {
    const blocking *b = &c->views[i / 2]->blocks[end];
    const int64_t size = i % 2 ? b->inner : b->size;
    if (!b->size || size == 1) continue;
    const int64_t offset = (start + b->origin) % size;
    if (offset + length <= size) continue;
    sizes[count++] = size;
    if (size > largest.size) largest.size = size, largest.offset = offset;
  }
  while (count--) largest.periodic &= largest.size % sizes[count] == 0;
  return largest;
}

/* A range is a head up to a boundary, whole blocks, and a tail. Whole blocks
 * become one more loop where they all look alike. */
static void cut_axis(const cut *c, const loops *outer, int end, int64_t start, int64_t length) {
  while (length > 0) {
    const crossing block = largest_crossing(c, end, start, length);
    loops nest = *outer;
    if (!block.size) {
      add_repeats(c, &nest, end, start, 1, length);
      for (int side = 0; side < 2; side++) nest.at[side] += offset_at(c->views[side], end, start);
      if (end == 0) cut_axis(c, &nest, 1, 0, c->count[AXIS_C]);
      else c->visit(&nest, c->context);
      return;
    }
    const int64_t piece = block.size - block.offset;
    const int64_t repeats = !block.offset && block.periodic ? length / piece : 1;
    add_repeats(c, &nest, end, start, piece, repeats);
    cut_axis(c, &nest, end, start, piece);
    start += repeats * piece, length -= repeats * piece;
  }
}

void loops_over(const view *first, const view *second, const int64_t count[AXES],
                nest_visitor *visit, void *context) {
  const bool blocked = is_blocked(first) || is_blocked(second);
  loops nest;
  nest.count = 0;
  nest.at[0] = first->data, nest.at[1] = second->data, nest.at[2] = nest.at[3] = NULL;
  for (int axis = 0; axis < AXES; axis++) {
    if (count[axis] <= 0) return;
    if (blocked && axis % AXIS_C == 0) continue;
    loops_add(&nest, (loop){count[axis], {first->stride[axis], second->stride[axis]}});
  }
  if (blocked) cut_axis(&(cut){{first, second}, count, visit, context}, &nest, 0, 0, count[0]);
  else visit(&nest, context);
}

#include "array.h"

#include <math.h>

/* ---- Layouts ------------------------------------------------------------ */

/* An axis, or one of the inner axes that its blocks have. */
typedef struct level {
  int64_t count, *stride;
} level;

static void choose_blocks(pyconv_tensor *t, layout how, int blockable) {
  if (!blockable || how < LAYOUT_BLOCKED || (how == LAYOUT_ANY && !one_in(4))) return;
  const int64_t size = one_in(2) ? 16 : PICK(2, 3, 4, 5, 8, 32);
  for (int axis = 2 - blockable; axis < 2; axis++)
    t->blocks[axis][0].size = one_in(4) ? PICK(0, 3, 8, 16) * axis : size;
  if (how == LAYOUT_BLOCKED) return;
  pyconv_block *paired = t->blocks[between(2 - blockable, 1)];
  paired[0].size = ceil_div(size, 2), paired[1].size = how == LAYOUT_VNNI ? 2 : between(2, 4);
}

static void shuffle(level *levels, int count) {
  for (int i = count - 1; i > 0; i--) {
    const int64_t j = between(0, i);
    const level kept = levels[i];
    levels[i] = levels[j], levels[j] = kept;
  }
}

/* Returns the number of levels, which it lists innermost first. */
static int order_levels(array *a, layout how, level *levels) {
  static const int orders[][5] = {{4, 3, 2, 1, 0}, {1, 4, 3, 2, 0}, {0, 1, 4, 3, 2} /* HWIO */};
  pyconv_tensor *t = &a->tensor;
  const int paired = t->blocks[1][1].size != 0;
  pyconv_block *inner[] = {&t->blocks[paired][1], &t->blocks[!paired][0], &t->blocks[paired][0]};
  int count = 0;
  for (int i = 0; i < COUNT_OF(inner); i++) {
    if (inner[i]->size) levels[count++] = (level){inner[i]->size, &inner[i]->stride};
  }
  if (how == LAYOUT_BLOCKED) shuffle(levels, count);
  const int *order = orders[how == LAYOUT_ANY ? between(0, 2) : how == LAYOUT_LAST];
  for (const int *axis = order; axis < order + 5; axis++) {
    const int64_t block =
        *axis < 2 ? max64(t->blocks[*axis][0].size, 1) * max64(t->blocks[*axis][1].size, 1) : 1;
    a->stored[*axis] = round_up(a->size[*axis], block);
    levels[count++] = (level){a->stored[*axis] / block, &t->strides[*axis]};
  }
  if (how == LAYOUT_ANY && one_in(2)) shuffle(levels, count);
  return count;
}

static int64_t *offsets_along(const array *a, int axis) {
  const pyconv_block *b = a->tensor.blocks[axis];
  const int64_t middle = max64(b[0].size, 1), inner = max64(b[1].size, 1);
  int64_t *offsets = guarded(a->stored[axis] * 8, NO_FILL);
  for (int64_t i = 0; i < a->stored[axis]; i++) {
    offsets[i] = (i / inner / middle * a->tensor.strides[axis] + i / inner % middle * b[0].stride +
                  i % inner * b[1].stride) *
                 size_of(a->tensor.dtype);
  }
  return offsets;
}

array array_of(pyconv_dtype type, const int64_t size[5], layout how, int blockable) {
  array a = {.tensor.dtype = type, .elements = 1, .key = random_bits(), .poisoned = -1};
  for (int axis = 0; axis < 5; axis++) a.elements *= a.size[axis] = size[axis];
  choose_blocks(&a.tensor, how, blockable);
  level levels[8];
  const int count = order_levels(&a, how, levels);
  int64_t span = 1, first = 0;
  for (const level *l = levels; l < levels + count; l++) {
    const bool odd = how == LAYOUT_ANY && l->count > 1;
    const int64_t stride = span + (odd && one_in(4) ? between(1, 2) : 0);
    const int64_t reach = max64(l->count - 1, 0) * stride;
    const bool reversed = odd && one_in(6);
    *l->stride = reversed ? -stride : stride;
    span += reach, first += reversed ? reach : 0;
  }
  a.bytes = a.elements ? span * size_of(type) : 0;
  a.memory = guarded(a.bytes, NO_FILL);
  a.tensor.data = a.memory + (a.elements ? first * size_of(type) : 0);
  for (int axis = 0; axis < 2; axis++) a.offsets[axis] = offsets_along(&a, axis);
  return a;
}

void array_broadcast(array *a, int axis) {
  if (!a->elements || a->size[axis] == 1 || (axis < 2 && a->tensor.blocks[axis][0].size)) return;
  int64_t step[5] = {0};
  step[axis] = 1;
  a->copies = a->size[axis], a->apart = element_of(a, step);
  a->tensor.strides[axis] = 0;
  if (axis < 2) a->offsets[axis] = offsets_along(a, axis);
}

/* ---- Elements ----------------------------------------------------------- */

static void index_within(const int64_t size[5], int64_t element, int64_t index[5]) {
  static const int innermost_first[] = {1, 4, 3, 2};
  for (const int *axis = innermost_first; axis < innermost_first + 4; axis++)
    index[*axis] = element % size[*axis], element /= size[*axis];
  index[0] = element;
}

void array_index(const array *a, int64_t element, int64_t index[5]) {
  index_within(a->size, element, index);
}

char *array_at(const array *a, const int64_t index[5]) {
  const int64_t *strides = a->tensor.strides;
  const int64_t pixel = index[2] * strides[2] + index[3] * strides[3] + index[4] * strides[4];
  return (char *)a->tensor.data + pixel * size_of(a->tensor.dtype) + a->offsets[0][index[0]] +
         a->offsets[1][index[1]];
}

static char *address_of(const array *a, int64_t element) {
  int64_t index[5];
  array_index(a, element, index);
  return array_at(a, index);
}

static void copy_element(char *to, const void *from, int64_t size) {
  if (size == 2) memcpy(to, from, 2);
  else if (size == 4) memcpy(to, from, 4);
  else memcpy(to, from, 8);
}

void array_draw(array *a) {
  const int64_t count = min64(a->elements, PERIOD);
  a->values = guarded(count * 8, NO_FILL);
  for (int64_t i = 0; i < count; i++)
    a->values[i] = value_at(a->tensor.dtype, a->key + (uint64_t)i);
}

/* Element i gets pattern[i % period]. */
static void store_pattern(const array *a, const uint64_t *pattern, int64_t period, int filler) {
  const int64_t size = size_of(a->tensor.dtype), length = a->size[1], *offsets = a->offsets[1];
  if (a->bytes > a->elements * size) memset(a->memory, filler, (size_t)a->bytes);
  for (int64_t first = 0, next = 0; first < a->elements; first += length) {
    char *line = address_of(a, first);
    for (int64_t c = 0; c < length; c++, next = next + 1 < period ? next + 1 : 0)
      copy_element(line + offsets[c], &pattern[next], size);
  }
}

void array_write(const array *a, int filler) {
  uint64_t encoded[PERIOD];
  for (int64_t i = 0; i < min64(a->elements, PERIOD); i++)
    put(a->tensor.dtype, &encoded[i], a->values[i]);
  store_pattern(a, encoded, PERIOD, filler);
  if (a->poisoned >= 0) put(a->tensor.dtype, address_of(a, a->poisoned), a->poison);
}

void array_blank(const array *a) { store_pattern(a, &(uint64_t){UINT64_MAX}, 1, UNTOUCHED); }

int64_t array_inspect(const array *a) {
  const pyconv_dtype type = a->tensor.dtype;
  const int64_t *stored = a->stored, lines = stored[0] * stored[2] * stored[3] * stored[4];
  const uint64_t untouched = UINT64_MAX / 0xff * UNTOUCHED;
  int64_t nans = 0;
  for (int64_t l = 0, index[5]; a->elements && l < lines; l++) {
    index_within(stored, l * stored[1], index);
    char *line = array_at(a, index);
    for (int64_t c = 0; c < stored[1]; c++) {
      char *element = line + a->offsets[1][c];
      const double value = get(type, element);
      if (c < a->size[1] && index[0] < a->size[0]) nans += isnan(value) != 0;
      else CHECK(value == 0, "a spare lane holds %g", value);
      copy_element(element, &untouched, size_of(type));
    }
  }
  CHECK(!a->bytes ||
            (a->memory[0] == UNTOUCHED && !memcmp(a->memory, a->memory + 1, (size_t)a->bytes - 1)),
        "memory between the elements was written");
  return nans;
}

/* The copy planner: a random region from any layout to any other. */
#include "array.h"
#include "suites.h"
#include "tensor/copy.h"

/* A view's axes, as those of an array. */
static const int array_axis[AXES] = {0, 2, 3, 4, 1};

static view view_of(const array *a, const int64_t origin[5]) {
  const pyconv_tensor *t = &a->tensor;
  const int64_t size = size_of(t->dtype);
  view v = {.data = t->data, .type = t->dtype};
  for (int end = 0; end < 2; end++) {
    const pyconv_block *b = t->blocks[end];
    const int64_t inner = max64(b[1].size, 1);
    if (b[0].size)
      v.blocks[end] =
          (blocking){b[0].size * inner, b[0].stride * size, inner, b[1].stride * size, 0};
  }
  for (int axis = 0; axis < AXES; axis++) {
    v.stride[axis] = t->strides[array_axis[axis]] * size;
    advance(&v, axis, origin[array_axis[axis]]);
  }
  return v;
}

/* An array that has a region of `count` at `origin`. */
static array around(pyconv_dtype type, const int64_t count[5], int64_t origin[5]) {
  const bool whole = one_in(2);
  int64_t size[5];
  for (int axis = 0; axis < 5; axis++) {
    origin[axis] = whole || one_in(2) ? 0 : axis < 2 ? PICK(1, 2, 3, 16) : 1;
    size[axis] = origin[axis] + count[axis] + (!whole && one_in(4));
  }
  return array_of(type, size, (layout)between(0, LAYOUTS - 1), 2);
}

static char *within(const array *a, const int64_t origin[5], const int64_t index[5], int64_t step) {
  int64_t sum[5];
  for (int axis = 0; axis < 5; axis++)
    sum[axis] = origin[axis] + index[axis] * (axis == 4 ? step : 1);
  return array_at(a, sum);
}

static void copy_case(const isa *isa) {
  const pyconv_dtype type = PICK(0, 1, PYCONV_BFLOAT16, PYCONV_BFLOAT16, PYCONV_FLOAT16);
  const pyconv_dtype to_type = one_in(4) ? sum_type(type) : type;
  const pyconv_dtype from_type = one_in(4) ? sum_type(type) : type;
  array region = {.size = {PICK(1, 2, 16, between(1, 35)), PICK(1, 2, 16, between(1, 35)),
                           PICK(1, 1, 2), PICK(1, 1, 3), PICK(1, 2, between(1, 19))}};
  int64_t to_origin[5], from_origin[5], count[AXES], elements = 1;
  for (int axis = 0; axis < AXES; axis++) elements *= count[axis] = region.size[array_axis[axis]];
  const bool clear = one_in(8);
  describe("%s %s from type %d to %d", isa->name, clear ? "clear" : "copy", from_type, to_type);
  const array to = around(to_type, region.size, to_origin);
  /* A stride of 2 along the width has kernels of its own. */
  const int64_t step = PICK(1, 1, 2);
  int64_t spanned[5];
  memcpy(spanned, region.size, sizeof spanned), spanned[4] = (spanned[4] - 1) * step + 1;
  array from = around(from_type, spanned, from_origin);
  array_draw(&from);
  array_write(&from, NAN_BYTE);
  memset(to.memory, UNTOUCHED, (size_t)to.bytes);
  char *expected = guarded(to.bytes, UNTOUCHED);
  for (int64_t element = 0, index[5]; element < elements; element++) {
    array_index(&region, element, index);
    put(to_type, expected + (within(&to, to_origin, index, 1) - to.memory),
        clear ? 0 : get(from_type, within(&from, from_origin, index, step)));
  }
  view to_view = view_of(&to, to_origin), from_view = view_of(&from, from_origin);
  from_view.stride[AXIS_W] *= step;
  if (clear) clear_region(isa, &to_view, count);
  else copy_region(isa, &to_view, &from_view, count);
  CHECK(!memcmp(to.memory, expected, (size_t)to.bytes), "the bytes differ from a scalar loop's");
}

void test_copies(const isa *isa, const settings *s) {
  for (int64_t i = 0; i < s->count; i++) {
    begin_case(s->seed + (uint64_t)i);
    copy_case(isa);
  }
}

/* Tensors in guarded memory, in any layout, whose values are known without reading them.
 *
 * Axes are in pyconv_tensor's order, always with three spatial ones. Elements are numbered channels
 * last, whatever the layout: a line is the elements along axis 1. */
#pragma once

#include "harness.h"

typedef enum layout {
  LAYOUT_FIRST,   /* NCHW, OIHW */
  LAYOUT_LAST,    /* NHWC, OHWI */
  LAYOUT_BLOCKED, /* NCHW16c, OIHW16i16o, and other block sizes */
  LAYOUT_VNNI,    /* OIHW8i16o2i, OIHW8o16i2o; for other tensors, two levels of blocks */
  LAYOUT_ANY,     /* any order of axes, with gaps, and some reversed */
  LAYOUTS
} layout;

/* A prime, so that no wrong index lands on the right value by a stride's chance. */
enum { PERIOD = 8191 };

typedef struct array {
  pyconv_tensor tensor;          /* with all five strides */
  int64_t size[5], stored[5];    /* `stored` counts spare lanes too */
  int64_t elements, *offsets[2]; /* of each index of the first two axes, in bytes */
  char *memory;
  int64_t bytes;
  uint64_t key;     /* decides the values */
  double *values;   /* element i has values[i % PERIOD], */
  int64_t poisoned; /* except this one, which has `poison`; -1 for none */
  double poison;
  int64_t copies, apart; /* so many elements, this far apart, share their memory; 0 for none */
} array;

/* `blockable` counts the channel axes: 0, 1 (the second axis) or 2. Touches no element. */
array array_of(pyconv_dtype type, const int64_t size[5], layout how, int blockable);

/* Gives an axis stride 0, unless it is blocked. For an input, before its values are drawn. */
void array_broadcast(array *a, int axis);

/* Draws the values, and `array_write` stores them, with `filler` bytes everywhere else. */
void array_draw(array *a);
void array_write(const array *a, int filler);

void array_index(const array *a, int64_t element, int64_t index[5]);
char *array_at(const array *a, const int64_t index[5]);

static inline int64_t element_of(const array *a, const int64_t i[5]) {
  return (((i[0] * a->size[2] + i[2]) * a->size[3] + i[3]) * a->size[4] + i[4]) * a->size[1] + i[1];
}

/* Of those that share their memory, the one whose value it holds: the last to be written. */
static inline int64_t last_copy(const array *a, int64_t element) {
  return a->copies ? element + (a->copies - 1 - element / a->apart % a->copies) * a->apart
                   : element;
}

static inline double array_value(const array *a, int64_t element) {
  element = last_copy(a, element);
  return element == a->poisoned ? a->poison : a->values[(uint64_t)element % PERIOD];
}

/* Sets every element to NaN and all else to UNTOUCHED. */
void array_blank(const array *a);

/* Checks that spare lanes are zero and that gaps are UNTOUCHED. Returns how many elements are NaN.
 * Nothing can be read from the array afterwards. */
int64_t array_inspect(const array *a);

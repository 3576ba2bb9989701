/* Integer helpers and element types, shared by every file. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "pyconv.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

enum { CACHE_LINE = 64, KIB = 1024, MIB = 1024 * 1024 };

static inline int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t abs64(int64_t a) { return a < 0 ? -a : a; }

/* `low` wins where the bounds cross. */
static inline int64_t clamp64(int64_t a, int64_t low, int64_t high) {
  return max64(min64(a, high), low);
}

/* For any `a` and positive `b`. */
static inline int64_t ceil_div(int64_t a, int64_t b) { return b == 1 ? a : a / b + (a % b > 0); }
static inline int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

static inline int64_t gcd64(int64_t a, int64_t b) { return b ? gcd64(b, a % b) : a; }

/* The size of the pieces when `total` is cut as evenly as `unit` allows into
 * the fewest that are each about `most` or less. */
static inline int64_t even_piece(int64_t total, int64_t most, int64_t unit) {
  const int64_t units = max64(ceil_div(total, unit), 1);
  return ceil_div(units, ceil_div(units, max64(most / unit, 1))) * unit;
}

/* A pitch of an odd number of cache lines visits every cache set in turn. */
static inline int64_t odd_lines(int64_t bytes) {
  return (ceil_div(bytes, CACHE_LINE) | 1) * CACHE_LINE;
}

static inline int64_t size_of(pyconv_dtype type) {
  return type == PYCONV_FLOAT64 ? 8 : type == PYCONV_FLOAT32 ? 4 : 2;
}

/* The type that sums of `type` are kept in. */
static inline pyconv_dtype sum_type(pyconv_dtype type) {
  return type == PYCONV_FLOAT64 ? PYCONV_FLOAT64 : PYCONV_FLOAT32;
}

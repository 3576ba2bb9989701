/* How the lane-wise products prefetch the pixels of a later call. Include a vector header first.
 *
 * A kernel takes one vector of channels through a run of pixels, and so strides through memory.
 * Memory is twice as fast when read in order. So where the pixels are dense, the k-th vector
 * prefetches the k-th piece of the later run, and not its own channels of each pixel. */
#pragma once

#include "kernels/shared/elements.h"
#include "kernels/shared/lookahead.h"

/* One vector of an operand: it is at `at`, and has `bytes` that are `done` into their pixel. */
typedef struct vector_place {
  uint64_t at;
  int64_t done, bytes;
} vector_place;

/* From a vector's own channels to its piece of a dense run of `pixels`. */
INLINE uint64_t to_own_piece(const later_row *s, vector_place v, int64_t pixels) {
  return (uint64_t)((v.done + s->part * s->pitch) * (pixels - 1));
}

INLINE void prefetch_row(const later_row *s, vector_place v, int64_t positions) {
  const int64_t pixels = positions * s->pixels;
  uint64_t at = v.at + (uint64_t)s->offset;
  if (s->dense) {
    at += to_own_piece(s, v, pixels);
    const uint64_t end = at + (uint64_t)(v.bytes * pixels);
    ROLLED for (at = (at + CACHE_LINE - 1) & -CACHE_LINE; at < end; at += CACHE_LINE)
        prefetch_line((const char *)at);
  } else if (v.done % CACHE_LINE < v.bytes) {
    ROLLED for (int64_t i = 0; i < pixels; i++, at += (uint64_t)s->pitch)
        prefetch_line((const char *)at);
  }
}

INLINE void prefetch_rows(const later_rows *next, vector_place a, vector_place other,
                          int64_t positions) {
  for (int i = 0; i < next->count; i++) prefetch_row(&next->a[i], a, positions);
  if (next->other.pixels) prefetch_row(&next->other, other, positions);
}

/* The same lines, for a kernel that asks for them as it goes: `step` bytes at each position. */
typedef struct row_cursor {
  uint64_t at, step;
} row_cursor;

INLINE row_cursor cursor_on(const later_row *s, vector_place v, int64_t positions) {
  const uint64_t at = v.at + (uint64_t)s->offset;
  if (!s->dense) return (row_cursor){at, (uint64_t)(s->pixels * s->pitch)};
  return (row_cursor){at + to_own_piece(s, v, positions * s->pixels),
                      (uint64_t)(v.bytes * s->pixels)};
}

typedef struct row_cursors {
  row_cursor a, other;
  uint64_t second_row; /* of A, from the first */
} row_cursors;

INLINE row_cursors cursors_on(const later_rows *next, vector_place a, vector_place other,
                              int64_t positions) {
  if (!next->count) return (row_cursors){0};
  const row_cursor on_a = cursor_on(next->a, a, positions);
  return (row_cursors){on_a, next->other.pixels ? cursor_on(&next->other, other, positions) : on_a,
                       (uint64_t)(next->a[next->count > 1].offset - next->a[0].offset)};
}

/* A position has `bytes` of each pixel. With a stride, it has two pixels in two rows of A. */
INLINE void prefetch_position(row_cursors *c, int64_t bytes, bool strided) {
  if (!c->a.step) return;
  const int pixels = strided ? 4 : 1;
  UNROLLED for (int64_t at = 0; at < bytes; at += CACHE_LINE) {
    UNROLLED for (int i = 0; i < pixels; i++) prefetch_line(
        (const char *)(c->a.at + i % 2 * (c->a.step / 2) + i / 2 * c->second_row) + at);
    prefetch_line((const char *)c->other.at + at);
  }
  c->a.at += c->a.step, c->other.at += c->other.step;
}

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

INLINE void prefetch_row(const later_row *s, vector_place v, int64_t positions) {
  const int64_t pixels = positions * s->pixels;
  uint64_t at = v.at + (uint64_t)s->offset;
  if (s->dense) {
    at += (uint64_t)(v.done * (pixels - 1) + s->part * (pixels - 1) * s->pitch);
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

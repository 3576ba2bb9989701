/* How kernels spend a lookahead list. */
#pragma once

#include "kernels/vector/vector.h"

/* One register tile's share of the list. It moves by at most a line each turn;
 * asking for a line twice costs less than a branch. */
typedef struct prefetcher {
  const char *const *lines;
  uint64_t at, step;
} prefetcher;

INLINE void prefetch_line(const char *line) { __builtin_prefetch(line, 0, 2); }

INLINE void prefetch_next(prefetcher *ahead) {
  prefetch_line(ahead->lines[ahead->at >> LOOKAHEAD_SHIFT]);
  ahead->at += ahead->step;
}

/* Fetches the next lines at once. `share` is in fixed point. */
INLINE void lookahead_fetch(lookahead *list, int64_t share) {
  const int64_t first = list->next >> LOOKAHEAD_SHIFT;
  list->next = min64(list->next + share, list->end);
  for (int64_t i = first; i < list->next >> LOOKAHEAD_SHIFT; i++) prefetch_line(list->lines[i]);
}

/* For short tiles: the share of `multiplies` vector multiplies, all at once. */
INLINE void lookahead_burst(lookahead *list, int64_t multiplies) {
  if (list && list->next < list->end)
    lookahead_fetch(list, (int64_t)(list->pace * (float)multiplies));
}

/* The share of a tile that has `turns` turns. What it has no turn for comes at once. */
INLINE prefetcher lookahead_take(lookahead *list, int64_t turns, int64_t multiplies) {
  static const char *const idle = (const char *)&idle;
  if (!list || list->next >= list->end) return (prefetcher){&idle, 0, 0};
  const int64_t share = (int64_t)(list->pace * (float)multiplies) + 1,
                most = turns << LOOKAHEAD_SHIFT;
  if (share > most) lookahead_fetch(list, share - most);
  const int64_t at = list->next, spread = min64(min64(share, most), list->end - at);
  if (!spread) return (prefetcher){&idle, 0, 0};
  list->next += spread;
  return (prefetcher){list->lines, (uint64_t)at, (uint32_t)spread / (uint32_t)turns};
}

#include "pool.h"

#include <stdlib.h>

#include "system.h"

enum {
  SMALL = 128 * KIB, /* under this, malloc reuses memory well by itself */
  POOL_BYTES = 96 * MIB,
  THREAD_BYTES = 2 * MIB, /* more for scratch, with each thread past the second */
  POOL_BLOCKS = 32
};

/* A block's first cache line. */
typedef struct block {
  _Alignas(CACHE_LINE) size_t bytes; /* with this line */
  void *allocation;                  /* malloc's pointer, or NULL for a mapping */
} block;

typedef struct pool {
  block *blocks[POOL_BLOCKS]; /* oldest first */
  int count;
  size_t bytes;
} pool;

static pool pools[POOLS];
static mutex pools_mutex = MUTEX_INITIAL;

static void lock(void) { mutex_lock(&pools_mutex); }
static void unlock(void) { mutex_unlock(&pools_mutex); }

__attribute__((constructor)) static void survive_fork(void) { on_fork(lock, unlock, unlock); }

static block *new_block(size_t bytes) {
  if (bytes < SMALL) {
    void *allocation = malloc(bytes + CACHE_LINE);
    if (!allocation) return NULL;
    block *b = (block *)(((uintptr_t)allocation + CACHE_LINE - 1) & -(uintptr_t)CACHE_LINE);
    *b = (block){bytes, allocation};
    return b;
  }
  block *b = map_pages(bytes);
  if (!b) return NULL;
  prefer_huge_pages(b, bytes);
  *b = (block){bytes, NULL};
  return b;
}

static block *remove_block(pool *p, int index) {
  block *b = p->blocks[index];
  memmove(p->blocks + index, p->blocks + index + 1, (size_t)(--p->count - index) * sizeof b);
  p->bytes -= b->bytes;
  return b;
}

static void drop_oldest(pool *p) {
  block *b = remove_block(p, 0);
  unmap_pages(b, b->bytes);
}

static block *reuse(pool_id id, size_t bytes) {
  pool *p = &pools[id];
  block *found = NULL;
  lock();
  for (int i = p->count - 1; i >= 0 && !found; i--) {
    const size_t size = p->blocks[i]->bytes;
    if (size >= bytes && (id == POOL_SCRATCH || size <= bytes + bytes / 8))
      found = remove_block(p, i);
  }
  /* The larger block that is about to be made will serve in this one's place. */
  if (!found && id == POOL_SCRATCH && p->count) drop_oldest(p);
  unlock();
  return found;
}

void *pool_take(pool_id id, size_t bytes) {
  if (bytes > SIZE_MAX / 2) return NULL;
  bytes += sizeof(block);
  /* Linux aligns a mapping for huge pages when it is a whole number of them. */
  if (bytes >= SMALL && (id == POOL_SCRATCH || bytes >= 2 * HUGE_PAGE))
    bytes = (size_t)round_up((int64_t)bytes, HUGE_PAGE);
  block *b = bytes >= SMALL ? reuse(id, bytes) : NULL;
  if (!b) b = new_block(bytes);
  return b ? b + 1 : NULL;
}

static bool exceeds_cap(pool_id id, size_t bytes) {
  return bytes > POOL_BYTES &&
         (id != POOL_SCRATCH ||
          bytes > POOL_BYTES + (size_t)max64(pyconv_get_num_threads() - 2, 0) * THREAD_BYTES);
}

void pool_give(pool_id id, void *data) {
  if (!data) return;
  block *b = (block *)data - 1;
  pool *p = &pools[id];
  if (b->allocation) {
    free(b->allocation);
  } else if (exceeds_cap(id, b->bytes)) {
    unmap_pages(b, b->bytes);
  } else {
    lock();
    while (p->count == POOL_BLOCKS || (p->count && p->bytes + b->bytes > POOL_BYTES))
      drop_oldest(p);
    p->blocks[p->count++] = b;
    p->bytes += b->bytes;
    unlock();
  }
}

void *pyconv_allocate(size_t bytes) { return pool_take(POOL_RESULTS, bytes); }
void pyconv_free(void *data) { pool_give(POOL_RESULTS, data); }

void pyconv_release_memory(void) {
  lock();
  for (pool *p = pools; p < pools + POOLS; p++) {
    while (p->count) drop_oldest(p);
  }
  unlock();
}

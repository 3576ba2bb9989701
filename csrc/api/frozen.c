#include "frozen.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "platform/fork.h"
#include "platform/pool.h"

/* Room for Winograd and direct packings of both passes, at a few tile shapes, and their screens. */
enum { MAX_PACKINGS = 14, MAX_TIMES_WEIGHTS = 24, SPARE_BYTES = MIB };

/* One that is being filled has the generation of the process that fills it. */
enum { READY = -1, EMPTY = 0 };

struct packed_weights {
  _Atomic int state;
  const isa *isa; /* a transformed filter has its rounding */
  packing_key key;
  char *data;
  int64_t bytes;
};

struct pyconv_frozen {
  packed_weights packings[MAX_PACKINGS];
  _Atomic int64_t bytes;
};

pyconv_frozen *pyconv_frozen_create(void) { return calloc(1, sizeof(pyconv_frozen)); }

void pyconv_frozen_destroy(pyconv_frozen *frozen) {
  for (int i = 0; frozen && i < MAX_PACKINGS; i++)
    pool_give(POOL_RESULTS, frozen->packings[i].data);
  free(frozen);
}

/* NULL where the cap or the system refuses. */
static char *take_within(pyconv_frozen *frozen, int64_t bytes, int64_t cap) {
  char *data = NULL;
  if (atomic_fetch_add(&frozen->bytes, bytes) + bytes <= cap)
    data = pool_take(POOL_RESULTS, (size_t)bytes);
  if (!data) atomic_fetch_sub(&frozen->bytes, bytes);
  return data;
}

char *frozen_find(pyconv_frozen *frozen, const isa *isa, const packing_key *key, int64_t bytes,
                  int64_t weight_bytes, packed_weights **to_fill) {
  for (packed_weights *f = frozen->packings; f < frozen->packings + MAX_PACKINGS; f++) {
    int state = f->state;
    if (state == READY && f->isa == isa && !memcmp(&f->key, key, sizeof *key)) return f->data;
    if (state == READY) continue;
    const int filling = fork_generation();
    if (state == filling || !atomic_compare_exchange_strong(&f->state, &state, filling)) break;
    /* Half filled, by a cancelled execution or by a thread that a fork left behind. */
    pool_give(POOL_RESULTS, f->data);
    if (f->data) frozen->bytes -= f->bytes;
    char *data = take_within(frozen, bytes, MAX_TIMES_WEIGHTS * weight_bytes + SPARE_BYTES);
    f->isa = isa, f->key = *key, f->data = data, f->bytes = bytes;
    if (data) *to_fill = f;
    else f->state = EMPTY;
    return data;
  }
  return NULL;
}

void frozen_settle(packed_weights *filled, bool whole) { filled->state = whole ? READY : EMPTY; }

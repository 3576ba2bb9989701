#include "frozen.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "fork.h"
#include "pool.h"

/* Room for Winograd and direct forms of both passes, at a few tile shapes, and their screens. */
enum { MAX_FORMS = 14, MAX_TIMES_WEIGHTS = 24, SPARE_BYTES = MIB };

/* A form that is being filled has the generation of the process that fills it. */
enum { READY = -1, EMPTY = 0 };

struct form {
  _Atomic int state;
  const isa *isa; /* a transformed filter has its rounding */
  form_key key;
  char *data;
};

struct pyconv_frozen {
  form forms[MAX_FORMS];
  _Atomic int64_t bytes;
};

pyconv_frozen *pyconv_frozen_create(void) { return calloc(1, sizeof(pyconv_frozen)); }

void pyconv_frozen_destroy(pyconv_frozen *frozen) {
  for (int i = 0; frozen && i < MAX_FORMS; i++) pool_give(POOL_RESULTS, frozen->forms[i].data);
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

char *frozen_find(pyconv_frozen *frozen, const isa *isa, const form_key *key, int64_t bytes,
                  int64_t weight_bytes, form **to_fill) {
  for (form *f = frozen->forms; f < frozen->forms + MAX_FORMS; f++) {
    int state = f->state;
    if (state == READY && f->isa == isa && !memcmp(&f->key, key, sizeof *key)) return f->data;
    if (state == READY) continue;
    const int filling = fork_generation();
    if (state == filling || !atomic_compare_exchange_strong(&f->state, &state, filling)) break;
    pool_give(POOL_RESULTS, f->data); /* half filled, by a thread that a fork left behind */
    char *data = take_within(frozen, bytes, MAX_TIMES_WEIGHTS * weight_bytes + SPARE_BYTES);
    f->isa = isa, f->key = *key, f->data = data;
    if (data) *to_fill = f;
    else f->state = EMPTY;
    return data;
  }
  return NULL;
}

void form_publish(form *filled) { filled->state = READY; }

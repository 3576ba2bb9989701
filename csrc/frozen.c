#include "frozen.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "pool.h"

/* Room for Winograd and direct forms of both passes, at a few tile shapes. */
enum { MAX_FORMS = 12, MAX_TIMES_WEIGHTS = 24, SPARE_BYTES = MIB };

enum { EMPTY, FILLING, READY };

struct form {
  _Atomic int state;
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

static char *start_form(pyconv_frozen *frozen, form *f, const form_key *key, int64_t bytes,
                        int64_t cap) {
  if (atomic_fetch_add(&frozen->bytes, bytes) + bytes <= cap)
    f->data = pool_take(POOL_RESULTS, (size_t)bytes);
  char *data = f->data;
  f->key = *key;
  if (data) return data;
  frozen->bytes -= bytes;
  f->state = EMPTY;
  return NULL;
}

char *frozen_find(pyconv_frozen *frozen, const form_key *key, int64_t bytes, int64_t weight_bytes,
                  form **to_fill) {
  for (form *f = frozen->forms; f < frozen->forms + MAX_FORMS; f++) {
    int state = f->state;
    if (state == READY && !memcmp(&f->key, key, sizeof *key)) return f->data;
    if (state == READY) continue;
    if (state == FILLING || !atomic_compare_exchange_strong(&f->state, &state, FILLING)) break;
    char *data = start_form(frozen, f, key, bytes, MAX_TIMES_WEIGHTS * weight_bytes + SPARE_BYTES);
    if (data) *to_fill = f;
    return data;
  }
  return NULL;
}

void form_publish(form *filled) { filled->state = READY; }

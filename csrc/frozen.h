/* The packed forms of a weight tensor that never changes.
 *
 * The first execution that needs a form packs into it and not into scratch.
 * One that finds the form half made, or the cache full, packs into scratch as
 * usual. So nobody waits and nothing is evicted while it is being read. */
#pragma once

#include "isa.h"

/* Everything that a packed form's bytes depend on, besides the weights and the ISA. */
typedef struct form_key {
  int64_t field[16];
} form_key;

typedef struct form form;

/* A form's bytes, or NULL. Sets `to_fill` if the caller must pack them and then publish. */
char *frozen_find(pyconv_frozen *frozen, const isa *isa, const form_key *key, int64_t bytes,
                  int64_t weight_bytes, form **to_fill);

void form_publish(form *filled);

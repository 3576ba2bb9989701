/* The packed copies of a weight tensor that never changes.
 *
 * The first execution that needs a packing makes it here and not in scratch.
 * One that finds it half made, or the cache full, packs into scratch as
 * usual. So nobody waits and nothing is evicted while it is being read. */
#pragma once

#include "solvers/solver.h"

typedef struct packed_weights packed_weights;

/* A packing's bytes, or NULL. Sets `to_fill` if the caller must make them. */
char *frozen_find(pyconv_frozen *frozen, const isa *isa, const packing_key *key, int64_t bytes,
                  int64_t weight_bytes, packed_weights **to_fill);

/* Ends the filling. What is not `whole` is left for the next execution to make anew. */
void frozen_settle(packed_weights *filled, bool whole);

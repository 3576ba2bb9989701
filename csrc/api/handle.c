#include "handle.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "platform/fork.h"
#include "platform/status.h"
#include "platform/threads.h"

/* ---- Life --------------------------------------------------------------- */

static pyconv_status read_options(pyconv_handle *h, const pyconv_options *options) {
  TRY(check_reserved("options", options->reserved, COUNT_OF(options->reserved)));
  if ((unsigned)options->algorithm > PYCONV_WINOGRAD)
    return INVALID("algorithm %d is no pyconv_algorithm", (int)options->algorithm);
  h->allowed.algorithm = options->algorithm;
  TRY(parse_disabled(options->disable ? options->disable : getenv("PYCONV_DISABLE"),
                     &h->allowed.disabled));
  for (int pass = 0; pass < COUNT_OF(options->config); pass++) {
    if (!options->config[pass]) continue;
    if (pass >= PYCONV_PASSES) return INVALID("config[%d] is set, but is of no pyconv_pass", pass);
    TRY(parse_config(options->config[pass], kind_of(pass), &h->forced[pass]));
  }
  return PYCONV_OK;
}

pyconv_status handle_create_on(const isa *isa, const pyconv_problem *problem,
                               const pyconv_options *options, pyconv_handle **handle) {
  REQUIRE_POINTER(handle);
  geometry g;
  TRY(geometry_of(problem, &g));
  TRY(check_threads(options->threads));
  const int threads = options->threads ? options->threads : pyconv_get_num_threads();
  pyconv_handle *h = calloc(1, sizeof *h + (size_t)threads * sizeof(tid_state));
  if (!h) return fail(PYCONV_OUT_OF_MEMORY, "could not allocate a handle");
  h->geometry = g, h->isa = isa, h->allowed.threads = threads;
  for (int pass = 0; pass < PYCONV_PASSES; pass++) h->slots[pass] = slots_of(problem, pass);
  mutex_init(&h->mutex);
  atomic_init(&h->generation, fork_generation());
  const pyconv_status status = read_options(h, options);
  if (status == PYCONV_OK) *handle = h;
  else pyconv_handle_destroy(h);
  return status;
}

pyconv_status pyconv_handle_create(const pyconv_problem *problem, const pyconv_options *options,
                                   pyconv_handle **handle) {
  static const pyconv_options defaults;
  if (!options) options = &defaults;
  REQUIRE_POINTER(problem);
  const isa *isa;
  TRY(isa_choose(options->isa, problem->dtype, &isa));
  return handle_create_on(isa, problem, options, handle);
}

void pyconv_handle_destroy(pyconv_handle *handle) {
  if (!handle) return;
  for (int pass = 0; pass < PYCONV_PASSES; pass++) {
    for (int traits = 0; traits < TRAIT_SETS; traits++)
      free(handle->routes[pass][traits][0]), free(handle->routes[pass][traits][1]);
  }
  if (handle->generation == fork_generation()) mutex_destroy(&handle->mutex);
  free(handle);
}

/* The threads that held the mutex, or were inside an execution, are not in this process. */
static void forget_parent(pyconv_handle *h) {
  mutex_init(&h->mutex);
  for (int i = 0; h->latest && i < h->allowed.threads; i++) h->tids[i].calls = h->executions;
  for (int i = 0; i < h->allowed.threads; i++) h->tids[i].busy = false;
  h->latest = NULL;
}

/* The first thread of a forked child to get here negates the generation while it cleans up. */
void handle_lock(pyconv_handle *h) {
  const int now = fork_generation();
  for (int seen; (seen = h->generation) != now;) {
    if (seen == -now || !atomic_compare_exchange_strong(&h->generation, &seen, -now)) continue;
    forget_parent(h);
    h->generation = now;
  }
  mutex_lock(&h->mutex);
}

void handle_unlock(pyconv_handle *h) { mutex_unlock(&h->mutex); }

/* ---- Plans -------------------------------------------------------------- */

pyconv_status check_pass(const pyconv_handle *handle, pyconv_pass pass) {
  REQUIRE_POINTER(handle);
  if ((unsigned)pass >= PYCONV_PASSES) return INVALID("pass %d is no pyconv_pass", (int)pass);
  if (pass != PYCONV_FORWARD && handle->geometry.p.matrix_columns)
    return INVALID("a problem with a matrix has no %s pass", pyconv_pass_name(pass));
  return PYCONV_OK;
}

static pyconv_status route_into(const pyconv_handle *h, pyconv_pass pass, unsigned traits,
                                int threads, route *made) {
  const job j = job_of(&h->geometry, pass, h->isa, traits);
  preferences allowed = h->allowed;
  allowed.threads = threads;
  return make_route(&j, &allowed, &h->forced[pass], made);
}

pyconv_status route_for(pyconv_handle *h, pyconv_pass pass, unsigned traits, int threads,
                        const route **found) {
  route *_Atomic *slot = &h->routes[pass][traits][threads < h->allowed.threads];
  route *known = *slot;
  if (!known) {
    route made;
    TRY(route_into(h, pass, traits, threads, &made));
    route *kept = malloc(sizeof made);
    if (!kept) return fail(PYCONV_OUT_OF_MEMORY, "could not allocate a plan");
    *kept = made;
    if (atomic_compare_exchange_strong(slot, &known, kept)) known = kept;
    else free(kept);
  }
  *found = known;
  return PYCONV_OK;
}

/* Tensors for which there is no plan need no scratch: executing on them gives the error. */
static pyconv_status most_scratch(const pyconv_handle *h, pyconv_pass pass, int64_t *most) {
  pyconv_status status = PYCONV_OK;
  const bool reads_filter = pyconv_slot_use(pass, PYCONV_WEIGHT);
  for (unsigned traits = 0; traits < (reads_filter ? TRAIT_SETS : FILTER_PLAIN); traits++) {
    if (traits & FILTER_MATRIX && !(traits & FILTER_PLAIN)) continue;
    route made;
    status = route_into(h, pass, traits, h->allowed.threads, &made);
    if (status == PYCONV_OK) *most = max64(*most, route_scratch_bytes(&made));
  }
  return *most ? PYCONV_OK : status;
}

pyconv_status pyconv_scratch_size(pyconv_handle *handle, pyconv_pass pass, size_t *bytes) {
  TRY(check_pass(handle, pass));
  REQUIRE_POINTER(bytes);
  int64_t most = handle->scratch_needed[pass];
  if (!most) TRY(most_scratch(handle, pass, &most));
  handle->scratch_needed[pass] = most;
  *bytes = (size_t)most;
  return PYCONV_OK;
}

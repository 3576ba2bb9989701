/* The tensors and the runner that a handle holds, or that one call is given. */
#include "handle.h"
#include "platform/status.h"

pyconv_status check_idle(const pyconv_handle *h, const char *action) {
  if (!h->latest || execution_finished(h->latest->execution)) return PYCONV_OK;
  return fail(PYCONV_IN_USE, "cannot %s: the handle is in use by a running execution", action);
}

pyconv_status import_for_pass(const pyconv_handle *h, pyconv_pass pass, const pyconv_tensor *given,
                              tensor tensors[ROLES]) {
  const pass_slots *used = &h->slots[pass];
  memset(tensors, 0, ROLES * sizeof *tensors);
  for (int i = 0; i < used->count; i++) {
    const pyconv_slot slot = used->slot[i];
    if (!(used->use[i] & PYCONV_OPTIONAL) || given[slot].data)
      TRY(tensor_import(&h->geometry, slot, &given[slot], &tensors[role_of(slot)]));
  }
  return PYCONV_OK;
}

void bound_for_pass(const pyconv_handle *h, pyconv_pass pass, tensor tensors[ROLES]) {
  const pass_slots *used = &h->slots[pass];
  memset(tensors, 0, ROLES * sizeof *tensors);
  for (int i = 0; i < used->count; i++) tensors[role_of(used->slot[i])] = h->tensors[used->slot[i]];
}

static pyconv_status bind_locked(pyconv_handle *h, int count, const pyconv_slot *slots,
                                 const pyconv_tensor *given) {
  TRY(check_idle(h, "bind"));
  tensor tensors[PYCONV_SLOTS];
  memcpy(tensors, h->tensors, sizeof tensors);
  for (int i = 0; i < count; i++) {
    TRY(check_slot(slots[i]));
    TRY(tensor_import(&h->geometry, slots[i], &given[i], &tensors[slots[i]]));
  }
  TRY(check_runner(&h->runner, tensors, PYCONV_SLOTS));
  memcpy(h->tensors, tensors, sizeof tensors);
  return PYCONV_OK;
}

pyconv_status pyconv_bind_many(pyconv_handle *handle, int count, const pyconv_slot *slots,
                               const pyconv_tensor *tensors) {
  REQUIRE_POINTER(handle);
  REQUIRE_POINTER(slots);
  REQUIRE_POINTER(tensors);
  if (count < 0) return INVALID("count must be at least 0, got %d", count);
  handle_lock(handle);
  const pyconv_status status = bind_locked(handle, count, slots, tensors);
  handle_unlock(handle);
  return status;
}

pyconv_status pyconv_bind(pyconv_handle *handle, pyconv_slot slot, const pyconv_tensor *tensor) {
  return pyconv_bind_many(handle, 1, &slot, tensor ? tensor : &(pyconv_tensor){0});
}

/* Scratch for one pass is enough to bind; each execution checks for its own. */
static pyconv_status check_serves_a_pass(pyconv_handle *h, size_t bytes) {
  size_t least = 0, needed;
  for (pyconv_pass pass = 0; pass < PYCONV_PASSES; pass++) {
    if (pyconv_scratch_size(h, pass, &needed) != PYCONV_OK) continue;
    if (bytes >= needed) return PYCONV_OK;
    if (!least || needed < least) least = needed;
  }
  return INVALID("scratch has %zu bytes, too small for any pass: the least that one needs is %zu",
                 bytes, least);
}

static pyconv_status bind_runner_locked(pyconv_handle *h, const pyconv_runner *runner) {
  if (runner->scratch) TRY(check_serves_a_pass(h, runner->scratch_bytes));
  TRY(check_idle(h, "bind scratch or a runner"));
  TRY(check_runner(runner, h->tensors, PYCONV_SLOTS));
  h->runner = *runner;
  return PYCONV_OK;
}

pyconv_status pyconv_bind_runner(pyconv_handle *handle, const pyconv_runner *runner) {
  REQUIRE_POINTER(handle);
  handle_lock(handle);
  const pyconv_status status = bind_runner_locked(handle, runner ? runner : &(pyconv_runner){0});
  handle_unlock(handle);
  return status;
}

pyconv_status pyconv_bind_scratch(pyconv_handle *handle, void *scratch, size_t bytes) {
  REQUIRE_POINTER(handle);
  handle_lock(handle);
  pyconv_runner runner = handle->runner;
  runner.scratch = scratch, runner.scratch_bytes = bytes;
  const pyconv_status status = bind_runner_locked(handle, &runner);
  handle_unlock(handle);
  return status;
}

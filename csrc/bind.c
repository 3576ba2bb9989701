/* The tensors and the scratch that a handle holds. */
#include "handle.h"
#include "status.h"

pyconv_status check_idle(const pyconv_handle *h, const char *action) {
  if (!h->latest || execution_finished(h->latest->execution)) return PYCONV_OK;
  return fail(PYCONV_IN_USE, "cannot %s: the handle is in use by a running execution", action);
}

static pyconv_status check_apart(const tensor *tensors, const char *scratch, size_t bytes) {
  for (pyconv_slot slot = 0; scratch && slot < PYCONV_SLOTS; slot++) {
    if (tensors[slot].low < scratch + bytes && scratch < tensors[slot].high)
      return INVALID("scratch overlaps %s", slot_name(slot));
  }
  return PYCONV_OK;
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
  TRY(check_apart(tensors, h->scratch, h->scratch_bytes));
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

pyconv_status pyconv_bind_scratch(pyconv_handle *handle, void *scratch, size_t bytes) {
  REQUIRE_POINTER(handle);
  if (scratch) TRY(check_serves_a_pass(handle, bytes));
  handle_lock(handle);
  pyconv_status status = check_idle(handle, "bind scratch");
  if (status == PYCONV_OK) status = check_apart(handle->tensors, scratch, bytes);
  if (status == PYCONV_OK) handle->scratch = scratch, handle->scratch_bytes = bytes;
  handle_unlock(handle);
  return status;
}

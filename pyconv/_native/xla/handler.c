#include "handler.h"

#include <stdbool.h>
#include <string.h>

#include "handles.h"
#include "platform/system.h"
#include "pool.h"

static xla_error *failure(const xla_frame *frame, int code, const char *message) {
  return frame->api->create_error(
      &(xla_new_error){{.bytes = BYTES_THROUGH(xla_new_error, code)}, message, code});
}

static xla_error *unknown_interface(const xla_frame *frame) {
  return failure(frame, XLA_FAILED_PRECONDITION,
                 "pyconv does not know this jaxlib's foreign function interface");
}

/* XLA refuses the handler if it no longer speaks this version. */
static xla_error *state_version(const xla_frame *frame, const xla_metadata_query *query) {
  if (query->extension.bytes < sizeof *query ||
      query->answer->bytes < BYTES_THROUGH(xla_metadata, traits))
    return unknown_interface(frame);
  query->answer->version = (xla_version){{.bytes = sizeof(xla_version)}, XLA_MAJOR, XLA_MINOR};
  query->answer->traits = 0;
  return NULL;
}

/* A copy, since a string has no alignment. */
static bool read_call(const xla_frame *frame, xla_call *call) {
  const xla_attributes *attributes = &frame->attributes;
  if (frame->operands.count != XLA_OPERANDS || frame->results.count != 2 ||
      attributes->count != 1 || attributes->kinds[0] != XLA_STRING)
    return false;
  const xla_string *text = attributes->items[0];
  if (text->length != sizeof *call) return false;
  memcpy(call, text->start, sizeof *call);
  return true;
}

/* XLA maps a large program's memory anew on every run, so results are often its first touch. Only
 * pages that lie wholly inside one are asked for, which wastes nothing. */
static void ask_for_huge_pages(const xla_buffer *result, pyconv_dtype dtype) {
  const uintptr_t page = HUGE_PAGE, start = (uintptr_t)result->data;
  uintptr_t bytes = (uintptr_t)size_of(dtype);
  for (int axis = 0; axis < result->rank; axis++) bytes *= (uintptr_t)result->sizes[axis];
  const uintptr_t first = (start + page - 1) & -page, end = (start + bytes) & -page;
  if (first < end) prefer_huge_pages((void *)first, end - first);
}

static pyconv_status run(xla_frame *frame, const xla_call *call, pyconv_handle *handle) {
  pyconv_tensor tensors[PYCONV_SLOTS] = {0};
  for (int i = 0; i < XLA_TENSORS; i++) {
    const xla_buffer *buffer = i < XLA_OPERANDS ? frame->operands.items[i] : *frame->results.items;
    const xla_tensor *t = &call->tensors[i];
    tensors[t->slot] = t->layout;
    tensors[t->slot].data = (char *)buffer->data + t->origin;
  }
  ask_for_huge_pages(*frame->results.items, call->tensors[XLA_OPERANDS].layout.dtype);
  pyconv_runner runner = {.parallel_for = run_on_xla_pool, .context = frame};
  /* A call that brings too little scratch gets the library's. */
  const xla_buffer *scratch = frame->results.items[1];
  const pyconv_status status = pyconv_scratch_size(handle, call->pass, &runner.scratch_bytes);
  if (status != PYCONV_OK) return status;
  if (runner.scratch_bytes <= (size_t)scratch->sizes[0]) runner.scratch = scratch->data;
  return pyconv_run(handle, call->pass, tensors, 0, &runner);
}

xla_error *xla_handler(xla_frame *frame) {
  if (frame->head.bytes < sizeof *frame) return unknown_interface(frame);
  const xla_extension *extension = frame->head.extension;
  if (extension && extension->kind == XLA_ASKS_METADATA)
    return state_version(frame, (const xla_metadata_query *)extension);
  if (frame->api->head.bytes < sizeof *frame->api || frame->api->version.major != XLA_MAJOR)
    return unknown_interface(frame);

  xla_call call;
  if (!read_call(frame, &call))
    return failure(frame, XLA_INVALID_ARGUMENT, "this version of pyconv did not compile the call");
  shared_handle *shared;
  pyconv_status status = borrow_handle(&call, &shared);
  if (status == PYCONV_OK) {
    status = run(frame, &call, shared->handle);
    return_handle(shared);
  }
  if (status == PYCONV_OK) return NULL;
  if (status == PYCONV_OUT_OF_MEMORY)
    return failure(frame, XLA_RESOURCE_EXHAUSTED, "pyconv is out of memory");
  return failure(frame, XLA_INVALID_ARGUMENT, pyconv_last_error());
}

/* The handles of the latest calls, so that each is planned once. Safe from any thread. */
#pragma once

#include "handler.h"

typedef struct shared_handle {
  pyconv_handle *handle;
  _Atomic int owners; /* the cache, until it drops the handle, and each call that is running */
  xla_call call;
} shared_handle;

pyconv_status borrow_handle(const xla_call *call, shared_handle **borrowed);
void return_handle(shared_handle *shared);

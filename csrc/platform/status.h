/* Failing with a message. */
#pragma once

#include <inttypes.h>

#include "common.h"

/* Leaves the message for pyconv_last_error, and returns `status`. */
__attribute__((format(printf, 2, 3))) pyconv_status fail(pyconv_status status, const char *format,
                                                         ...);

/* Refuses the fields of a later version, which would otherwise be ignored. */
pyconv_status check_reserved(const char *name, const int64_t *reserved, int count);

pyconv_status cancelled(void);

#define INVALID(...) fail(PYCONV_INVALID_VALUE, __VA_ARGS__)

/* Returns from the calling function on failure. */
#define TRY(call)                                                                                  \
  do {                                                                                             \
    const pyconv_status status_ = (call);                                                          \
    if (status_ != PYCONV_OK) return status_;                                                      \
  } while (0)

#define REQUIRE_POINTER(pointer)                                                                   \
  do {                                                                                             \
    if (!(pointer)) return INVALID(#pointer " must not be NULL");                                  \
  } while (0)

#include "status.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local char last_error[400];

pyconv_status fail(pyconv_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(last_error, sizeof last_error, format, arguments);
  va_end(arguments);
  return status;
}

pyconv_status check_reserved(const char *name, const int64_t *reserved, int count) {
  for (int i = 0; i < count; i++) {
    if (reserved[i])
      return INVALID("%s has a nonzero reserved[%d]: zero the struct, or use a later pyconv", name,
                     i);
  }
  return PYCONV_OK;
}

pyconv_status cancelled(void) {
  return fail(PYCONV_CANCELLED,
              "the pass was stopped before its end, so its results are incomplete");
}

const char *pyconv_last_error(void) { return last_error; }

const char *pyconv_status_message(pyconv_status status) {
  switch (status) {
  case PYCONV_OK: return "success";
  case PYCONV_INVALID_VALUE: return "an argument has an invalid value";
  case PYCONV_INVALID_TYPE: return "a tensor has the wrong element type";
  case PYCONV_NOT_BOUND: return "a tensor that the pass needs is not bound";
  case PYCONV_IN_USE: return "the handle is in use";
  case PYCONV_OUT_OF_MEMORY: return "out of memory";
  case PYCONV_CANCELLED: return "the pass was stopped before its end";
  }
  return "unknown status";
}

/* One pass of a convolution as a custom call of XLA's CPU runtime, over pyconv.h alone.
 *
 *   operands    the two tensors that the pass reads
 *   results     the tensor that it writes, then its scratch as a vector of bytes
 *   attribute   an xla_call, as a string
 *
 * The attribute holds no address, so a compiled program can be stored and run in another process.
 */
#pragma once

#include "abi.h"
#include "pyconv.h"

enum { XLA_OPERANDS = 2, XLA_TENSORS = 3 };

typedef struct xla_tensor {
  pyconv_slot slot;
  int64_t origin;       /* bytes from the buffer's start to the first element */
  pyconv_tensor layout; /* without `data` */
} xla_tensor;

/* Calls are compared byte by byte, so all that is not set must be zero. */
typedef struct xla_call {
  pyconv_problem problem;
  pyconv_pass pass;
  pyconv_algorithm algorithm;
  int threads;
  char isa[20], config[120]; /* an empty config leaves the plan to the cost model */
  xla_tensor tensors[XLA_TENSORS];
} xla_call;

xla_error *xla_handler(xla_frame *frame);

/* A user's tensor, once it is checked: a view with its sizes and its extent in memory. */
#pragma once

#include "view.h"

/* The view's first axis is the tensor's first, and its last the tensor's second. */
typedef struct tensor {
  const char *name; /* for messages */
  view view;        /* data is NULL where nothing is bound; the strides still count */
  int64_t size[AXES];
  const char *low, *high; /* its bytes lie in [low, high) */
  pyconv_frozen *frozen;
} tensor;

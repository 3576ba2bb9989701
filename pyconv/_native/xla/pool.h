#pragma once

#include "pyconv.h"

/* A pyconv_runner's parallel_for, whose context is an xla_frame. */
void run_on_xla_pool(void *frame, int count, pyconv_body *body, void *work);

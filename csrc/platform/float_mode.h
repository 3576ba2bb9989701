/* How a thread rounds, and whether it takes subnormals as zero. */
#pragma once

#include "common.h"

typedef uint32_t float_mode;

/* The calling thread's, with what pyconv_set_flush_subnormals adds. */
float_mode float_mode_for_calls(void);

/* Returns the mode that the thread had. */
float_mode swap_float_mode(float_mode mode);

/* Fills a stencil_kernels table. Include a vector header first. */
#pragma once

#include "kernels/depthwise/stencil.h"
#include "kernels/depthwise/stencil_weights.h"

#define STENCIL_KERNELS {.forward = stencil, .weights = stencil_weights}

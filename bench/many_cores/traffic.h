/* Counts the cache lines that each worker's copies, GEMMs and transforms touch, once for each
 * worker and stage, scratch included. That is what must enter its L2, were that large enough. */
#pragma once

#include "kernels/isa.h"
#include "replay.h"

/* Kernels that count in place of computing. The lane-wise products are left out. */
const isa *counting_isa(const isa *real);

/* The call's handle is on the counting ISA. */
double bytes_moved(const call *c);

/* The lanes of a blocked result's last blocks that lie beyond its true sizes.
 * Solvers never write them, and an execution zeroes them at its end. */
#pragma once

#include "kernels/isa.h"
#include "tensor.h"

bool tensor_has_spare_lanes(const tensor *t);
void tensor_clear_spare_lanes(const isa *isa, const tensor *t);

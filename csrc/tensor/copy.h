/* Copies between views. The strides alone decide which kernel runs: lines, a
 * transpose, pairing for VNNI, the VNNI transpose, or element by element. */
#pragma once

#include "kernels/isa.h"
#include "view.h"

/* The two types are alike, or one is the other's sum type. */
void copy_region(const isa *isa, const view *to, const view *from, const int64_t count[AXES]);

void clear_region(const isa *isa, const view *to, const int64_t count[AXES]);

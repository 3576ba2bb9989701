/* Whether tensors share memory. An element's offset is a sum of multiples of the
 * strides, so each question is a small subset sum, searched from the longest stride
 * down. Interleaved tensors are told apart exactly; a pattern too intricate to search
 * counts as overlapping. */
#pragma once

#include "tensor.h"

/* Sets `low` and `high` of a tensor that has elements. */
void tensor_find_bounds(tensor *t);

bool tensors_overlap(const tensor *a, const tensor *b);

/* Whether they have each element in the same place. */
bool tensors_coincide(const tensor *a, const tensor *b);

bool tensor_overlaps_itself(const tensor *t);

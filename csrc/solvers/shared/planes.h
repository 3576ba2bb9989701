/* What the two `planewise` solvers share: each call of the kernel correlates a block's whole
 * planes. */
#pragma once

#include "packed_input.h"

const char *planewise_obstacle(const job *j);

/* Blocks whose packed plane about fills L1, and which are wider than tall: the more so, the
 * less halo that adds. */
int64_t plane_pixels(const job *j);
int plane_columns(const job *j);
int64_t plane_width(const job *j, int64_t pixels);

/* Sets a call's A and its padding along one axis, given the source position of its first pixel. */
void clip_plane(const job *j, const packed_input *input, int axis, int64_t first,
                correlation *call);

/* The fastest for a call's sizes. It changes no bit. */
run_tile best_run_tile(const job *j, const correlation *call);

/* A call for the largest block and chunk, with no data. In the gradient, C is the filter. */
correlation largest_correlation(const job *j, const int64_t block[4], const int64_t taps[4],
                                int64_t channels);

int64_t correlation_buffer_bytes(const job *j, const correlation *call);
double correlation_cycles(const job *j, const correlation *call);

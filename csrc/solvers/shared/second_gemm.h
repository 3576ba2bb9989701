/* The output stage of `conv_gemm`. Sums go through the epilogue into an intermediate, which holds
 * one block of pixels in all channels, and that times the matrix goes to the target. */
#pragma once

#include "output_stage.h"

extern const output_kind second_gemm_output;

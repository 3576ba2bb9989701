/* What the Python package needs beyond pyconv.h. Not part of the C API. */
#pragma once

#include "common.h"

/* `count` matrices of (rows / 2, cols, 2) 16-bit elements, each to (cols / 2, rows, 2). */
pyconv_status vnni_transpose(const char *isa_name, void *to, const void *from, int64_t count,
                             int64_t rows, int64_t cols);

/* Runs a bare multiply-add loop on each thread, and gives the FLOPs done by all. */
pyconv_status burn(const char *isa_name, pyconv_dtype type, int threads, int64_t rounds,
                   double *flops);

/* The name of the ISA that a handle would use, given `isa_name` or NULL. */
pyconv_status chosen_isa(const char *isa_name, pyconv_dtype type, const char **chosen);

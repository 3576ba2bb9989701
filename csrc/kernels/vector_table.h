/* Fills a vector_kernels table. Include a vector header first. */
#pragma once

#include "brgemm.h"
#include "burn.h"
#include "move_table.h"
#include "screens.h"
#include "slide.h"
#include "slide_long.h"
#include "stencil.h"
#include "sweeps.h"
#include "winograd.h"

static const gemm_kernels real_gemm = GEMM_KERNELS;

#define VECTOR_KERNELS                                                                             \
  {.lanes = LANES,                                                                                 \
   .slide_rows = SLIDE_ROWS,                                                                       \
   .gemm = &real_gemm,                                                                             \
   .slide = slide,                                                                                 \
   .stencil = stencil,                                                                             \
   .slide_long = slide_long,                                                                       \
   .transform = transform_tile,                                                                    \
   .leakage = leakage,                                                                             \
   .measure = measure,                                                                             \
   .count_weights = count_weights,                                                                 \
   .total = total_columns,                                                                         \
   .all_finite = all_finite,                                                                       \
   .vnni_transpose = VNNI_TRANSPOSE,                                                               \
   .burn = burn}

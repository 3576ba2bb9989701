/* Fills a move_kernels table. Include a vector header first. */
#pragma once

#include "finish.h"
#include "moves.h"

#define MOVE_KERNELS                                                                               \
  {.lines = move_lines,                                                                            \
   .transpose = move_transpose,                                                                    \
   .evens = move_evens,                                                                            \
   .strided = move_strided,                                                                        \
   .finish = finish_lines,                                                                         \
   PAIR_MOVES}

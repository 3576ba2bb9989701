/* Fills a move_kernels table. Include a vector header first. */
#pragma once

#include "kernels/elementwise/epilogue.h"
#include "kernels/elementwise/moves.h"

#define MOVE_KERNELS                                                                               \
  {.lines = move_lines,                                                                            \
   .transpose = move_transpose,                                                                    \
   .evens = move_evens,                                                                            \
   .strided = move_strided,                                                                        \
   .epilogue = epilogue_lines,                                                                     \
   PAIR_MOVES}

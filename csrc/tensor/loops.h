/* A nest of strided loops over up to four arrays at once: what a region of some
 * views becomes on its way to a 2D kernel. */
#pragma once

#include "view.h"

enum { MAX_OPERANDS = 4, MAX_LOOPS = 14 }; /* 3 plain axes, 2 of up to 5 levels, and a split */

typedef struct loop {
  int64_t count, stride[MAX_OPERANDS];
} loop;

typedef struct loops {
  char *at[MAX_OPERANDS];
  int count;
  loop loop[MAX_LOOPS];
} loops;

/* Adds a loop, fused with any that it continues or that continue it. */
void loops_add(loops *nest, loop added);

/* The index of a loop in which `operand` has this stride, or -1. */
int loops_find(const loops *nest, int operand, int64_t stride);

/* Removes a loop and returns it. Index -1 gives a loop of one turn. */
loop loops_take(loops *nest, int index);

/* Walks a loop from its other end. The loops may change places. */
void loops_reverse(loops *nest, int index);

/* Removes the loop of the shortest strides. */
loop loops_take_innermost(loops *nest);

/* Calls `body` at every turn, with the shortest strides innermost. */
typedef void loop_body(char *const at[MAX_OPERANDS], void *context);
void loops_run(loops *nest, loop_body *body, void *context);

/* Cuts a region of two views into nests of plain loops, and visits each. Only
 * blocked views need more than one. */
typedef void nest_visitor(loops *nest, void *context);
void loops_over(const view *first, const view *second, const int64_t count[AXES],
                nest_visitor *visit, void *context);

/* The one table of which tensors each pass reads and writes. */
#pragma once

#include "platform/common.h"

/* A tensor and its gradient have the same role, and no pass uses both. */
typedef enum role { ROLE_X, ROLE_W, ROLE_BIAS, ROLE_RESIDUAL, ROLE_Y, ROLE_MATRIX, ROLES } role;

pyconv_status check_slot(pyconv_slot slot);
role role_of(pyconv_slot slot);

/* Whether some pass writes it. */
bool is_result(pyconv_slot slot);

/* The slots that one pass of one problem uses. */
typedef struct pass_slots {
  int count;
  pyconv_slot slot[ROLES];
  unsigned use[ROLES];
  pyconv_slot result; /* the one that is always written */
} pass_slots;

pass_slots slots_of(const pyconv_problem *problem, pyconv_pass pass);

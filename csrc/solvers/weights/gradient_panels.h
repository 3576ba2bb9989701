/* One block of dy as the direct weight gradient multiplies it: in panels of `column_unit` columns.
 * A copy is [panel][run][pixel][column], each run padded with zeros to `depth`. */
#pragma once

#include "nest.h"

typedef struct gradient_layout {
  int64_t length, runs, depth; /* pixels */
  int64_t panel;               /* columns */
  int64_t row, panel_bytes;    /* from pixel to pixel, and from panel to panel */
  int64_t run_stride[AXIS_W];  /* along the axes that runs do not cover */
} gradient_layout;

gradient_layout gradient_layout_of(const weight_plan *p, const int64_t count[4]);

/* Whether dy is read too few times to repay a copy. */
bool gradient_is_read_rarely(const weight_plan *p);

/* Returns the first panel. In place, `g` gets the tensor's strides. */
const char *find_gradient_panels(worker *w, gradient_layout *g, const box *block,
                                 const weight_work *work);

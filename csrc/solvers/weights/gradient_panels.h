/* One block of dy as the direct weight gradient multiplies it: in panels of `column_unit` columns.
 * A copy is [panel][run][pixel][column], each run padded with zeros to `depth`. */
#pragma once

#include "pixel_blocks.h"
#include "solvers/shared/pairs.h"

typedef struct gradient_panels {
  const char *data;
  int64_t length, runs, depth; /* pixels */
  int64_t panel;               /* columns */
  int64_t row, panel_bytes;    /* from pixel to pixel, and from panel to panel */
  int64_t run_stride[AXIS_W];  /* along the axes that runs do not cover */
} gradient_panels;

/* Those of a copy, with no data yet. */
gradient_panels gradient_panels_of(const pixel_plan *p, const int64_t count[4]);

/* Room for the largest copy. */
void reserve_gradient(pixel_plan *p);

/* `in_vectors` if the kernel loads whole vectors of columns. */
void pack_gradient(worker *w, const pixel_work *work, bool in_vectors, gradient_panels *g);

/* Makes dy itself serve as the panels, if it lies so. */
bool gradient_in_place(const pixel_plan *p, const view *dy, const pixel_work *work, bool in_vectors,
                       gradient_panels *g);

/* What the weight solvers share whose blocks are pixels: all but Winograd. */
#pragma once

#include "nest.h"
#include "solvers/shared/packed_input.h"

typedef struct pixel_plan {
  weight_plan nest;
  input_layout layout;
  int64_t input_at, gradient_at, kernel_at; /* the last for a kernel's batch or buffer */
} pixel_plan;

static inline const pixel_plan *pixel_plan_of(const worker *w) {
  return (const pixel_plan *)w->plan;
}

/* ---- The steps of a plan, in order -------------------------------------- */

/* Chunks of `inputs` by about `columns`, with as many taps as fit. Needs `column_unit`. */
void cut_filter(pixel_plan *p, bool spans_groups, int64_t inputs, int64_t columns);

/* The arguments are pixel_grid's. */
void cut_pixels(pixel_plan *p, int64_t pixels, int64_t width, int64_t unit);

/* Shrinks the chunks' taps until an input fits in scratch, chooses its modes, and plans the nest.
 */
const char *pixel_prepare(pixel_plan *p, int splits_knob);

/* ---- For methods -------------------------------------------------------- */

/* The most source channels that one task takes. */
static inline int64_t most_source_channels(const pixel_plan *p) {
  const job *j = &p->nest.base.job;
  return (groups_touched(j, &p->nest.cut.columns) - 1) * j->inputs +
         p->nest.cut.chunks.size[AXIS_INPUTS];
}

static inline packed_input largest_input(const pixel_plan *p) {
  return input_bound(&p->nest.base.job, &p->layout, &p->nest.cut.blocks, &p->nest.cut.chunks,
                     most_source_channels(p));
}

/* What one block of one task reads. */
typedef struct pixel_work {
  box block, taps;
  columns outputs, inputs;
} pixel_work;

pixel_work pixel_work_of(const pixel_plan *p, const weight_work *work);

/* One that stands for all in the cost model. */
pixel_work typical_work(const pixel_plan *p);

/* `whole_vectors` is packed_input's. */
packed_input pack_source(worker *w, const pixel_work *work, bool whole_vectors);

/* A block's dy with adjacent channels: the tensor itself, or a copy in reserve_gradient_lines'
 * room. */
view gradient_lines(worker *w, const pixel_work *work, bool in_place);
void reserve_gradient_lines(pixel_plan *p);

/* Of copying one block's dy, in lines of `width` pixels. */
double gradient_copy_cycles(const pixel_plan *p, int64_t width, bool to_planar);

/* A method's `prefetch`. */
void prefetch_pixels(worker *w, const weight_work *work);

/* The one way out for a tap solver's sums, while they are still in cache:
 *
 *   sums -> epilogue -> target
 *   sums -> epilogue -> intermediate -> second GEMM -> target       see second_gemm.h
 *
 * A nest offers its kernel the epilogue (output_hand_over), multiplies, and has output_store do
 * whatever is left: all of it, a copy, or nothing. */
#pragma once

#include "prefetch.h"

typedef struct output_stage {
  worker *worker;
  view target; /* or an intermediate, which starts at `block` */
  region block;
  bool accumulates;
  bool overwritable; /* nothing that the target holds is needed, so kernels may write it early */
} output_stage;

/* All that a nest knows of where its sums go. The functions are optional. */
typedef struct output_kind {
  bool takes_whole_pixels; /* one task must bring all channels of a block, which has no gaps */
  int64_t (*most_pixels)(const job *);
  double (*cycles)(const job *, int64_t pixels); /* for each block */
  void (*reserve)(plan *, int64_t pixels, int64_t *spare_columns);
  void (*add_stages)(plan *);
  void (*open)(output_stage *, const region *block);
  void (*close)(const output_stage *);
} output_kind;

extern const output_kind straight_output;

/* ---- Planning ----------------------------------------------------------- */

static inline int64_t output_pixel_limit(const job *j) {
  return j->output->most_pixels ? j->output->most_pixels(j) : NO_LIMIT;
}

static inline double output_cycles(const job *j, int64_t pixels) {
  return j->output->cycles ? j->output->cycles(j, pixels) : 0;
}

/* A nest's work comes in `ranges` for each of `blocks`. */
static inline int64_t output_tasks(const job *j, int64_t blocks, int64_t ranges) {
  return j->output->takes_whole_pixels ? blocks : blocks * ranges;
}

/* For sums of up to `pixels` by `columns`, in blocks of as many pixels. */
void output_reserve(plan *p, int64_t pixels, int64_t columns);

/* Before the stage of the nest's own tasks. */
static inline void output_add_stages(plan *p) {
  if (p->job.output->add_stages) p->job.output->add_stages(p);
}

/* ---- Running ------------------------------------------------------------ */

typedef struct nest {
  region (*pixels_of)(const worker *, int64_t block);
  void (*run_range)(worker *, const output_stage *, int64_t index); /* through all blocks */
} nest;

/* One of the tasks that output_tasks counts. */
void output_run(worker *w, const nest *n, int64_t ranges, int64_t task);

view output_view(const output_stage *s, const region *r);

/* Lists the region's residual, and its target too if asked. */
void output_prefetch(const output_stage *s, const region *r, bool with_target);

static inline bool output_has_epilogue(const output_stage *s) {
  const operands *o = s->worker->operands;
  return s->worker->plan->job.activation || o->bias.data || o->residual.data;
}

/* Fills `e` and returns it, if there is an epilogue or rounding to do and a kernel can do all of it
 * as it writes `results`. Those are output_view(s, r) or scratch. */
const register_epilogue *output_hand_over(const output_stage *s, const region *r,
                                          const view *results, register_epilogue *e);

/* `applied` is what the kernel took from output_hand_over. `sums` may be output_view(s, r). */
void output_store(const output_stage *s, const region *r, const view *sums,
                  const register_epilogue *applied);

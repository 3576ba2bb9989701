/* Where every tap solver's sums go: through bias, residual and activation into the
 * target, while they are still in cache. With a matrix they go to a stage first,
 * which holds one block of pixels in all channels, and through a second GEMM:
 *
 *   tile -> epilogue -> target
 *   tile -> epilogue -> stage -> times matrix -> target */
#pragma once

#include "prefetch.h"

typedef struct sink_plan {
  int64_t staging_at, bias_at;  /* in a thread's scratch */
  int64_t stage_at, product_at; /* likewise, with a matrix */
  int64_t matrix_at;            /* in the shared scratch */
  int vectors;                  /* of the matrix's panels */
} sink_plan;

/* What a matrix adds to a block. */
double sink_cycles(const job *j, int64_t pixels);

/* For tiles of up to `pixels` by `columns`, in blocks of as many pixels. */
void sink_reserve(plan *p, sink_plan *s, int64_t pixels, int64_t columns);

/* The most pixels that a block may have. */
int64_t sink_pixel_limit(const job *j);

int64_t sink_matrix_panels(const job *j, const sink_plan *s);
void sink_pack_matrix(worker *w, const sink_plan *s, int64_t panel);

typedef struct sink {
  worker *worker;
  const sink_plan *plan;
  view target; /* or the stage, which starts at `block` */
  region block;
  bool writable; /* kernels may write their sums straight into `target` */
} sink;

/* `block` matters with a matrix only. */
sink sink_open(worker *w, const sink_plan *s, const region *block);

view sink_view(const sink *s, const region *r);

/* Lists the region's residual, and its target too if asked. */
void sink_prefetch(const sink *s, const region *r, bool with_target);

static inline bool sink_has_epilogue(const sink *s) {
  const operands *o = s->worker->operands;
  return s->worker->plan->job.activation || o->bias.data || o->residual.data;
}

/* Describes the whole epilogue of these channels, and returns true, if there is one that a kernel
 * can apply. `in_place` if the kernel writes the sink's view itself. */
bool sink_fusion(const sink *s, columns channels, bool in_place, fusion *f);

/* In place of sink_store, for a tile that has been through a fusion. */
void sink_copy(const sink *s, const region *r, const view *tile);

/* The tile may be sink_view(s, r) itself. */
void sink_store(const sink *s, const region *r, const view *tile);

void sink_close(const sink *s);

/* Where every tap solver's sums go: through bias, residual and activation into the
 * target, while they are still in cache. With a matrix they go to a stage first,
 * which holds one block of pixels in all channels, and through a second GEMM:
 *
 *   tile -> epilogue -> target
 *   tile -> epilogue -> stage -> times matrix -> target */
#pragma once

#include "prefetch.h"

typedef struct output_plan {
  int64_t spare_at, bias_at;           /* in a thread's scratch */
  int64_t intermediate_at, product_at; /* likewise, with a matrix */
  int64_t matrix_at;                   /* in the shared scratch */
  int vectors;                         /* of the matrix's panels */
} output_plan;

/* What a matrix adds to a block. */
double output_cycles(const job *j, int64_t pixels);

/* For tiles of up to `pixels` by `columns`, in blocks of as many pixels. */
void output_reserve(plan *p, output_plan *s, int64_t pixels, int64_t columns);

/* The most pixels that a block may have. */
int64_t output_pixel_limit(const job *j);

int64_t output_matrix_panels(const job *j, const output_plan *s);
void output_pack_matrix(worker *w, const output_plan *s, int64_t panel);

typedef struct output_stage {
  worker *worker;
  const output_plan *plan;
  view target; /* or the stage, which starts at `block` */
  region block;
  bool writable; /* kernels may write their sums straight into `target` */
} output_stage;

/* `block` matters with a matrix only. */
output_stage output_open(worker *w, const output_plan *s, const region *block);

view output_view(const output_stage *s, const region *r);

/* Lists the region's residual, and its target too if asked. */
void output_prefetch(const output_stage *s, const region *r, bool with_target);

static inline bool output_has_epilogue(const output_stage *s) {
  const operands *o = s->worker->operands;
  return s->worker->plan->job.activation || o->bias.data || o->residual.data;
}

/* Describes the whole epilogue of these channels, and returns true, if there is one that a kernel
 * can apply. `in_place` if the kernel writes the output stage's view itself. */
bool output_fusion(const output_stage *s, columns channels, bool in_place, register_epilogue *f);

/* In place of output_store, for a tile that has been through a register epilogue. */
void output_copy(const output_stage *s, const region *r, const view *sums);

/* The tile may be output_view(s, r) itself. */
void output_store(const output_stage *s, const region *r, const view *sums);

void output_close(const output_stage *s);

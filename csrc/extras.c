#include "extras.h"

#include "copy.h"
#include "parallel.h"
#include "status.h"

pyconv_status vnni_transpose(const char *isa_name, void *to, const void *from, int64_t count,
                             int64_t rows, int64_t cols) {
  const isa *isa;
  TRY(isa_choose(isa_name, PYCONV_FLOAT64, &isa));
  const int64_t matrix = 2 * rows * cols;
  const view rows_paired = {(char *)from, PYCONV_BFLOAT16, .stride = {4 * cols, matrix, 0, 0, 4},
                            .blocks[0] = blocks_of(2, 2)};
  const view cols_paired = {to, PYCONV_BFLOAT16, .stride = {4, matrix, 0, 0, 4 * rows},
                            .blocks[1] = blocks_of(2, 2)};
  copy_region(isa, &cols_paired, &rows_paired, (int64_t[]){rows, count, 1, 1, cols});
  return PYCONV_OK;
}

typedef struct burner {
  const vector_kernels *kernels;
  int64_t rounds;
  _Atomic int64_t flops;
} burner;

static void burn_one(void *context, int member) {
  (void)member;
  burner *b = context;
  b->flops += (int64_t)b->kernels->burn(b->rounds);
}

pyconv_status burn(const char *isa_name, pyconv_dtype type, int threads, int64_t rounds,
                   double *flops) {
  const isa *isa;
  TRY(isa_choose(isa_name, sum_type(type), &isa));
  burner b = {isa->vectors[sum_type(type)], rounds, 0};
  run_on_threads(threads, threads, burn_one, &b);
  *flops = (double)b.flops;
  return PYCONV_OK;
}

pyconv_status chosen_isa(const char *isa_name, pyconv_dtype type, const char **chosen) {
  const isa *isa;
  TRY(isa_choose(isa_name, type, &isa));
  *chosen = isa->name;
  return PYCONV_OK;
}

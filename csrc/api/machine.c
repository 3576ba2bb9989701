/* The parts of pyconv.h that need no handle. */
#include "platform/cpu.h"
#include "platform/status.h"
#include "platform/threads.h"
#include "problem.h"
#include "tensor/copy.h"

pyconv_cpu_info pyconv_describe_cpu(void) {
  const cpu *c = this_cpu();
  pyconv_cpu_info info = {.family = c->family,
                          .model_number = c->model_number,
                          .l1_bytes = c->l1_bytes,
                          .l2_bytes = c->l2_bytes,
                          .has_threads = true};
  memcpy(info.model, c->model, sizeof c->model);
  return info;
}

pyconv_status pyconv_choose_isa(const char *name, pyconv_dtype dtype, const char **chosen) {
  REQUIRE_POINTER(chosen);
  TRY(check_dtype(dtype));
  const isa *isa;
  TRY(isa_choose(name, dtype, &isa));
  *chosen = isa->name;
  return PYCONV_OK;
}

typedef struct peak_run {
  const vector_kernels *kernels;
  int64_t rounds;
  _Atomic int64_t shares, flops; /* a thread that stays away leaves its share to the others */
} peak_run;

static void multiply_and_add(void *work, int index) {
  (void)index;
  peak_run *run = work;
  while (run->shares-- > 0) run->flops += (int64_t)run->kernels->peak_fma(run->rounds);
}

pyconv_status pyconv_peak_fma(const char *name, pyconv_dtype dtype, int threads, int64_t rounds,
                              double *flops) {
  REQUIRE_POINTER(flops);
  TRY(check_dtype(dtype));
  TRY(check_threads(threads));
  if (rounds < 0) return INVALID("rounds must be at least 0, got %" PRId64, rounds);
  const isa *isa;
  TRY(isa_choose(name, sum_type(dtype), &isa));
  if (!threads) threads = pyconv_get_num_threads();
  peak_run run = {isa->vectors[sum_type(dtype)], rounds, threads, 0};
  run_on_threads(threads, threads, multiply_and_add, &run);
  *flops = (double)run.flops;
  return PYCONV_OK;
}

pyconv_status pyconv_vnni_transpose(const char *name, void *to, const void *from, int64_t count,
                                    int64_t rows, int64_t cols) {
  REQUIRE_POINTER(to);
  REQUIRE_POINTER(from);
  if ((count | rows | cols) < 0 || (rows | cols) % 2 ||
      (double)max64(count, 1) * (double)max64(rows, 1) * (double)max64(cols, 1) > MAX_ELEMENTS) {
    return INVALID("count, rows and cols are %" PRId64 ", %" PRId64 " and %" PRId64
                   "; they must be at least 0, the last two even, and their product at most 2^48",
                   count, rows, cols);
  }
  const isa *isa;
  TRY(isa_choose(name, PYCONV_FLOAT64, &isa));
  const int64_t matrix = 2 * rows * cols;
  const view rows_paired = {(char *)from, PYCONV_BFLOAT16, .stride = {4 * cols, matrix, 0, 0, 4},
                            .blocks[0] = blocks_of(2, 2)};
  const view cols_paired = {to, PYCONV_BFLOAT16, .stride = {4, matrix, 0, 0, 4 * rows},
                            .blocks[1] = blocks_of(2, 2)};
  copy_region(isa, &cols_paired, &rows_paired, (int64_t[]){rows, count, 1, 1, cols});
  return PYCONV_OK;
}

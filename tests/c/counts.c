/* What a suite costs on AMX, counted and not timed. The planner sees the tables' geometry and the
 * caches of a Sapphire Rapids core; the kernels do nothing but count. */
#include "platform/cpu.h"
#include "rows.h"
#include "soft_tiles.h"
#include "solvers/job.h"
#include "suites.h"
#include "trial.h"

#ifdef BUILT_avx512
extern const vector_kernels avx512_f32_vectors, avx512_f64_vectors, generic_f32_vectors;

static const double least_useful = 0.8, most_loads = 1.25;

/* ---- Kernels that count ------------------------------------------------- */

static struct {
  int64_t moved, strided; /* elements: all, and those that go one by one */
  move largest;           /* of the latter */
  int64_t vector_products;
} seen;

static void count_move(const move *m) { seen.moved += m->rows * m->cols; }
static void count_strided(const move *m) {
  count_move(m), seen.strided += m->rows * m->cols;
  if (m->rows * m->cols > seen.largest.rows * seen.largest.cols) seen.largest = *m;
}

static void count_product(const product *p) { seen.vector_products += p->m * p->n; }
static void count_lanes(const lane_product *call) { count_product(&call->product); }
static void count_depthwise(const lane_product *call, bool broadcast) {
  (void)broadcast, count_product(&call->product);
}
static void skip_epilogue(const epilogue_call *f) { (void)f; }
static void skip_total(const move *m, double *totals) { (void)m, (void)totals; }
static void skip_transform(const transform *t) { (void)t; }
static void skip_measure(const move *m, magnitude *pixels) { (void)m, (void)pixels; }
static void skip_census(const move *m, int64_t first, census *c) { (void)m, (void)first, (void)c; }
static bool skip_all_finite(const move *m) { return m; }

static const isa *counting_isa(void) {
  static const move_kernels moves = {.lines = count_move,
                                     .transpose = count_move,
                                     .evens = count_move,
                                     .strided = count_strided,
                                     .pair_lines = count_move,
                                     .pair_transpose = count_move,
                                     .epilogue = skip_epilogue};
  static const stencil_kernels stencils = {count_lanes, count_lanes};
  static gemm_kernels tiles, gemm;
  static vector_kernels vectors[2];
  static const isa counting = {"counted",
                               0,
                               {vectors, vectors + 1},
                               {&moves, &moves},
                               .stencils = {&stencils, &stencils},
                               .pairs = &tiles};
  tiles = soft_tile_gemm();
  gemm = *avx512_f32_vectors.gemm, gemm.multiply = count_product;
  vectors[0] = avx512_f32_vectors, vectors[1] = avx512_f64_vectors;
  vectors[0].gemm = &gemm, vectors[0].depthwise = count_depthwise,
  vectors[0].transform = skip_transform;
  vectors[0].depthwise_weights = count_lanes, vectors[0].total = skip_total;
  vectors[0].measure = skip_measure, vectors[0].count_weights = skip_census;
  vectors[0].leakage = generic_f32_vectors.leakage;
  vectors[0].all_finite = skip_all_finite, vectors[1].vnni_transpose = count_move;
  return &counting;
}

/* ---- Suites ------------------------------------------------------------- */

/* Each layer counts by its multiply-adds. One that is not on the tiles has no useful share. */
typedef struct tally {
  double weight, useful, loads;
  int64_t moved, strided;
} tally;

static void count_row(const row *r, pyconv_pass pass, layout order, tally *sum) {
  trial t;
  trial_lay_out(&t, counting_isa(), &r->problem, pass, order, order);
  pyconv_handle *handle;
  pyconv_plan_info info;
  if (!SUCCEEDS(trial_open(&t, (pyconv_options){.threads = 1}, &handle))) return;
  tile_work = (tile_counts){0}, memset(&seen, 0, sizeof seen);
  SUCCEEDS(pyconv_execute(handle, pass, 0));
  SUCCEEDS(pyconv_explain(handle, pass, NULL, &info));
  pyconv_handle_destroy(handle);
  const double needed = multiply_adds(&r->problem), weight = needed * (double)r->count;
  const double useful = seen.vector_products ? 0 : needed / (double)tile_work.issued;
  const double loads = (double)tile_work.loads / (double)max64(tile_work.multiplies, 1);
  sum->weight += weight, sum->useful += weight * (useful < 1 ? useful : 1);
  sum->loads += weight * loads;
  sum->moved += r->count * seen.moved, sum->strided += r->count * seen.strided;
  if (useful >= least_useful && loads <= most_loads && !seen.strided) return;
  printf("    %-10s %5.1f%% useful, %.2f loads, %" PRId64 " configurations in %" PRId64
         " multiplies, %" PRId64 " elements one by one: %s\n",
         r->name, 100 * useful, loads, tile_work.configurations, tile_work.multiplies, seen.strided,
         info.config);
  const move *m = &seen.largest;
  if (!seen.strided) return;
  printf("%15s the largest: %" PRId64 " x %" PRId64 " from strides %" PRId64 ", %" PRId64
         " to %" PRId64 ", %" PRId64 "\n",
         "", m->rows, m->cols, m->from_row, m->from_col, m->to_row, m->to_col);
}

static void count_pass(const char *path, pyconv_pass pass, layout order) {
  const char *order_name = order == LAYOUT_LAST ? "channels last" : "channels first";
  printf("  %s, %s\n", pyconv_pass_name(pass), order_name);
  tally sum = {0};
  FILE *file = open_rows(path);
  for (row r; next_row(file, &r);) {
    begin_case(0);
    describe("counts of %s, %s, %s", r.name, pyconv_pass_name(pass), order_name);
    count_row(&r, pass, order, &sum);
  }
  const double useful = sum.useful / sum.weight, loads = sum.loads / sum.weight;
  printf("    in all     %5.1f%% useful, %.2f loads, %" PRId64 " of %" PRId64
         " moved elements one by one\n",
         100 * useful, loads, sum.strided, sum.moved);
  begin_case(0);
  describe("counts of %s, %s, %s", path, pyconv_pass_name(pass), order_name);
  CHECK(useful >= least_useful, "too few of the tiles' multiply-adds are useful");
  CHECK(loads <= most_loads, "too many tile loads for each multiply");
  CHECK(!sum.strided, "some elements move one by one");
}

void count_tile_work(const char *path) {
  cpu *core = (cpu *)this_cpu();
  const cpu real = *core;
  core->l1_bytes = 48 * KIB, core->l2_bytes = 3 * 2 * MIB / 4; /* as cpu.c has it */
  core->slow_pairs = true, core->core = CORE_INTEL, tiles_only_count = true;
  for (pyconv_pass pass = PYCONV_FORWARD; pass <= PYCONV_BACKWARD_WEIGHT; pass++) {
    count_pass(path, pass, LAYOUT_LAST);
    count_pass(path, pass, LAYOUT_FIRST);
  }
  *core = real, tiles_only_count = false;
}
#else
void count_tile_work(const char *path) {
  begin_case(0);
  printf("%s is not counted: the plans depend on the AVX-512 tables, which are not built\n", path);
}
#endif

/* What keeps a program working with any other version of the library. The numbers here are
 * released: a change may add to them, and must never alter one. */
#include "suites.h"

#define VALUE(name, value) _Static_assert((name) == (value), #name " has changed")
#define FIELD(type, field, offset) VALUE(offsetof(pyconv_##type, field), offset)

FIELD(problem, dtype, 0);
FIELD(problem, rank, 4);
FIELD(problem, n, 8);
FIELD(problem, c, 16);
FIELD(problem, k, 24);
FIELD(problem, groups, 32);
FIELD(problem, input, 40);
FIELD(problem, kernel, 64);
FIELD(problem, stride, 88);
FIELD(problem, dilation, 112);
FIELD(problem, pad_before, 136);
FIELD(problem, pad_after, 160);
FIELD(problem, transposed, 184);
FIELD(problem, output_padding, 192);
FIELD(problem, activation, 216);
FIELD(problem, negative_slope, 224);
FIELD(problem, matrix_columns, 232);
VALUE(sizeof(pyconv_problem), 304);

FIELD(tensor, data, 0);
FIELD(tensor, dtype, 8);
FIELD(tensor, strides, 16);
FIELD(tensor, blocks[0][0].size, 56);
FIELD(tensor, blocks[0][0].stride, 64);
FIELD(tensor, frozen, 120);
VALUE(sizeof(pyconv_tensor), 160);

FIELD(options, threads, 0);
FIELD(options, isa, 8);
FIELD(options, algorithm, 16);
FIELD(options, disable, 24);
FIELD(options, config, 32);
VALUE(sizeof(pyconv_options), 160);

FIELD(plan_info, solver, 0);
FIELD(plan_info, isa, 8);
FIELD(plan_info, reason, 16);
FIELD(plan_info, config, 24);
FIELD(plan_info, scratch_bytes, 144);
FIELD(plan_info, threads, 152);
FIELD(plan_info, tasks, 160);
FIELD(plan_info, cycles, 168);
VALUE(sizeof(pyconv_plan_info), 208);

FIELD(runner, parallel_for, 0);
FIELD(runner, should_stop, 8);
FIELD(runner, poll_seconds, 16);
FIELD(runner, context, 24);
FIELD(runner, scratch, 32);
FIELD(runner, scratch_bytes, 40);
VALUE(sizeof(pyconv_runner), 80);

FIELD(norm_problem, dtype, 0);
FIELD(norm_problem, rank, 4);
FIELD(norm_problem, n, 8);
FIELD(norm_problem, c, 16);
FIELD(norm_problem, groups, 24);
FIELD(norm_problem, size, 32);
FIELD(norm_problem, statistics, 56);
FIELD(norm_problem, activation, 60);
FIELD(norm_problem, negative_slope, 64);
FIELD(norm_problem, eps, 72);
VALUE(sizeof(pyconv_norm_problem), 144);

FIELD(cpu_info, model, 0);
FIELD(cpu_info, family, 64);
FIELD(cpu_info, model_number, 68);
FIELD(cpu_info, l1_bytes, 72);
FIELD(cpu_info, l2_bytes, 80);
FIELD(cpu_info, has_threads, 88);
VALUE(sizeof(pyconv_cpu_info), 128);

VALUE(PYCONV_ACCUMULATE, 1);
VALUE(PYCONV_READ, 1);
VALUE(PYCONV_WRITTEN, 2);
VALUE(PYCONV_OPTIONAL, 4);

/* Each enumerator's value is its place in the row. -1 ends a row. */
static const int enumerators[][16] = {
    {PYCONV_OK, PYCONV_INVALID_VALUE, PYCONV_INVALID_TYPE, PYCONV_NOT_BOUND, PYCONV_IN_USE,
     PYCONV_OUT_OF_MEMORY, PYCONV_CANCELLED, -1},
    {PYCONV_FLOAT32, PYCONV_FLOAT64, PYCONV_BFLOAT16, PYCONV_FLOAT16, -1},
    {PYCONV_IDENTITY, PYCONV_RELU, PYCONV_RELU6, PYCONV_LEAKY_RELU, PYCONV_GELU, PYCONV_SILU,
     PYCONV_HARDSWISH, PYCONV_SIGMOID, -1},
    {PYCONV_INPUT, PYCONV_WEIGHT, PYCONV_BIAS, PYCONV_RESIDUAL, PYCONV_OUTPUT, PYCONV_GRAD_OUTPUT,
     PYCONV_GRAD_INPUT, PYCONV_GRAD_WEIGHT, PYCONV_GRAD_BIAS, PYCONV_MATRIX, -1},
    {PYCONV_CHANNELS_FIRST, PYCONV_CHANNELS_LAST, -1},
    {PYCONV_FORWARD, PYCONV_BACKWARD_DATA, PYCONV_BACKWARD_WEIGHT, PYCONV_BACKWARD_BIAS, -1},
    {PYCONV_AUTO, PYCONV_DIRECT, PYCONV_WINOGRAD, -1},
    {PYCONV_MEASURED, PYCONV_GIVEN, PYCONV_NO_STATISTICS, -1},
    {PYCONV_NORM_X, PYCONV_NORM_RESIDUAL, PYCONV_NORM_Y, PYCONV_NORM_DY, PYCONV_NORM_DX,
     PYCONV_NORM_DRESIDUAL, PYCONV_NORM_MEAN, PYCONV_NORM_VARIANCE, PYCONV_NORM_SCALE,
     PYCONV_NORM_SHIFT, PYCONV_NORM_DSCALE, PYCONV_NORM_DSHIFT, -1},
};

static void count_enumerators(void) {
  for (int row = 0; row < COUNT_OF(enumerators); row++) {
    for (int i = 0; enumerators[row][i] >= 0; i++)
      CHECK(enumerators[row][i] == i, "enumerator %d of row %d has changed", i, row);
  }
}

#define REFUSES(call, word)                                                                        \
  CHECK((call) == PYCONV_INVALID_VALUE && strstr(pyconv_last_error(), word),                       \
        "%s was not refused for its %s", #call, word)

static const pyconv_problem problem = {.rank = 1,
                                       .n = 1,
                                       .c = 1,
                                       .k = 1,
                                       .groups = 1,
                                       .input = {1},
                                       .kernel = {1},
                                       .stride = {1},
                                       .dilation = {1}};

static void create_with_later_fields(void) {
  pyconv_handle *handle;
  for (int i = 0; i < COUNT_OF(problem.reserved); i++) {
    pyconv_problem later = problem;
    later.reserved[i] = 1;
    REFUSES(pyconv_handle_create(&later, NULL, &handle), "reserved");
  }
  for (int i = 0; i < COUNT_OF((pyconv_options){0}.reserved); i++) {
    pyconv_options later = {0};
    later.reserved[i] = 1;
    REFUSES(pyconv_handle_create(&problem, &later, &handle), "reserved");
  }
  REFUSES(
      pyconv_handle_create(&problem, &(pyconv_options){.config[PYCONV_PASSES] = "direct"}, &handle),
      "config");
}

static void bind_later_fields(pyconv_handle *handle) {
  float element;
  for (int i = 0; i < COUNT_OF((pyconv_tensor){0}.reserved); i++) {
    pyconv_tensor later = {.data = &element};
    later.reserved[i] = 1;
    REFUSES(pyconv_bind(handle, PYCONV_INPUT, &later), "reserved");
  }
  const pyconv_tensor frozen = {.data = &element, .frozen = pyconv_frozen_create()};
  REFUSES(pyconv_bind(handle, PYCONV_BIAS, &frozen), "frozen");
  pyconv_frozen_destroy(frozen.frozen);
  REFUSES(pyconv_bind(handle, PYCONV_SLOTS, NULL), "slot");
  REFUSES(pyconv_bind_runner(handle, &(pyconv_runner){.reserved[3] = 1}), "reserved");
}

/* The second tid comes when the execution is finished, and has nothing to do but to be checked. */
static void execute_later_requests(pyconv_handle *handle) {
  float x = 2, w = 3, y = 0;
  const pyconv_slot slots[] = {PYCONV_INPUT, PYCONV_WEIGHT, PYCONV_OUTPUT};
  const pyconv_tensor tensors[] = {{.data = &x}, {.data = &w}, {.data = &y}};
  REFUSES(pyconv_bind_many(handle, -1, slots, tensors), "count");
  SUCCEEDS(pyconv_bind_many(handle, 3, slots, tensors));
  REFUSES(pyconv_execute(handle, PYCONV_PASSES, 0), "pass");
  REFUSES(pyconv_execute(handle, PYCONV_FORWARD, 1u << 31), "flags");
  CHECK(y == 0, "a refused call wrote %g", y);
  SUCCEEDS(pyconv_execute_thread(handle, PYCONV_FORWARD, 0, 0, 0));
  REFUSES(pyconv_execute_thread(handle, PYCONV_FORWARD, 0, 1, 1u << 31), "flags");
}

/* As a program would that knows no slot from PYCONV_MATRIX on. */
static void execute_with_fewer_slots(pyconv_handle *handle) {
  float x = 2, w = 3, y = 0;
  pyconv_tensor tensors[PYCONV_SLOTS] = {[PYCONV_INPUT] = {.data = &x},
                                         [PYCONV_WEIGHT] = {.data = &w},
                                         [PYCONV_OUTPUT] = {.data = &y}};
  memset(tensors + PYCONV_MATRIX, UNTOUCHED, (PYCONV_SLOTS - PYCONV_MATRIX) * sizeof *tensors);
  SUCCEEDS(pyconv_execute_with(handle, PYCONV_FORWARD, tensors, 0));
  CHECK(y == 6, "2 times 3 gave %g", y);
}

static void pass_null_pointers(pyconv_handle *handle) {
  REFUSES(pyconv_output_size(&problem, NULL), "size");
  REFUSES(pyconv_dense_tensor(&problem, PYCONV_INPUT, PYCONV_CHANNELS_LAST, NULL, NULL), "tensor");
  REFUSES(pyconv_handle_create(NULL, NULL, &handle), "problem");
  REFUSES(pyconv_handle_create(&problem, NULL, NULL), "handle");
  REFUSES(pyconv_bind(NULL, PYCONV_INPUT, NULL), "handle");
  REFUSES(pyconv_bind_many(handle, 1, NULL, NULL), "slots");
  REFUSES(pyconv_scratch_size(handle, PYCONV_FORWARD, NULL), "bytes");
  REFUSES(pyconv_bind_scratch(NULL, NULL, 0), "handle");
  REFUSES(pyconv_execute(NULL, PYCONV_FORWARD, 0), "handle");
  REFUSES(pyconv_execute_with(handle, PYCONV_FORWARD, NULL, 0), "tensors");
  REFUSES(pyconv_explain(handle, PYCONV_FORWARD, NULL, NULL), "info");
  REFUSES(pyconv_list_plans(handle, PYCONV_FORWARD, NULL, NULL, 1, &(int){0}), "infos");
  REFUSES(pyconv_bind_runner(NULL, NULL), "handle");
  REFUSES(pyconv_choose_isa(NULL, PYCONV_FLOAT32, NULL), "chosen");
  REFUSES(pyconv_peak_fma(NULL, PYCONV_FLOAT32, 1, 1, NULL), "flops");
  REFUSES(pyconv_vnni_transpose(NULL, NULL, &problem, 1, 2, 2), "to");
  REFUSES(pyconv_vnni_transpose(NULL, handle, &problem, 1, 2, 3), "even");
  pyconv_free(NULL), pyconv_handle_destroy(NULL), pyconv_frozen_destroy(NULL);
}

static void request_bad_norms(void) {
  const pyconv_norm_problem good = {
      .rank = 1, .n = 1, .c = 1, .size = {1}, .statistics = PYCONV_NO_STATISTICS};
  float x = 2, y = 0;
  pyconv_tensor tensors[PYCONV_NORM_SLOTS] = {[PYCONV_NORM_X] = {.data = &x},
                                              [PYCONV_NORM_Y] = {.data = &y}};
  pyconv_norm_problem later = good;
  later.statistics++;
  REFUSES(pyconv_norm(&later, NULL, tensors, NULL), "statistics");
  later = good, later.reserved[7] = 1;
  REFUSES(pyconv_norm(&later, NULL, tensors, NULL), "reserved");
  REFUSES(pyconv_norm(NULL, NULL, tensors, NULL), "problem");
  REFUSES(pyconv_norm(&good, NULL, NULL, NULL), "tensors");
  REFUSES(
      pyconv_norm(&good, NULL, tensors, &(pyconv_runner){.scratch = &later, .scratch_bytes = 8}),
      "scratch");
  REFUSES(pyconv_norm_scratch_size(&good, NULL, NULL), "bytes");
  CHECK(pyconv_norm_backward(&good, NULL, tensors, NULL) == PYCONV_NOT_BOUND, "dy was not missed");
  CHECK(y == 0, "a refused norm wrote %g", y);
  SUCCEEDS(pyconv_norm(&good, NULL, tensors, NULL));
  CHECK(y == 2, "2 became %g", y);
}

void test_abi(void) {
  begin_case(0);
  describe("programs of other versions");
  count_enumerators();
  create_with_later_fields();
  request_bad_norms();
  pyconv_handle *handle;
  if (!SUCCEEDS(pyconv_handle_create(&problem, &(pyconv_options){.threads = 2}, &handle))) return;
  bind_later_fields(handle);
  execute_later_requests(handle);
  execute_with_fewer_slots(handle);
  pass_null_pointers(handle);
  pyconv_handle_destroy(handle);
}

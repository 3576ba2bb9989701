#include "trial.h"

#include <inttypes.h>
#include <math.h>

#include "api/handle.h"
#include "foreign_tiles.h"

/* ---- Tensors ------------------------------------------------------------ */

static pyconv_problem with_three_axes(const pyconv_problem *p) {
  pyconv_problem full = *p;
  int64_t *fields[] = {full.input, full.kernel, full.stride, full.dilation, full.pad_before};
  for (int i = 0; i < COUNT_OF(fields); i++) {
    memmove(fields[i] + 3 - p->rank, fields[i], (size_t)p->rank * 8);
    for (int axis = 0; axis < 3 - p->rank; axis++) fields[i][axis] = fields[i] != full.pad_before;
  }
  return full;
}

static bool is_filter(pyconv_slot slot) {
  return slot == PYCONV_WEIGHT || slot == PYCONV_GRAD_WEIGHT;
}

/* Returns the number of axes that may be blocked. */
static int sizes_of(const trial *t, pyconv_slot slot, int64_t size[5]) {
  const pyconv_problem *p = &t->op.problem;
  size[0] = p->k, size[1] = slot == PYCONV_MATRIX ? p->matrix_columns : 1;
  size[2] = size[3] = size[4] = 1;
  if (slot == PYCONV_BIAS || slot == PYCONV_GRAD_BIAS || slot == PYCONV_MATRIX) return 0;
  if (is_filter(slot)) {
    size[0] = p->transposed ? p->c : p->k, size[1] = (p->transposed ? p->k : p->c) / p->groups;
    memcpy(size + 2, p->kernel, sizeof p->kernel);
    return 2;
  }
  size[0] = p->n;
  if (slot == PYCONV_INPUT || slot == PYCONV_GRAD_INPUT) {
    size[1] = p->c, memcpy(size + 2, p->input, sizeof p->input);
  } else {
    size[1] = slot == PYCONV_OUTPUT && p->matrix_columns ? p->matrix_columns : p->k;
    pyconv_output_size(&t->problem, size + 5 - p->rank);
  }
  return 1;
}

static void attach(trial *t, pyconv_slot slot, array a) {
  const int rank = t->problem.rank;
  t->op.arrays[slot] = a, t->tensors[slot] = a.tensor;
  memmove(t->tensors[slot].strides + 2, t->tensors[slot].strides + 5 - rank, (size_t)rank * 8);
}

static void add_tensor(trial *t, pyconv_slot slot, pyconv_dtype type, layout how) {
  int64_t size[5];
  const int blockable = sizes_of(t, slot, size);
  attach(t, slot, array_of(type, size, how, blockable));
}

static void start(trial *t, const isa *isa, const pyconv_problem *p, pyconv_pass pass) {
  *t = (trial){.isa = isa, .problem = *p, .pass = pass, .op.problem = with_three_axes(p)};
}

/* The operands of each pass, and then its result. */
static const pyconv_slot needed[PYCONV_PASSES][3] = {
    {PYCONV_INPUT, PYCONV_WEIGHT, PYCONV_OUTPUT},
    {PYCONV_GRAD_OUTPUT, PYCONV_WEIGHT, PYCONV_GRAD_INPUT},
    {PYCONV_INPUT, PYCONV_GRAD_OUTPUT, PYCONV_GRAD_WEIGHT},
    {PYCONV_GRAD_OUTPUT, PYCONV_GRAD_OUTPUT, PYCONV_GRAD_BIAS}};

void trial_lay_out(trial *t, const isa *isa, const pyconv_problem *p, pyconv_pass pass,
                   layout activations, layout filter) {
  start(t, isa, p, pass);
  for (const pyconv_slot *slot = needed[pass]; slot < needed[pass] + 3; slot++)
    add_tensor(t, *slot, p->dtype, is_filter(*slot) ? filter : activations);
}

static expectation expect(const trial *t, pyconv_slot slot, int64_t effort) {
  const pyconv_problem *p = &t->problem;
  const int64_t elements = t->op.arrays[slot].elements;
  const double terms = slot == PYCONV_GRAD_BIAS
                           ? (double)t->op.arrays[PYCONV_GRAD_OUTPUT].elements
                           : multiply_adds(p) * (double)max64(p->matrix_columns, 1);
  const double share = fmin((double)effort / (terms + (double)elements + 1), 1);
  expectation e = {.slot = slot};
  e.count = min64(max64((int64_t)(share * (double)elements), 16), elements);
  e.elements = guarded(e.count * 8, NO_FILL), e.values = guarded(e.count * 8, NO_FILL);
  for (int64_t i = 0; i < e.count; i++) {
    e.elements[i] = e.count == elements ? i : i < 2 ? i * (elements - 1) : between(0, elements - 1);
    const exact sum = reference(&t->op, slot, e.elements[i]);
    e.values[i] = sum.value;
    if (isfinite(sum.magnitude)) e.scale = fmax(e.scale, sum.magnitude);
  }
  return e;
}

static bool is_written(const trial *t, pyconv_slot slot) {
  return slot == needed[t->pass][2] || slot == PYCONV_GRAD_BIAS;
}

void trial_fill(trial *t, int64_t effort) {
  for (pyconv_slot slot = 0; slot < PYCONV_SLOTS; slot++) {
    array *a = &t->op.arrays[slot];
    if (!a->tensor.data || (is_written(t, slot) && !t->op.accumulate)) continue;
    array_draw(a);
    if (!is_written(t, slot)) array_write(a, NAN_BYTE);
  }
  for (pyconv_slot slot = 0; slot < PYCONV_SLOTS; slot++) {
    if (t->tensors[slot].data && is_written(t, slot))
      t->expected[t->results++] = expect(t, slot, effort);
  }
}

static pyconv_dtype own_or_wide(pyconv_dtype type) { return one_in(3) ? sum_type(type) : type; }

static layout random_layout(void) { return (layout)between(0, LAYOUTS - 1); }

static void add_fused_operands(trial *t, layout usual) {
  const pyconv_dtype type = t->problem.dtype;
  if (one_in(2)) add_tensor(t, PYCONV_BIAS, own_or_wide(type), random_layout());
  if (t->problem.matrix_columns) add_tensor(t, PYCONV_MATRIX, own_or_wide(type), random_layout());
  else if (!t->op.accumulate && one_in(10)) attach(t, PYCONV_RESIDUAL, t->op.arrays[PYCONV_OUTPUT]);
  else if (one_in(4))
    add_tensor(t, PYCONV_RESIDUAL, own_or_wide(type), one_in(3) ? random_layout() : usual);
}

static void broadcast_some_inputs(trial *t) {
  for (pyconv_slot slot = 0; slot < PYCONV_SLOTS; slot++) {
    array a = t->op.arrays[slot];
    const bool written = is_written(t, slot) || a.tensor.data == t->tensors[PYCONV_OUTPUT].data;
    if (!a.tensor.data || written || !one_in(2)) continue;
    array_broadcast(&a, (int)between(0, 4));
    attach(t, slot, a);
  }
}

/* One NaN or infinity. The weight gradient gets it on the side that is padded, since what padding
 * times an infinity gives is not specified. */
static void poison(trial *t) {
  const bool on_dy = t->pass == PYCONV_BACKWARD_WEIGHT && t->problem.transposed;
  array *a = &t->op.arrays[needed[t->pass][on_dy]];
  if (!a->elements) return;
  a->poisoned = last_copy(a, between(0, a->elements - 1));
  a->poison = t->problem.activation || one_in(2) ? NAN : INFINITY;
}

void trial_randomize(trial *t, const isa *isa, pyconv_problem p, int64_t effort) {
  const pyconv_pass pass = one_in(20) ? PYCONV_BACKWARD_BIAS : (pyconv_pass)PICK(0, 0, 1, 2, 2);
  if (pass == PYCONV_FORWARD && one_in(3)) p.activation = between(PYCONV_RELU, PYCONV_SIGMOID);
  if (pass == PYCONV_FORWARD && !p.transposed && one_in(8)) p.matrix_columns = between(1, 35);
  p.negative_slope = 0.125;
  start(t, isa, &p, pass);
  t->op.accumulate = !p.activation && one_in(5);
  t->flags = t->op.accumulate ? PYCONV_ACCUMULATE : 0;
  const layout usual = one_in(2) ? (layout)one_in(2) : random_layout();
  describe_problem(isa, &p, pyconv_pass_name(pass));
  for (const pyconv_slot *slot = needed[pass]; slot < needed[pass] + 3; slot++) {
    add_tensor(t, *slot, is_written(t, *slot) ? own_or_wide(p.dtype) : p.dtype,
               is_filter(*slot) || one_in(5) ? random_layout() : usual);
  }
  if (pass == PYCONV_FORWARD) add_fused_operands(t, usual);
  if (pass == PYCONV_BACKWARD_WEIGHT && one_in(2))
    add_tensor(t, PYCONV_GRAD_BIAS, own_or_wide(p.dtype), random_layout());
  if (one_in(4)) broadcast_some_inputs(t);
  if (one_in(5)) poison(t);
  trial_fill(t, effort);
}

/* ---- Runs --------------------------------------------------------------- */

pyconv_status trial_open(const trial *t, pyconv_options options, pyconv_handle **handle) {
  *handle = NULL, options.isa = t->isa->name, options.disable = "";
  /* A table of the tests' own has a name that the library does not know. */
  pyconv_status status = pyconv_isa_obstacle(options.isa)
                             ? handle_create_on(t->isa, &t->problem, &options, handle)
                             : pyconv_handle_create(&t->problem, &options, handle);
  pyconv_plan_info info;
  if (!status) status = pyconv_explain(*handle, t->pass, t->tensors, &info);
  if (status) {
    pyconv_handle_destroy(*handle), *handle = NULL;
    return status;
  }
  annotate(info.config);
  CHECK(!strcmp(info.isa, t->isa->name), "the plan is for %s", info.isa);
  for (pyconv_slot slot = 0; slot < PYCONV_SLOTS; slot++)
    SUCCEEDS(pyconv_bind(*handle, slot, &t->tensors[slot]));
  return PYCONV_OK;
}

void bind_exact_scratch(const trial *t, pyconv_handle *handle) {
  size_t bytes = 0;
  if (!SUCCEEDS(pyconv_scratch_size(handle, t->pass, &bytes))) return;
  const int64_t shift = between(0, CACHE_LINE - 1), total = (int64_t)bytes + shift;
  char *memory = guarded(total, NAN_BYTE);
  SUCCEEDS(pyconv_bind_scratch(handle, memory + (one_in(2) ? shift : 0), bytes));
}

void trial_reset(const trial *t) {
  for (const expectation *e = t->expected; e < t->expected + t->results; e++) {
    const array *result = &t->op.arrays[e->slot];
    if (t->op.accumulate) array_write(result, UNTOUCHED);
    else if (result->tensor.data == t->tensors[PYCONV_RESIDUAL].data)
      array_write(&t->op.arrays[PYCONV_RESIDUAL], UNTOUCHED);
    else array_blank(result);
  }
}

static bool is_poisoned(const trial *t) {
  return t->op.arrays[PYCONV_INPUT].poison || t->op.arrays[PYCONV_GRAD_OUTPUT].poison;
}

/* Each element has the promised error of its sum, and is then rounded once. */
static void verify_result(const trial *t, const expectation *e) {
  const array *result = &t->op.arrays[e->slot];
  const pyconv_dtype type = result->tensor.dtype;
  const double of_sum = (type == PYCONV_FLOAT64 ? 1e-12 : 2e-5) * e->scale;
  for (int64_t i = 0, index[5]; i < e->count; i++) {
    array_index(result, e->elements[i], index);
    const double got = get(type, array_at(result, index)), value = e->values[i];
    CHECK(isfinite(value) ? fabs(got - value) <= of_sum + rounding_of(type, fabs(value) + of_sum)
                          : !isfinite(got),
          "%s[%" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64
          "] is %.9g and not %.9g",
          pyconv_slot_name(e->slot), index[0], index[1], index[2], index[3], index[4], got, value);
  }
  const int64_t nans = array_inspect(result);
  CHECK(!nans || is_poisoned(t), "%s has %" PRId64 " NaNs", pyconv_slot_name(e->slot), nans);
}

void trial_verify(const trial *t) {
  for (int i = 0; i < t->results; i++) verify_result(t, &t->expected[i]);
}

bool trial_run(const trial *t, pyconv_options options) {
  pyconv_handle *handle;
  const pyconv_status status = trial_open(t, options, &handle);
  if (status) {
    CHECK(status == PYCONV_INVALID_VALUE && (options.algorithm || options.config[t->pass]),
          "refused: %s", pyconv_last_error());
    return false;
  }
  if (!one_in(4)) bind_exact_scratch(t, handle);
  trial_reset(t);
  foreign_tiles_load(t->isa);
  if (SUCCEEDS(pyconv_execute(handle, t->pass, t->flags))) trial_verify(t);
  foreign_tiles_check(t->isa);
  pyconv_handle_destroy(handle);
  return true;
}

/* Whether an operand was subnormal since the last call. Only x86 keeps a record of that. */
static bool met_subnormal(void) {
#ifdef __x86_64__
  const unsigned flag = 2, status = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(status & ~flag);
  return status & flag;
#else
  return false;
#endif
}

void trial_run_on_subnormals(const trial *t, pyconv_options options) {
  options.threads = 1;
  pyconv_handle *handle;
  size_t bytes = 0;
  if (!SUCCEEDS(trial_open(t, options, &handle))) return;
  SUCCEEDS(pyconv_scratch_size(handle, t->pass, &bytes));
  const int64_t words = ceil_div((int64_t)bytes, 4);
  uint32_t *scratch = guarded(4 * words, NO_FILL);
  for (int64_t i = 0; i < words; i++) scratch[i] = 1;
  SUCCEEDS(pyconv_bind_scratch(handle, scratch, bytes));
  trial_reset(t);
  met_subnormal();
  SUCCEEDS(pyconv_execute(handle, t->pass, t->flags));
  /* The tails of GELU and SiLU are subnormal by themselves. */
  CHECK(!met_subnormal() || t->problem.activation >= PYCONV_GELU, "stale scratch is multiplied");
  trial_verify(t);
  pyconv_handle_destroy(handle);
}

/* Problems, options and tensors with wild fields. Each is refused with a message, or else it is
 * planned within the promised scratch and, where it fits in memory, computed correctly. */
#include <math.h>

#include "suites.h"
#include "trial.h"

static int64_t wild(void) {
  const int64_t power = (int64_t)1 << PICK(15, 16, 30, 31, 31, 32, 47, 48, between(4, 62));
  return PICK(0, -1, between(1, 300), power, power - 1, power - 1, power + 1, between(1, power),
              between(1, INT32_MAX), -power, INT64_MAX, INT64_MIN);
}

static void damage_problem(pyconv_problem *p) {
  const int64_t axis = between(0, 2) % max64(p->rank, 1) % 3, value = wild();
  int64_t *const fields[] = {&p->n,
                             &p->c,
                             &p->k,
                             &p->groups,
                             &p->matrix_columns,
                             &p->input[axis],
                             &p->kernel[axis],
                             &p->stride[axis],
                             &p->dilation[axis],
                             &p->pad_before[axis],
                             &p->pad_after[axis],
                             &p->output_padding[axis]};
  switch (between(0, 20)) {
  case 0: p->dtype = (pyconv_dtype)between(-1, 5); break;
  case 1: p->rank = (int)between(-1, 5); break;
  case 2: p->activation = (pyconv_activation)between(-1, 7); break;
  case 3: p->negative_slope = one_in(2) ? NAN : INFINITY; break;
  /* Fields that stay valid only together. */
  case 4: p->c = p->k = p->groups = value; break;
  case 5: p->input[axis] = p->kernel[axis] = value; break;
  case 6: p->stride[axis] = p->pad_before[axis] = value; break;
  case 7: p->stride[axis] = p->pad_after[axis] = value; break;
  case 8:
    p->stride[axis] = p->dilation[axis] = p->pad_before[axis] = p->pad_after[axis] = value;
    break;
  case 9:
    p->kernel[axis] = 3, p->dilation[axis] = p->pad_before[axis] = p->pad_after[axis] = value;
    break;
  case 10: p->input[axis] = 0, p->pad_before[axis] = p->pad_after[axis] = between(1, 12); break;
  default: *fields[between(0, COUNT_OF(fields) - 1)] = value;
  }
}

static void damage_tensor(pyconv_tensor *t) {
  pyconv_block *block = &t->blocks[between(0, 1)][between(0, 1)];
  switch (between(0, 5)) {
  case 0: t->dtype = (pyconv_dtype)between(-1, 5); break;
  case 1: t->data = (void *)((uintptr_t)t->data + (uintptr_t)between(0, 7)); break;
  case 2: *block = (pyconv_block){wild(), wild()}; break;
  case 3: *block = (pyconv_block){between(1, 16), wild()}; break;
  default: t->strides[between(0, 4)] = wild();
  }
}

static bool accepted(pyconv_status status) {
  CHECK(!status || ((status == PYCONV_INVALID_VALUE || status == PYCONV_INVALID_TYPE) &&
                    strlen(pyconv_last_error()) > 10),
        "status %d with the message '%s'", status, pyconv_last_error());
  return !status;
}

static double product_of(const int64_t *factors, int count) {
  return count ? (double)factors[0] * product_of(factors + 1, count - 1) : 1;
}

static double weights_in(const pyconv_problem *p) {
  return (double)p->k * (double)(p->c / p->groups) * product_of(p->kernel, p->rank);
}

static void plan_pass(pyconv_handle *handle, const pyconv_problem *p, pyconv_pass pass,
                      const pyconv_options *options) {
  const double weights = weights_in(p) + (double)p->k * (double)p->matrix_columns;
  const double bound = 32.0 * MIB + 2.0 * MIB * options->threads + 12 * 4 * weights;
  pyconv_plan_info info;
  size_t bytes;
  int count;
  if (!accepted(pyconv_explain(handle, pass, NULL, &info))) {
    CHECK(options->algorithm == PYCONV_WINOGRAD || (p->matrix_columns && pass != PYCONV_FORWARD),
          "pass %d has no plan: %s", pass, pyconv_last_error());
    return;
  }
  CHECK(info.threads >= 1 && info.threads <= options->threads && info.tasks >= 0 &&
            info.cycles >= 0 && isfinite(info.cycles) && (double)info.scratch_bytes <= bound,
        "%s has %d threads, %" PRId64 " tasks, %g cycles and %zu bytes", info.config, info.threads,
        info.tasks, info.cycles, info.scratch_bytes);
  if (one_in(8) && SUCCEEDS(pyconv_scratch_size(handle, pass, &bytes)))
    CHECK(bytes >= info.scratch_bytes && (double)bytes <= bound, "scratch of %zu bytes", bytes);
  SUCCEEDS(pyconv_list_plans(handle, pass, NULL, &info, 1, &count));
}

/* Binding reads no element, so the tensors need no memory. */
static void bind_wild_tensors(pyconv_handle *handle, const pyconv_problem *p) {
  void *nowhere = (void *)((uintptr_t)1 << 62);
  for (pyconv_slot slot = 0; slot < PYCONV_SLOTS; slot++) {
    pyconv_tensor t;
    SUCCEEDS(pyconv_dense_tensor(p, slot, (pyconv_order)one_in(2), nowhere, &t));
    for (int64_t left = between(0, 3); left; left--) damage_tensor(&t);
    accepted(pyconv_bind(handle, slot, &t));
  }
}

static bool fits(const pyconv_problem *p, int64_t size) {
  int64_t output[3];
  pyconv_output_size(p, output);
  const double n = (double)max64(p->n, 1), most = (double)size;
  return multiply_adds(p) <= 4 * most && weights_in(p) <= most && p->matrix_columns <= 300 &&
         n * (double)p->c * fmax(product_of(p->input, p->rank), 1) <= most &&
         n * (double)p->k * product_of(output, p->rank) <= most;
}

static void descriptor_case(const isa *isa, const settings *s) {
  pyconv_problem p = random_problem(s->size / 8);
  for (int64_t left = PICK(0, 1, 1, 1, 2, 2, 3); left; left--) damage_problem(&p);
  describe_problem(isa, &p, "");
  const pyconv_options options = {
      .threads = one_in(20) ? (int)PICK(-1, 4096, 4097, INT32_MAX) : (int)PICK(1, 2, 7, 64),
      .isa = isa->name,
      .algorithm = (pyconv_algorithm)(one_in(20) ? between(-1, 4) : one_in(4) * 2),
      .disable = ""};
  pyconv_handle *handle = NULL;
  if (!accepted(pyconv_handle_create(&p, &options, &handle))) {
    CHECK(!handle, "a refused handle was written");
    return;
  }
  plan_pass(handle, &p, (pyconv_pass)between(0, PYCONV_PASSES - 1), &options);
  bind_wild_tensors(handle, &p);
  pyconv_handle_destroy(handle);
  if (!fits(&p, s->size)) return;
  trial t;
  p.matrix_columns = 0, p.activation = PYCONV_IDENTITY;
  trial_randomize(&t, isa, p, s->effort);
  if (!trial_run(&t, (pyconv_options){.threads = 2, .algorithm = options.algorithm}))
    trial_run(&t, (pyconv_options){.threads = 1});
}

void test_descriptors(const isa *isa, const settings *s) {
  for (int64_t i = 0; i < s->count; i++) {
    begin_case(s->seed + (uint64_t)i);
    descriptor_case(isa, s);
  }
}

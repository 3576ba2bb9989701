/* The packings that a frozen filter keeps: what ran on it before never shows in a result. */
#include "solvers/job.h"
#include "suites.h"
#include "trial.h"

static void other_problems_case(const isa *isa, const settings *s) {
  const pyconv_problem first = random_problem(s->size);
  const uint64_t filter_key = random_bits();
  const layout activations = (layout)one_in(2), filter = (layout)between(LAYOUT_FIRST, LAYOUT_LAST);
  pyconv_frozen *frozen = pyconv_frozen_create();
  for (int turn = 0; turn < 8; turn++) {
    const pyconv_problem p = problem_with_filter_of(&first, 2 * s->size);
    const pyconv_pass pass = one_in(2) ? PYCONV_FORWARD : PYCONV_BACKWARD_DATA;
    describe_problem(isa, &p, pyconv_pass_name(pass));
    trial t;
    trial_lay_out(&t, isa, &p, pass, activations, filter);
    t.op.arrays[PYCONV_WEIGHT].key = filter_key, t.tensors[PYCONV_WEIGHT].frozen = frozen;
    trial_fill(&t, s->effort / 4);
    trial_run(&t, random_options());
  }
  pyconv_frozen_destroy(frozen);
}

/* Returns a copy of the output. */
static const char *run_winograd(trial t, const isa *isa, pyconv_frozen *frozen) {
  const array *y = &t.op.arrays[PYCONV_OUTPUT];
  t.isa = isa, t.tensors[PYCONV_WEIGHT].frozen = frozen;
  pyconv_handle *handle;
  if (SUCCEEDS(trial_open(&t, (pyconv_options){.algorithm = PYCONV_WINOGRAD}, &handle)))
    SUCCEEDS(pyconv_execute(handle, t.pass, 0));
  pyconv_handle_destroy(handle);
  return memcpy(guarded(y->bytes, NO_FILL), y->memory, (size_t)y->bytes);
}

/* Winograd's filter rounds otherwise without FMA, in a packing that may have the same shape. */
static void other_isa_case(const isa *own, int64_t k) {
  const pyconv_problem p = {.rank = 2,
                            .n = 2,
                            .c = 16,
                            .k = k,
                            .groups = 1,
                            .input = {12, 12},
                            .kernel = {3, 3},
                            .stride = {1, 1},
                            .dilation = {1, 1}};
  describe_problem(own, &p, "after generic");
  const isa *generic;
  if (!SUCCEEDS(isa_choose("generic", PYCONV_FLOAT32, &generic))) return;
  trial t;
  trial_lay_out(&t, own, &p, PYCONV_FORWARD, LAYOUT_FIRST, LAYOUT_FIRST);
  trial_fill(&t, 0);
  pyconv_frozen *used = pyconv_frozen_create(), *fresh = pyconv_frozen_create();
  run_winograd(t, generic, used);
  const char *after = run_winograd(t, own, used), *alone = run_winograd(t, own, fresh);
  CHECK(!memcmp(after, alone, (size_t)t.op.arrays[PYCONV_OUTPUT].bytes), "the bits differ");
  pyconv_frozen_destroy(used), pyconv_frozen_destroy(fresh);
}

void test_frozen(const isa *isa, const settings *s) {
  for (int64_t k = 8; k <= 32; k += 8) begin_case(s->seed), other_isa_case(isa, k);
  for (int64_t i = 0; i < ceil_div(s->count, 5); i++) {
    begin_case(s->seed + (uint64_t)i);
    other_problems_case(isa, s);
  }
}

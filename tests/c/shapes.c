/* Full-size problems from a file, in bfloat16, on the library's threads. */
#include "rows.h"
#include "solvers/job.h"
#include "suites.h"
#include "trial.h"

static int64_t input_elements(const pyconv_problem *p) {
  int64_t elements = p->n * p->c;
  for (int axis = 0; axis < p->rank; axis++) elements *= p->input[axis];
  return elements;
}

void test_shapes(const isa *isa, const settings *s, const char *path) {
  FILE *file = open_rows(path);
  uint64_t seed = s->seed;
  for (row r; next_row(file, &r);) {
    if (s->batch) r.problem.n = min64(r.problem.n, s->batch);
    if (input_elements(&r.problem) > s->elements) {
      printf("  %s is skipped: its input is larger than --elements\n", r.name);
      continue;
    }
    for (pyconv_pass pass = PYCONV_FORWARD; pass <= PYCONV_BACKWARD_WEIGHT; pass++) {
      begin_case(seed++);
      describe("%s %s of %s in %s", isa->name, pyconv_pass_name(pass), r.name, path);
      trial t;
      trial_lay_out(&t, isa, &r.problem, pass, (layout)PICK(0, LAYOUT_LAST, LAYOUT_LAST),
                    (layout)between(LAYOUT_FIRST, LAYOUT_LAST));
      trial_fill(&t, s->effort);
      trial_run(&t, (pyconv_options){.threads = (int)between(2, 3)});
    }
  }
}

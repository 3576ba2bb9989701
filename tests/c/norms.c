/* Random norms in any layouts against their definition, and again on other schedules. */
#include <math.h>

#include "api/problem.h"
#include "reference.h"
#include "suites.h"

#define SLOT(name) PYCONV_NORM_##name

typedef struct norm_case {
  pyconv_norm_problem p;
  const char *isa;
  array arrays[PYCONV_NORM_SLOTS];
  double *exact[PYCONV_NORM_SLOTS];  /* of every slot, whether the calls have it or not */
  double *bounds[PYCONV_NORM_SLOTS]; /* of results that cancel: the size of their terms */
  int64_t pixels;                    /* of a sample */
} norm_case;

static bool has(const norm_case *t, pyconv_norm_slot slot) { return t->arrays[slot].tensor.data; }

static char *element_at(const array *a, int64_t element) {
  int64_t index[5];
  array_index(a, element, index);
  return array_at(a, index);
}

/* ---- Drawing ------------------------------------------------------------ */

static pyconv_norm_problem draw_problem(int64_t elements) {
  pyconv_norm_problem p = {.dtype = between(PYCONV_FLOAT32, PYCONV_FLOAT16),
                           .rank = 3,
                           .n = between(1, 4),
                           .statistics =
                               one_in(2) ? PYCONV_MEASURED : between(0, PYCONV_NO_STATISTICS),
                           .activation = between(PYCONV_IDENTITY, PYCONV_SIGMOID),
                           .negative_slope = 0.25,
                           .eps = 1e-3};
  const int64_t groups = one_in(8) ? between(30, 100) : between(1, 8);
  p.c = groups * PICK(1, 1, 2, 3, 8, 16), p.groups = PICK(0, 0, 1, groups, p.c);
  int64_t room = elements / (p.n * p.c);
  for (int axis = 2; axis >= 0; room /= p.size[axis--])
    p.size[axis] = between(1, clamp64(room, 1, one_in(4) ? room : 12));
  return p;
}

static void draw_array(norm_case *t, pyconv_norm_slot slot, layout usual, bool present) {
  const pyconv_norm_problem *p = &t->p;
  const bool like_x = slot < SLOT(MEAN), by_sample = !like_x && slot < SLOT(SCALE) && p->groups;
  int64_t size[5] = {by_sample ? p->n : p->c, by_sample ? p->groups : 1, 1, 1, 1};
  if (like_x) size[0] = p->n, size[1] = p->c, memcpy(size + 2, p->size, sizeof p->size);
  const bool wide = !like_x || (slot != SLOT(X) && one_in(16));
  array *a = &t->arrays[slot];
  *a = array_of(wide ? sum_type(p->dtype) : p->dtype, size,
                one_in(10) ? between(0, LAYOUT_ANY) : usual, like_x);
  t->exact[slot] = guarded(a->elements * 8, 0), t->bounds[slot] = guarded(a->elements * 8, 0);
  if (!present) a->tensor.data = NULL;
}

static void set(norm_case *t, pyconv_norm_slot slot, int64_t element, double value) {
  const array *a = &t->arrays[slot];
  put(a->tensor.dtype, element_at(a, element), value);
  t->exact[slot][element] = get(a->tensor.dtype, element_at(a, element));
}

static void draw_values(norm_case *t, pyconv_norm_slot slot, double mean, double spread,
                        double if_absent) {
  const array *a = &t->arrays[slot];
  memset(a->memory, NAN_BYTE, (size_t)a->bytes);
  for (int64_t i = 0; i < a->elements; i++) {
    if (!has(t, slot)) t->exact[slot][i] = if_absent;
    else set(t, slot, i, mean + spread * value_at(PYCONV_FLOAT64, a->key + (uint64_t)i));
  }
}

static void draw_case(norm_case *t, int64_t elements) {
  const pyconv_norm_problem *p = &t->p;
  t->p = draw_problem(elements), t->pixels = p->size[0] * p->size[1] * p->size[2];
  const layout usual = one_in(4) ? between(0, LAYOUT_ANY) : between(0, LAYOUT_LAST);
  for (pyconv_norm_slot slot = 0; slot < PYCONV_NORM_SLOTS; slot++) {
    const bool statistic = slot == SLOT(MEAN) || slot == SLOT(VARIANCE);
    const bool needed = slot == SLOT(X) || slot == SLOT(Y) || slot == SLOT(DY);
    draw_array(t, slot, usual,
               statistic ? p->statistics != PYCONV_NO_STATISTICS : needed || !one_in(3));
  }
  const double mean = p->statistics != PYCONV_NO_STATISTICS && one_in(4) ? 100 : 0.5;
  draw_values(t, SLOT(X), mean, 2, 0), draw_values(t, SLOT(DY), 0, 1, 0);
  draw_values(t, SLOT(MEAN), mean, 1, 0), draw_values(t, SLOT(VARIANCE), 1, 0.5, 1 - p->eps);
  draw_values(t, SLOT(SCALE), 0, 3, 1), draw_values(t, SLOT(SHIFT), 0, 1, 0);
  draw_values(t, SLOT(RESIDUAL), 0, 3, 0);
  describe("norm of %s, n %" PRId64 ", c %" PRId64 ", groups %" PRId64 ", %" PRId64
           " pixels, statistics %d, activation %d, layout %d, on %s",
           dtype_name(p->dtype), p->n, p->c, p->groups, t->pixels, p->statistics, p->activation,
           usual, t->isa);
}

/* ---- The definition. Elements are numbered channels last. ---------------- */

#define EACH_ELEMENT(t, i, g)                                                                      \
  for (int64_t i = 0, g; g = group_of(t, i), i < (t)->arrays[0].elements; i++)

static int64_t group_of(const norm_case *t, int64_t element) {
  const int64_t c = t->p.c, groups = t->p.groups;
  return groups ? element / c / t->pixels * groups + element % c / (c / groups) : element % c;
}

static double slope_at(double z, const pyconv_norm_problem *p) {
  const double sigmoid = 1 / (1 + exp(-z)), bell = sigmoid / (1 + exp(z));
  switch (p->activation) {
  case PYCONV_RELU: return z > 0;
  case PYCONV_RELU6: return z > 0 && z < 6;
  case PYCONV_LEAKY_RELU: return z > 0 ? 1 : p->negative_slope;
  case PYCONV_GELU: return erfc(-z / sqrt(2)) / 2 + z * exp(-z * z / 2) / sqrt(2 * M_PI);
  case PYCONV_SILU: return sigmoid + z * bell;
  case PYCONV_HARDSWISH: return z <= -3 ? 0 : z >= 3 ? 1 : z / 3 + 0.5;
  case PYCONV_SIGMOID: return bell;
  default: return 1;
  }
}

static void work_out(norm_case *t) {
  double **v = t->exact, **bounds = t->bounds;
  const int64_t elements = t->arrays[SLOT(X)].elements, groups = t->arrays[SLOT(MEAN)].elements;
  const double count = (double)elements / (double)groups;
  const bool measured = t->p.statistics == PYCONV_MEASURED;
  double *u = guarded(elements * 8, 0), *plain = guarded(groups * 8, 0),
         *weighted = guarded(groups * 8, 0);
  if (measured) {
    double *off = guarded(groups * 8, 0);
    for (int64_t g = 0; g < groups; g++) v[SLOT(VARIANCE)][g] = 0;
    EACH_ELEMENT(t, i, g) off[g] += v[SLOT(X)][i] - v[SLOT(MEAN)][g];
    for (int64_t g = 0; g < groups; g++)
      v[SLOT(MEAN)][g] += off[g] / count, bounds[SLOT(MEAN)][g] = 1;
    EACH_ELEMENT(t, i, g)
    v[SLOT(VARIANCE)][g] += pow(v[SLOT(X)][i] - v[SLOT(MEAN)][g], 2) / count;
  }
  EACH_ELEMENT(t, i, g) {
    const int64_t c = i % t->p.c;
    const double inverse = 1 / sqrt(v[SLOT(VARIANCE)][g] + t->p.eps), scale = v[SLOT(SCALE)][c];
    u[i] = (v[SLOT(X)][i] - v[SLOT(MEAN)][g]) * inverse;
    const double z = u[i] * scale + v[SLOT(SHIFT)][c] + v[SLOT(RESIDUAL)][i];
    v[SLOT(Y)][i] = activated(z, t->p.activation, t->p.negative_slope), bounds[SLOT(Y)][i] = 0.25;
    /* Rounding may put z on either side of a kink. */
    if (fabs(remainder(z, 3)) < 0.05) set(t, SLOT(DY), i, 0);
    const double dy = v[SLOT(DY)][i], dz = v[SLOT(DRESIDUAL)][i] = dy * slope_at(z, &t->p);
    v[SLOT(DSHIFT)][c] += dz, v[SLOT(DSCALE)][c] += dz * u[i],
        v[SLOT(DX)][i] = dz * scale * inverse;
    plain[g] += v[SLOT(DX)][i] / count, weighted[g] += v[SLOT(DX)][i] * u[i] / count;
    bounds[SLOT(DSCALE)][c] = bounds[SLOT(DSHIFT)][c] = hypot(bounds[SLOT(DSHIFT)][c], dy);
    bounds[SLOT(DX)][i] = dy * scale * inverse, bounds[SLOT(DRESIDUAL)][i] = dy;
  }
  EACH_ELEMENT(t, i, g) v[SLOT(DX)][i] -= measured ? plain[g] + u[i] * weighted[g] : 0;
}

/* ---- Running ------------------------------------------------------------ */

static bool is_written(const norm_case *t, pyconv_norm_slot slot, bool backward) {
  if (!has(t, slot)) return false;
  if (backward) return slot == SLOT(DX) || slot == SLOT(DRESIDUAL) || slot >= SLOT(DSCALE);
  const bool statistic = slot == SLOT(MEAN) || slot == SLOT(VARIANCE);
  return slot == SLOT(Y) || (statistic && t->p.statistics == PYCONV_MEASURED);
}

static pyconv_status run_pass(const norm_case *t, bool backward, bool from_y, int threads,
                              const pyconv_runner *runner) {
  pyconv_tensor tensors[PYCONV_NORM_SLOTS];
  for (pyconv_norm_slot slot = 0; slot < PYCONV_NORM_SLOTS; slot++) {
    tensors[slot] = t->arrays[slot].tensor;
    if (is_written(t, slot, backward)) array_blank(&t->arrays[slot]);
  }
  if (backward) tensors[from_y ? SLOT(RESIDUAL) : SLOT(Y)].data = NULL;
  const pyconv_options options = {.threads = threads, .isa = t->isa};
  return (backward ? pyconv_norm_backward : pyconv_norm)(&t->p, &options, tensors, runner);
}

static void check_values(const norm_case *t, pyconv_norm_slot slot) {
  static const double tolerances[] = {2e-5, 1e-12, 8e-3, 1e-3};
  const array *a = &t->arrays[slot];
  double errors = 0, sizes = 0;
  for (int64_t i = 0; i < a->elements; i++) {
    errors += pow(get(a->tensor.dtype, element_at(a, i)) - t->exact[slot][i], 2);
    sizes += pow(fmax(fabs(t->exact[slot][i]), fabs(t->bounds[slot][i])), 2);
  }
  CHECK(sqrt(errors) <= tolerances[a->tensor.dtype] * sqrt(sizes), "%s is off by %g",
        pyconv_norm_slot_name(slot), sqrt(errors / sizes));
}

static void last_to_first(void *context, int count, pyconv_body *body, void *work) {
  (void)context;
  while (count--) body(work, count);
}

static int stop_at_once(void *context) { return !context; }

static void check_pass(const norm_case *t, bool backward) {
  const bool from_y = t->p.activation <= PYCONV_LEAKY_RELU && one_in(2);
  const int threads = (int)between(2, 5);
  pyconv_runner runner = {.should_stop = stop_at_once};
  CHECK(run_pass(t, backward, from_y, threads, &runner) == PYCONV_CANCELLED, "it did not stop");
  if (!SUCCEEDS(run_pass(t, backward, from_y, 1, NULL))) return;
  char *first[PYCONV_NORM_SLOTS] = {0};
  for (pyconv_norm_slot slot = 0; slot < PYCONV_NORM_SLOTS; slot++) {
    const array *a = &t->arrays[slot];
    if (!is_written(t, slot, backward)) continue;
    check_values(t, slot);
    first[slot] = memcpy(guarded(a->bytes, NO_FILL), a->memory, (size_t)a->bytes);
    array_inspect(a);
  }
  runner = (pyconv_runner){.parallel_for = one_in(2) ? last_to_first : NULL};
  if (one_in(8)) {
    SUCCEEDS(pyconv_norm_scratch_size(&t->p, &(pyconv_options){.threads = threads},
                                      &runner.scratch_bytes));
    runner.scratch = guarded((int64_t)runner.scratch_bytes, NAN_BYTE);
  }
  SUCCEEDS(run_pass(t, backward, from_y, threads, &runner));
  for (pyconv_norm_slot slot = 0; slot < PYCONV_NORM_SLOTS; slot++) {
    CHECK(!first[slot] ||
              !memcmp(first[slot], t->arrays[slot].memory, (size_t)t->arrays[slot].bytes),
          "%s has other bits on %d threads", pyconv_norm_slot_name(slot), threads);
  }
}

static void check_in_place(const norm_case *t) {
  const array *dx = &t->arrays[SLOT(DX)], *dy = &t->arrays[SLOT(DY)];
  if (!has(t, SLOT(DX)) || dx->tensor.dtype != dy->tensor.dtype) return;
  pyconv_tensor tensors[PYCONV_NORM_SLOTS];
  for (int slot = 0; slot < PYCONV_NORM_SLOTS; slot++) tensors[slot] = t->arrays[slot].tensor;
  tensors[SLOT(DY)] = dx->tensor, tensors[SLOT(Y)].data = NULL;
  for (int64_t i = 0; i < dx->elements; i++)
    memcpy(element_at(dx, i), element_at(dy, i), (size_t)size_of(dx->tensor.dtype));
  if (!SUCCEEDS(pyconv_norm_backward(&t->p, &(pyconv_options){.isa = t->isa}, tensors, NULL)))
    return;
  for (pyconv_norm_slot slot = 0; slot < PYCONV_NORM_SLOTS; slot++) {
    if (is_written(t, slot, true)) check_values(t, slot);
  }
}

void test_norms(const isa *isa, const settings *s) {
  for (int64_t i = 0; i < ceil_div(s->count, 4); i++) {
    begin_case(s->seed + (uint64_t)i);
    norm_case t = {.isa = isa->name};
    draw_case(&t, one_in(8) ? s->size / 2 : s->size / 100);
    work_out(&t);
    check_pass(&t, false), check_pass(&t, true), check_in_place(&t);
  }
}

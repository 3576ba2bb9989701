#include "problem.h"

#include <math.h>

#include "platform/status.h"

pyconv_status check_dtype(pyconv_dtype type) {
  if ((unsigned)type <= PYCONV_FLOAT16) return PYCONV_OK;
  return fail(PYCONV_INVALID_TYPE, "dtype %d is no pyconv_dtype", (int)type);
}

const char *dtype_name(pyconv_dtype type) {
  static const char *const names[] = {"float32", "float64", "bfloat16", "float16"};
  return (unsigned)type < COUNT_OF(names) ? names[type] : "an unknown type";
}

pyconv_status check_range(const char *name, int64_t value, int64_t low, int64_t high) {
  if (value < low)
    return INVALID("%s must be at least %" PRId64 ", got %" PRId64, name, low, value);
  if (value > high)
    return INVALID("%s must be at most %" PRId64 ", got %" PRId64, name, high, value);
  return PYCONV_OK;
}

pyconv_status check_activation(pyconv_activation activation, double negative_slope) {
  TRY(check_range("activation", activation, PYCONV_IDENTITY, PYCONV_SIGMOID));
  if (isfinite(negative_slope)) return PYCONV_OK;
  return INVALID("negative_slope must be finite, got %g", negative_slope);
}

static pyconv_status check_channels(const pyconv_problem *p) {
  TRY(check_range("the batch size", p->n, 0, MAX_ELEMENTS));
  TRY(check_range("groups", p->groups, 1, MAX_PARAMETER));
  TRY(check_range("the number of input channels", p->c, 1, MAX_PARAMETER));
  TRY(check_range("the number of output channels", p->k, 1, MAX_PARAMETER));
  TRY(check_range("the number of matrix columns", p->matrix_columns, 0, MAX_PARAMETER));
  if (p->c % p->groups || p->k % p->groups) {
    return INVALID("groups=%" PRId64 " must divide both the %" PRId64
                   " input channels and the %" PRId64 " output channels",
                   p->groups, p->c, p->k);
  }
  if (p->transposed && p->matrix_columns)
    return INVALID("a transposed convolution takes no matrix");
  return PYCONV_OK;
}

static pyconv_status output_length(const pyconv_problem *p, int axis, int64_t *length) {
  const int64_t input = p->input[axis], stride = p->stride[axis], extra = p->output_padding[axis];
  TRY(check_range("the input's spatial size", input, p->transposed != 0, MAX_ELEMENTS));
  TRY(check_range("the weight's kernel size", p->kernel[axis], 1, MAX_PARAMETER));
  TRY(check_range("stride", stride, 1, MAX_PARAMETER));
  TRY(check_range("dilation", p->dilation[axis], 1, MAX_PARAMETER));
  TRY(check_range("padding", p->pad_before[axis], 0, MAX_PARAMETER));
  TRY(check_range("padding", p->pad_after[axis], 0, MAX_PARAMETER));
  TRY(check_range("output_padding", extra, 0, p->transposed ? MAX_PARAMETER : 0));
  const int64_t reach = (p->kernel[axis] - 1) * p->dilation[axis] + 1;
  const int64_t padding = p->pad_before[axis] + p->pad_after[axis];
  if (!p->transposed) {
    if (input + padding < reach) {
      return INVALID("on spatial axis %d the input has length %" PRId64 ", or %" PRId64
                     " with padding, but the weight's kernel spans %" PRId64 " with dilation",
                     axis, input, input + padding, reach);
    }
    *length = (input + padding - reach) / stride + 1;
    return PYCONV_OK;
  }
  if (input > MAX_ELEMENTS / stride)
    return INVALID("stride %" PRId64 " makes the output too large", stride);
  *length = (input - 1) * stride + reach - padding + extra;
  if (*length < 1) {
    return INVALID("on spatial axis %d, padding of %" PRId64
                   " in all leaves an output of length %" PRId64 "; it must be at least 1",
                   axis, padding, *length);
  }
  return PYCONV_OK;
}

void slot_sizes(const geometry *g, pyconv_slot slot, int64_t size[5]) {
  static const int64_t no_axes[3] = {1, 1, 1};
  const pyconv_problem *p = &g->p;
  const int64_t *spatial = no_axes;
  switch (role_of(slot)) {
  case ROLE_X: size[0] = p->n, size[1] = p->c, spatial = p->input; break;
  case ROLE_W:
    size[0] = p->transposed ? p->c : p->k;
    size[1] = (p->transposed ? p->k : p->c) / p->groups;
    spatial = p->kernel;
    break;
  case ROLE_BIAS: size[0] = p->k, size[1] = 1; break;
  case ROLE_MATRIX: size[0] = p->k, size[1] = p->matrix_columns; break;
  default:
    size[0] = p->n, spatial = g->output;
    size[1] = slot == PYCONV_OUTPUT && p->matrix_columns ? p->matrix_columns : p->k;
  }
  memcpy(size + 2, spatial, sizeof no_axes);
}

pyconv_status check_elements(const char *name, const int64_t size[5]) {
  double elements = 1;
  for (int i = 0; i < 5; i++) elements *= (double)max64(size[i], 1);
  if (elements <= (double)MAX_ELEMENTS) return PYCONV_OK;
  return INVALID("the %s is too large: %.3g elements, and at most 2^48 are possible", name,
                 elements);
}

static pyconv_status check_sizes(const geometry *g) {
  for (pyconv_slot slot = 0; slot < PYCONV_SLOTS; slot++) {
    int64_t size[5];
    slot_sizes(g, slot, size);
    TRY(check_elements(pyconv_slot_name(slot), size));
  }
  return PYCONV_OK;
}

pyconv_status geometry_of(const pyconv_problem *problem, geometry *g) {
  REQUIRE_POINTER(problem);
  TRY(check_reserved("the problem", problem->reserved, COUNT_OF(problem->reserved)));
  TRY(check_dtype(problem->dtype));
  TRY(check_range("rank", problem->rank, 1, 3));
  TRY(check_activation(problem->activation, problem->negative_slope));
  TRY(check_channels(problem));
  g->p = *problem;
  for (int to = 0, from = problem->rank - 3; to < 3; to++, from++) {
    const bool given = from >= 0;
    g->output[to] = 1;
    if (given) TRY(output_length(problem, from, &g->output[to]));
    g->p.input[to] = given ? problem->input[from] : 1;
    g->p.kernel[to] = given ? problem->kernel[from] : 1;
    g->p.stride[to] = given ? problem->stride[from] : 1;
    g->p.dilation[to] = g->p.kernel[to] > 1 ? problem->dilation[from] : 1;
    g->p.pad_before[to] = given ? problem->pad_before[from] : 0;
    g->p.pad_after[to] = given ? problem->pad_after[from] : 0;
    g->p.output_padding[to] = given ? problem->output_padding[from] : 0;
  }
  return check_sizes(g);
}

pyconv_status pyconv_output_size(const pyconv_problem *problem, int64_t *size) {
  REQUIRE_POINTER(size);
  geometry g;
  TRY(geometry_of(problem, &g));
  memcpy(size, g.output + 3 - problem->rank, (size_t)problem->rank * sizeof *size);
  return PYCONV_OK;
}

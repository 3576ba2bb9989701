#include "reference.h"

#include <math.h>

double activated(double x, pyconv_activation activation, double negative_slope) {
  switch (activation) {
  case PYCONV_RELU: return x < 0 ? 0 : x;
  case PYCONV_RELU6: return x < 0 ? 0 : x > 6 ? 6 : x;
  case PYCONV_LEAKY_RELU: return x < 0 ? x * negative_slope : x;
  case PYCONV_GELU: return x * (1 + erf(x / sqrt(2))) / 2;
  case PYCONV_SILU: return x / (1 + exp(-x));
  case PYCONV_HARDSWISH: return x * (x < -3 ? 0 : x > 3 ? 1 : (x + 3) / 6);
  case PYCONV_SIGMOID: return 1 / (1 + exp(-x));
  default: return x;
  }
}

double rounding_of(pyconv_dtype type, double value) {
  const double underflow = type == PYCONV_FLOAT16 ? 0x1p-25 : 0;
  return fabs(value) / (double)((int64_t)1 << precision_of(type)) + underflow;
}

/* A convolution joins three arrays, and each pass finds one from the other two:
 *
 *   narrow[n, k, o] ~ wide[n, c, o * stride + t * dilation - pad] ~ filter[k, c, t]
 *
 * x is the wide one, unless the convolution is transposed. */
typedef enum role { WIDE, NARROW, FILTER, ROLES } role;

typedef struct summation {
  const pyconv_problem *p;
  const array *arrays[ROLES];
  role unknown;
  int64_t index[ROLES][5];
  exact sum;
} summation;

/* The innermost sum: over the batch, or over the channels of one group. */
static void sum_channels(summation *s) {
  const role first = s->unknown == WIDE ? NARROW : WIDE, second = ROLES - first - s->unknown;
  const array *a = s->arrays[first], *b = s->arrays[second];
  int64_t i = element_of(a, s->index[first]), j = element_of(b, s->index[second]);
  const int64_t count = s->unknown == FILTER ? s->p->n
                        : s->unknown == WIDE ? b->size[0] / s->p->groups
                                             : b->size[1];
  const int64_t a_step = s->unknown == FILTER ? a->elements / max64(count, 1) : 1;
  const int64_t b_step = s->unknown == NARROW ? 1 : b->elements / max64(b->size[0], 1);
  exact sum = s->sum;
  for (int64_t turn = 0; turn < count; turn++, i += a_step, j += b_step) {
    const double term = array_value(a, i) * array_value(b, j);
    sum.value += term, sum.magnitude += fabs(term);
  }
  s->sum = sum;
}

static void sum_positions(summation *s, int axis) {
  const int64_t stride = s->p->stride[axis - 2], dilation = s->p->dilation[axis - 2];
  const int64_t pad = s->p->pad_before[axis - 2];
  int64_t *i = &s->index[WIDE][axis], *o = &s->index[NARROW][axis], *t = &s->index[FILTER][axis];
  const role free = s->unknown == FILTER ? NARROW : FILTER;
  for (int64_t turn = 0; turn < s->arrays[free]->size[axis]; turn++) {
    s->index[free][axis] = turn;
    if (s->unknown == WIDE) *o = (*i + pad - *t * dilation) / stride;
    else *i = *o * stride + *t * dilation - pad;
    if (*i != *o * stride + *t * dilation - pad || *i < 0 || *o < 0 ||
        *i >= s->arrays[WIDE]->size[axis] || *o >= s->arrays[NARROW]->size[axis])
      continue;
    if (axis < 4) sum_positions(s, axis + 1);
    else sum_channels(s);
  }
}

/* `x` and `y` name the tensors or their gradients. */
static exact convolved(const operation *op, pyconv_slot x, pyconv_slot y, pyconv_slot w,
                       role unknown, const int64_t index[5]) {
  const pyconv_problem *p = &op->problem;
  summation s = {.p = p, .unknown = unknown};
  s.arrays[WIDE] = &op->arrays[p->transposed ? y : x], s.arrays[FILTER] = &op->arrays[w];
  s.arrays[NARROW] = &op->arrays[p->transposed ? x : y];
  const int64_t ks = s.arrays[FILTER]->size[0] / p->groups, cs = s.arrays[FILTER]->size[1];
  const int64_t n = unknown == FILTER ? 0 : index[0];
  const int64_t k = unknown == WIDE ? index[1] / cs * ks : index[unknown == NARROW];
  const int64_t c = unknown == NARROW ? 0 : index[1] % cs;
  memcpy(s.index[unknown], index, sizeof s.index[unknown]);
  s.index[WIDE][0] = s.index[NARROW][0] = n, s.index[WIDE][1] = k / ks * cs + c;
  s.index[NARROW][1] = s.index[FILTER][0] = k, s.index[FILTER][1] = c;
  sum_positions(&s, 2);
  return s.sum;
}

static void add(exact *sum, double term) { sum->value += term, sum->magnitude += fabs(term); }

static exact forward(const operation *op, const int64_t index[5]) {
  const array *bias = &op->arrays[PYCONV_BIAS], *residual = &op->arrays[PYCONV_RESIDUAL];
  exact y = convolved(op, PYCONV_INPUT, PYCONV_OUTPUT, PYCONV_WEIGHT,
                      op->problem.transposed ? WIDE : NARROW, index);
  if (bias->tensor.data) add(&y, array_value(bias, index[1]));
  if (residual->tensor.data) add(&y, array_value(residual, element_of(residual, index)));
  y.value = activated(y.value, op->problem.activation, op->problem.negative_slope);
  return y;
}

static exact times_matrix(const operation *op, int64_t index[5]) {
  const int64_t column = index[1];
  exact z = {0, 0};
  for (index[1] = 0; index[1] < op->problem.k; index[1]++) {
    const exact y = forward(op, index);
    const double factor =
        array_value(&op->arrays[PYCONV_MATRIX], index[1] * op->problem.matrix_columns + column);
    z.value += y.value * factor, z.magnitude += y.magnitude * fabs(factor);
  }
  return z;
}

static exact bias_gradient(const array *dy, int64_t k) {
  exact db = {0, 0};
  for (int64_t element = k; element < dy->elements; element += dy->size[1])
    add(&db, array_value(dy, element));
  return db;
}

exact reference(const operation *op, pyconv_slot result, int64_t element) {
  int64_t index[5];
  array_index(&op->arrays[result], element, index);
  exact sum;
  if (result == PYCONV_OUTPUT) {
    sum = op->problem.matrix_columns ? times_matrix(op, index) : forward(op, index);
  } else if (result == PYCONV_GRAD_INPUT) {
    sum = convolved(op, result, PYCONV_GRAD_OUTPUT, PYCONV_WEIGHT,
                    op->problem.transposed ? NARROW : WIDE, index);
  } else if (result == PYCONV_GRAD_WEIGHT) {
    sum = convolved(op, PYCONV_INPUT, PYCONV_GRAD_OUTPUT, result, FILTER, index);
  } else {
    sum = bias_gradient(&op->arrays[PYCONV_GRAD_OUTPUT], element);
  }
  if (op->accumulate) add(&sum, array_value(&op->arrays[result], element));
  return sum;
}

/* Winograd's transforms, against matrices made from the interpolation points in exact fractions. */
#include <math.h>

#include "reference.h"
#include "suites.h"

/* ---- Fractions, in lowest terms ----------------------------------------- */

typedef struct fraction {
  int64_t over, under;
} fraction;

static const fraction zero = {0, 1}, one = {1, 1};

static fraction reduced(int64_t over, int64_t under) {
  const int64_t common = gcd64(abs64(over), abs64(under)) * (under < 0 ? -1 : 1);
  return (fraction){over / common, under / common};
}

static fraction times(fraction a, fraction b) {
  return reduced(a.over * b.over, a.under * b.under);
}

static fraction plus(fraction a, fraction b) {
  return reduced(a.over * b.under + b.over * a.under, a.under * b.under);
}

static fraction negated(fraction a) { return (fraction){-a.over, a.under}; }

/* ---- The matrices: a row for each point, the last at infinity ----------- */

static const fraction finite_points[MAX_POINTS - 1] = {{0, 1}, {3, 4}, {-3, 4}, {3, 2}, {-3, 2}};

typedef struct matrix {
  int rows, cols;
  fraction at[MAX_POINTS][MAX_POINTS];
} matrix;

/* B^T: row p holds the product of (t - q) over the finite points q other than p. */
static matrix data_matrix(int points) {
  matrix m = {.rows = points, .cols = points};
  for (int p = 0; p < points; p++) {
    fraction *row = m.at[p];
    for (int j = 0; j < points; j++) row[j] = j ? zero : one;
    for (int q = 0; q < points - 1; q++) {
      for (int j = points - 1; j >= 0 && q != p; j--)
        row[j] = plus(j ? row[j - 1] : zero, times(row[j], negated(finite_points[q])));
    }
  }
  return m;
}

/* A: evaluates a polynomial of `terms` coefficients. */
static matrix gradient_matrix(int points, int terms) {
  matrix m = {.rows = points, .cols = terms};
  for (int j = 0; j < terms; j++) {
    for (int p = 0; p < points - 1; p++)
      m.at[p][j] = j ? times(m.at[p][j - 1], finite_points[p]) : one;
    m.at[points - 1][j] = j == terms - 1 ? one : zero;
  }
  return m;
}

/* G: A, with row p divided by the product of (p - q). */
static matrix filter_matrix(int points, int terms) {
  matrix m = gradient_matrix(points, terms);
  for (int p = 0; p < points - 1; p++) {
    for (int q = 0; q < points - 1; q++) {
      const fraction gap = plus(finite_points[p], negated(finite_points[q]));
      for (int j = 0; j < terms && q != p; j++)
        m.at[p][j] = times(m.at[p][j], reduced(gap.under, gap.over));
    }
  }
  return m;
}

static matrix transposed(matrix m) {
  matrix t = {.rows = m.cols, .cols = m.rows};
  for (int i = 0; i < m.rows; i++) {
    for (int j = 0; j < m.cols; j++) t.at[j][i] = m.at[i][j];
  }
  return t;
}

/* F(outputs, taps) */
typedef struct tiling {
  int outputs, taps;
} tiling;

static const tiling tilings[] = {{1, 1}, {2, 3}, {3, 2}, {4, 3}, {5, 2}};

static int points_of(tiling f) { return f.outputs + f.taps - 1; }

static matrix matrix_for(transform_kind kind, tiling f) {
  switch (kind) {
  case TRANSFORM_DATA: return data_matrix(points_of(f));
  case TRANSFORM_FILTER: return filter_matrix(points_of(f), f.taps);
  case TRANSFORM_GRADIENT: return gradient_matrix(points_of(f), f.outputs);
  case TRANSFORM_OUTPUT: return transposed(gradient_matrix(points_of(f), f.outputs));
  default: return transposed(filter_matrix(points_of(f), f.taps));
  }
}

/* A^T [(G w) . (B^T x)] is linear in w and in x, so it is the correlation for all of them if the
 * factor of w[u] x[i] in output o is 1 where i = o + u, and 0 elsewhere. The weight gradient reads
 * the same factors along another axis. */
void test_winograd_identity(void) {
  for (const tiling *f = tilings; f < tilings + COUNT_OF(tilings); f++) {
    begin_case(0);
    describe("F(%d, %d) is a correlation", f->outputs, f->taps);
    const matrix at = matrix_for(TRANSFORM_OUTPUT, *f), g = matrix_for(TRANSFORM_FILTER, *f),
                 bt = matrix_for(TRANSFORM_DATA, *f);
    for (int o = 0; o < f->outputs; o++) {
      for (int u = 0; u < f->taps; u++) {
        for (int i = 0; i < bt.cols; i++) {
          fraction sum = zero;
          for (int p = 0; p < bt.rows; p++)
            sum = plus(sum, times(at.at[o][p], times(g.at[p][u], bt.at[p][i])));
          CHECK(sum.over == (i == o + u) && sum.under == 1, "w[%d] x[%d] in y[%d]", u, i, o);
        }
      }
    }
  }
}

/* ---- The kernels -------------------------------------------------------- */

/* A tile of lines of channels. */
static char *tile_of(pyconv_dtype real, int rows, int cols, int64_t channels, int64_t stride[2],
                     int64_t *bytes) {
  const int64_t size = size_of(real);
  stride[1] = (channels + between(0, 1)) * size, stride[0] = cols * stride[1];
  *bytes = rows * stride[0] - stride[1] + channels * size;
  char *tile = guarded(*bytes, NO_FILL);
  for (int64_t i = 0; i < *bytes; i += size) put(real, tile + i, value_at(real, random_bits()));
  return tile;
}

static double quotient(fraction f) { return (double)f.over / (double)f.under; }

/* Checks the line of channels at [i][j] of the result, and then restores it to `before`. */
static void check_line(const transform *t, pyconv_dtype real, const matrix m[2], int i, int j,
                       const char *before, int64_t written) {
  const int64_t size = size_of(real), line = i * t->to_stride[0] + j * t->to_stride[1];
  double exact[64], factors = 1;
  for (int64_t c = 0; c < t->channels; c++)
    exact[c] = t->add ? get(real, before + line + c * size) : 0;
  for (int a = t->skip[0][0]; a < m[0].cols - t->skip[0][1]; a++) {
    for (int b = t->skip[1][0]; b < m[1].cols - t->skip[1][1]; b++) {
      const double factor = quotient(m[0].at[i][a]) * quotient(m[1].at[j][b]);
      const char *from = t->from + a * t->from_stride[0] + b * t->from_stride[1];
      for (int64_t c = 0; c < t->channels && factor; c++)
        exact[c] += factor * get(real, from + c * size);
      factors += fabs(factor);
    }
  }
  const double allowed = 8 * rounding_of(real, factors);
  const register_epilogue *f = t->epilogue;
  for (int64_t c = 0; c < t->channels; c++) {
    if (f && f->bias) exact[c] += get(real, f->bias + c * size);
    if (f && f->addend) exact[c] += get(real, before + line + c * size);
    if (f && f->activation) exact[c] = fmax(exact[c], 0);
    if (f && f->activation == PYCONV_RELU6) exact[c] = fmin(exact[c], 6);
    const double got = get(real, t->to + line + c * size);
    CHECK(fabs(got - exact[c]) <= allowed, "[%d][%d] is %.17g and not %.17g", i, j, got, exact[c]);
  }
  memcpy(t->to + line, before + line, (size_t)(written * size));
}

static void transform_case(const vector_kernels *vectors, transform_kind kind, const tiling f[2],
                           int64_t channels) {
  const pyconv_dtype real = vectors->gemm->type;
  const matrix m[2] = {matrix_for(kind, f[0]), matrix_for(kind, f[1])};
  const bool from_points = kind >= TRANSFORM_OUTPUT, cropped = from_points && one_in(3);
  transform t = {.kind = kind, .channels = channels, .add = kind == TRANSFORM_TAPS && one_in(2)};
  for (int axis = 0; axis < 2; axis++) {
    t.points[axis] = points_of(f[axis]);
    t.terms[axis] = from_points ? m[axis].rows : m[axis].cols;
    t.keep[axis] = cropped ? (int)between(1, m[axis].rows) : m[axis].rows;
    if ((kind != TRANSFORM_DATA && kind != TRANSFORM_GRADIENT) || !one_in(3)) continue;
    t.skip[axis][0] = (int)between(0, m[axis].cols - 1);
    t.skip[axis][1] = (int)between(0, m[axis].cols - 1 - t.skip[axis][0]);
  }
  const int64_t whole = round_up(channels, vectors->lanes),
                written = from_points ? channels : whole;
  int64_t bytes;
  char *from = tile_of(real, m[0].cols, m[1].cols, whole, t.from_stride, &bytes);
  /* Whatever the lanes past the last channel hold must not matter. */
  memset(from + channels * size_of(real), NAN_BYTE, (size_t)((whole - channels) * size_of(real)));
  t.from = from, t.to = tile_of(real, t.keep[0], t.keep[1], written, t.to_stride, &bytes);
  const char *before = memcpy(guarded(bytes, NO_FILL), t.to, (size_t)bytes);
  register_epilogue fused = {.addend =
                                 one_in(2) ? (int64_t)((uintptr_t)before - (uintptr_t)t.to) : 0,
                             .activation = PICK(PYCONV_IDENTITY, PYCONV_RELU, PYCONV_RELU6)};
  if (one_in(2)) fused.bias = tile_of(real, 1, 1, channels, (int64_t[2]){0}, &(int64_t){0});
  if (kind == TRANSFORM_OUTPUT && one_in(2)) t.epilogue = &fused;
  vectors->transform(&t);
  for (int i = 0; i < t.keep[0]; i++) {
    for (int j = 0; j < t.keep[1]; j++) check_line(&t, real, m, i, j, before, written);
  }
  CHECK(!memcmp(t.to, before, (size_t)bytes), "it wrote between the lines");
}

void test_transforms(const char *name, const vector_kernels *vectors) {
  enum { TILINGS = COUNT_OF(tilings) };
  uint64_t seed = 0;
  for (transform_kind kind = TRANSFORM_DATA; kind <= TRANSFORM_TAPS; kind++) {
    for (int pair = 0; pair < TILINGS * TILINGS; pair++) {
      const tiling f[2] = {tilings[pair / TILINGS], tilings[pair % TILINGS]};
      /* F(4x4, 3x3) has code of its own for whole vectors, and gets every remainder. */
      const bool own_code = f[0].outputs == 4 && f[1].outputs == 4;
      for (int turn = 1; turn <= (own_code ? 2 * vectors->lanes + 1 : 2); turn++) {
        begin_case(seed++);
        const int64_t channels = own_code ? turn : between(1, turn * vectors->lanes);
        describe("%s transform %d of F(%dx%d, %dx%d) on %" PRId64 " channels", name, kind,
                 f[0].outputs, f[1].outputs, f[0].taps, f[1].taps, channels);
        transform_case(vectors, kind, f, channels);
      }
    }
  }
}

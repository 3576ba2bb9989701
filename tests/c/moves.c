/* The kernels that take a `move` or a `finish`, at every remainder. */
#include <math.h>

#include "reference.h"
#include "suites.h"

/* Two vectors of the widest ISA, and one element more. */
enum { LONGEST = 33 };

static const pyconv_dtype halves[] = {PYCONV_BFLOAT16, PYCONV_FLOAT16};

/* ---- Planes ------------------------------------------------------------- */

typedef enum adjacency { COLUMNS, ROWS, EVERY_OTHER, NEITHER } adjacency;

typedef struct plane {
  char *data;
  int64_t row, col, bytes;
} plane;

static plane plane_of(int64_t size, int64_t rows, int64_t cols, adjacency adjacent, int fill) {
  const int64_t step = (adjacent == NEITHER       ? between(2, 3)
                        : adjacent == EVERY_OTHER ? 2
                                                  : 1) *
                       size;
  const int64_t gap = between(0, 2) * size;
  plane p = {.row = cols * step + gap, .col = step};
  if (adjacent == ROWS || (adjacent == NEITHER && one_in(2)))
    p.row = step, p.col = rows * step + gap;
  p.bytes = (rows - 1) * p.row + (cols - 1) * p.col + size;
  p.data = guarded(p.bytes, fill);
  return p;
}

static char *at(plane p, int64_t r, int64_t c) { return p.data + r * p.row + c * p.col; }

static plane copy_of(plane p) {
  p.data = memcpy(guarded(p.bytes, NO_FILL), p.data, (size_t)p.bytes);
  return p;
}

/* Numbers in [-8, 8], with NaN between them. */
static plane numbers(pyconv_dtype type, int64_t rows, int64_t cols, adjacency adjacent) {
  const plane p = plane_of(size_of(type), rows, cols, adjacent, NAN_BYTE);
  for (int64_t r = 0; r < rows; r++) {
    for (int64_t c = 0; c < cols; c++) put(type, at(p, r, c), 8 * value_at(type, random_bits()));
  }
  return p;
}

static plane noise(int64_t size, int64_t rows, int64_t cols, adjacency adjacent) {
  const plane p = plane_of(size, rows, cols, adjacent, NO_FILL);
  for (int64_t i = 0; i < p.bytes; i += 2) *(uint16_t *)(p.data + i) = (uint16_t)random_bits();
  return p;
}

static move move_between(plane to, plane from, int64_t rows, int64_t cols) {
  return (move){.to = to.data,
                .from = from.data,
                .rows = rows,
                .cols = cols,
                .to_row = to.row,
                .to_col = to.col,
                .from_row = from.row,
                .from_col = from.col};
}

static void compare(plane got, plane expected) {
  CHECK(!memcmp(got.data, expected.data, (size_t)got.bytes),
        "the bytes differ from a scalar loop's");
}

/* ---- Copies ------------------------------------------------------------- */

typedef struct mover {
  const char *table, *name;
  void (*kernel)(const move *);
  adjacency to, from;
} mover;

static void begin_move(const mover *k, int64_t rows, int64_t cols, pyconv_dtype to_type,
                       pyconv_dtype from_type) {
  begin_case((uint64_t)(rows << 16 | cols << 8 | to_type << 2 | from_type));
  describe("%s %s of %" PRId64 " x %" PRId64 " from type %d to %d", k->table, k->name, rows, cols,
           from_type, to_type);
}

static void copy_case(const mover *k, int64_t rows, int64_t cols, pyconv_dtype to_type,
                      pyconv_dtype from_type) {
  begin_move(k, rows, cols, to_type, from_type);
  const int64_t size = size_of(to_type);
  const plane from = to_type == from_type ? noise(size, rows, cols, k->from)
                                          : numbers(from_type, rows, cols, k->from);
  const plane to = plane_of(size, rows, cols, k->to, UNTOUCHED), expected = copy_of(to);
  for (int64_t r = 0; r < rows; r++) {
    for (int64_t c = 0; c < cols; c++) {
      if (to_type == from_type) memcpy(at(expected, r, c), at(from, r, c), (size_t)size);
      else put(to_type, at(expected, r, c), get(from_type, at(from, r, c)));
    }
  }
  move m = move_between(to, from, rows, cols);
  m.to_type = to_type, m.from_type = from_type;
  k->kernel(&m);
  compare(to, expected);
}

/* Every number of rows and of columns up to LONGEST, each beside a few of the other. */
typedef void move_case(const mover *, int64_t rows, int64_t cols, pyconv_dtype, pyconv_dtype);

static void sweep(move_case *test, const mover *k, pyconv_dtype to_type, pyconv_dtype from_type) {
  for (int64_t extent = 1; extent <= LONGEST; extent++) {
    test(k, extent, 16, to_type, from_type);
    test(k, 16, extent, to_type, from_type);
    test(k, extent, extent * 7 % LONGEST + 1, to_type, from_type);
  }
  test(k, 3, 150, to_type, from_type);
  test(k, 150, 3, to_type, from_type);
  /* Two to four planes have a network of their own, where a case happens to leave no gaps. */
  for (int64_t pixels = 32; pixels < 56; pixels++) {
    test(k, 2 + pixels % 3, pixels, to_type, from_type);
    test(k, pixels, 2 + pixels % 3, to_type, from_type);
  }
}

static void pair_case(const mover *k, int64_t rows, int64_t cols, pyconv_dtype to_type,
                      pyconv_dtype from_type) {
  begin_move(k, rows, cols, to_type, from_type);
  /* The second elements of the pairs are the lower or the right half of one plane. */
  const bool lines = k->from == COLUMNS;
  const plane from = noise(2, lines ? 2 * rows : rows, lines ? cols : 2 * cols, k->from);
  const plane to = plane_of(4, rows, cols, COLUMNS, UNTOUCHED), expected = copy_of(to);
  move m = move_between(to, from, rows, cols);
  m.to_type = to_type, m.from_type = from_type;
  m.from_pair = lines ? rows * from.row : cols * from.col, m.lone = one_in(4);
  for (int64_t r = 0; r < rows; r++) {
    for (int64_t c = 0; c < cols; c++) {
      memcpy(at(expected, r, c), at(from, r, c), 2);
      if (m.lone) memset(at(expected, r, c) + 2, 0, 2);
      else memcpy(at(expected, r, c) + 2, at(from, r, c) + m.from_pair, 2);
    }
  }
  k->kernel(&m);
  compare(to, expected);
}

void test_moves(const char *name, const move_kernels *moves, pyconv_dtype real) {
  const mover copiers[] = {{name, "lines", moves->lines, COLUMNS, COLUMNS},
                           {name, "transpose", moves->transpose, COLUMNS, ROWS},
                           {name, "strided", moves->strided, NEITHER, NEITHER}};
  for (const mover *k = copiers; k < copiers + COUNT_OF(copiers); k++) {
    sweep(copy_case, k, real, real);
    for (int i = 0; i < COUNT_OF(halves) && real == PYCONV_FLOAT32; i++) {
      sweep(copy_case, k, halves[i], real);
      sweep(copy_case, k, real, halves[i]);
    }
    /* Halves are transposed in pairs. */
    if (real == PYCONV_FLOAT32 && k->from != ROWS) sweep(copy_case, k, halves[0], halves[0]);
  }
  const mover evens = {name, "evens", moves->evens, COLUMNS, EVERY_OTHER};
  sweep(copy_case, &evens, real, real);
  if (real == PYCONV_FLOAT32) sweep(copy_case, &evens, halves[0], halves[0]);
  const mover pairers[] = {{name, "pair_lines", moves->pair_lines, COLUMNS, COLUMNS},
                           {name, "pair_transpose", moves->pair_transpose, COLUMNS, ROWS}};
  for (int i = 0; i < COUNT_OF(pairers) && real == PYCONV_FLOAT32; i++)
    sweep(pair_case, &pairers[i], halves[i], halves[i]);
}

static void vnni_case(const mover *k, int64_t rows, int64_t cols, pyconv_dtype to_type,
                      pyconv_dtype from_type) {
  begin_move(k, rows, cols, to_type, from_type);
  const plane from = noise(8, rows, cols, ROWS);
  const plane to = plane_of(8, rows, cols, COLUMNS, UNTOUCHED), expected = copy_of(to);
  for (int64_t r = 0; r < rows; r++) {
    for (int64_t c = 0; c < cols; c++) {
      for (int i = 0; i < 4; i++)
        memcpy(at(expected, r, c) + 2 * i, at(from, r, c) + 2 * (i % 2 * 2 + i / 2), 2);
    }
  }
  move m = move_between(to, from, rows, cols);
  m.to_type = to_type, m.from_type = from_type;
  k->kernel(&m);
  compare(to, expected);
}

void test_vnni_transpose(const char *name, const vector_kernels *vectors) {
  const mover k = {name, "vnni_transpose", vectors->vnni_transpose, COLUMNS, ROWS};
  sweep(vnni_case, &k, PYCONV_BFLOAT16, PYCONV_BFLOAT16);
}

/* ---- Every 16-bit value ------------------------------------------------- */

enum { HALF_VALUES = 1 << 16 };

static void *converted(const move_kernels *moves, pyconv_dtype to_type, pyconv_dtype from_type,
                       const void *from, int64_t cols) {
  /* Rows of one vector or less take another instruction than long ones. */
  const move m = {.to = guarded(HALF_VALUES * size_of(to_type), UNTOUCHED),
                  .from = from,
                  .to_type = to_type,
                  .from_type = from_type,
                  .rows = HALF_VALUES / cols,
                  .cols = cols,
                  .to_row = cols * size_of(to_type),
                  .from_row = cols * size_of(from_type)};
  moves->lines(&m);
  return m.to;
}

static bool identical(double a, double b) {
  return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

static void widening_case(const move_kernels *moves, pyconv_dtype type) {
  uint16_t *all = guarded(2 * HALF_VALUES, NO_FILL);
  for (int i = 0; i < HALF_VALUES; i++) all[i] = (uint16_t)i;
  const float *wide = converted(moves, PYCONV_FLOAT32, type, all, 64);
  for (int i = 0; i < HALF_VALUES; i++)
    CHECK(identical(wide[i], get(type, &all[i])), "0x%04x became %a", i, wide[i]);
}

/* Where to probe between each 16-bit value and the next larger in size. */
typedef enum probe { ON_VALUE, BELOW_TIE, ON_TIE, ABOVE_TIE, PROBES } probe;

static float probe_after(pyconv_dtype type, uint16_t bits, probe where) {
  const double value = get(type, &bits);
  if (where == ON_VALUE || !isfinite(value)) return (float)value;
  const double next = get(type, &(uint16_t){bits + 1});
  const double step = isfinite(next) ? next - value : value - get(type, &(uint16_t){bits - 1});
  union {
    float value;
    int32_t bits;
  } tie = {(float)(value + step / 2)};
  tie.bits += (int)where - ON_TIE;
  return tie.value;
}

static void narrowing_case(const move_kernels *moves, pyconv_dtype type, probe where,
                           bool flushes) {
  float *wide = guarded(4 * HALF_VALUES, NO_FILL);
  for (int i = 0; i < HALF_VALUES; i++) wide[i] = probe_after(type, (uint16_t)i, where);
  /* NaNs that would become infinite or zero if they were rounded like numbers. */
  memcpy(&wide[0x7fff], &(uint32_t){0x7f800001}, 4), memset(&wide[0xffff], NAN_BYTE, 4);
  const uint16_t *narrow = converted(moves, type, PYCONV_FLOAT32, wide, where % 2 ? 16 : 64);
  for (int i = 0; i < HALF_VALUES; i++) {
    const bool up = isfinite(wide[i]) && (where == ABOVE_TIE || (where == ON_TIE && i % 2));
    const int expected = flushes && fabsf(wide[i]) < 0x1p-126f ? i & 0x8000 : i + up;
    CHECK(isnan(wide[i]) ? isnan(get(type, &narrow[i])) : narrow[i] == expected,
          "%a became 0x%04x and not 0x%04x", wide[i], narrow[i], expected);
  }
}

void test_halves(const char *name, const move_kernels *moves, bool flushes_bfloat16) {
  for (int i = 0; i < COUNT_OF(halves); i++) {
    begin_case(0);
    describe("%s widens every value of type %d", name, halves[i]);
    widening_case(moves, halves[i]);
    for (probe where = ON_VALUE; where < PROBES; where++) {
      begin_case(where);
      describe("%s rounds to type %d at probe %d", name, halves[i], where);
      narrowing_case(moves, halves[i], where, flushes_bfloat16 && halves[i] == PYCONV_BFLOAT16);
    }
  }
}

/* ---- The epilogue ------------------------------------------------------- */

static pyconv_dtype type_beside(pyconv_dtype real) {
  return real == PYCONV_FLOAT32 && one_in(2) ? halves[between(0, 1)] : real;
}

static void epilogue_case(const move_kernels *moves, pyconv_dtype real, epilogue_call f) {
  f.to_type = type_beside(real), f.addend_type = type_beside(real), f.bias_by_row = one_in(2);
  const plane sums = numbers(real, f.rows, f.cols, COLUMNS);
  const plane addend = numbers(f.addend_type, f.rows, f.cols, COLUMNS);
  const plane bias = numbers(real, f.bias_by_row ? f.rows : 1, f.bias_by_row ? 1 : f.cols, COLUMNS);
  const plane to = plane_of(size_of(f.to_type), f.rows, f.cols, COLUMNS, UNTOUCHED);
  const plane blank = copy_of(to);
  put(real, at(sums, between(0, f.rows - 1), between(0, f.cols - 1)), NAN);
  f.to = to.data, f.to_row = to.row, f.sums = sums.data, f.sums_row = sums.row;
  if (!one_in(3)) f.addend = addend.data, f.addend_row = addend.row;
  if (!one_in(3)) f.bias = bias.data, f.bias_row = bias.row;
  moves->epilogue(&f);
  for (int64_t r = 0; r < f.rows; r++) {
    for (int64_t c = 0; c < f.cols; c++) {
      double sum = get(real, at(sums, r, c));
      if (f.bias) sum += get(real, f.bias_by_row ? at(bias, r, 0) : at(bias, 0, c));
      if (f.addend) sum += get(f.addend_type, at(addend, r, c));
      const double exact = activated(sum, f.activation, f.negative_slope);
      const double got = get(f.to_type, at(to, r, c));
      /* The three terms are at most 24 together. */
      const double allowed = rounding_of(f.to_type, exact) + 4 * rounding_of(real, 24);
      CHECK(isnan(exact) ? isnan(got) : fabs(got - exact) <= allowed, "%.9g gave %.9g and not %.9g",
            sum, got, exact);
      memset(at(to, r, c), UNTOUCHED, (size_t)size_of(f.to_type));
    }
  }
  compare(to, blank);
}

void test_epilogue(const char *name, const move_kernels *moves, pyconv_dtype real) {
  for (pyconv_activation activation = PYCONV_IDENTITY; activation <= PYCONV_SIGMOID; activation++) {
    for (int64_t turn = 0; turn < 3 * LONGEST; turn++) {
      const epilogue_call f = {.rows = turn / LONGEST + 1,
                               .cols = turn % LONGEST + 1,
                               .activation = activation,
                               .negative_slope = 0.25};
      begin_case((uint64_t)(turn << 8 | activation));
      describe("%s finish of %" PRId64 " columns with activation %d", name, f.cols, activation);
      epilogue_case(moves, real, f);
    }
  }
}

/* ---- Reductions --------------------------------------------------------- */

static void total_case(const vector_kernels *vectors, int64_t rows, int64_t cols, adjacency way) {
  const pyconv_dtype real = vectors->gemm->type;
  const plane from = numbers(real, rows, cols, way);
  double *totals = guarded(cols * 8, NO_FILL);
  for (int64_t c = 0; c < cols; c++) totals[c] = (double)c;
  const move m = move_between((plane){0}, from, rows, cols);
  vectors->total(&m, totals);
  for (int64_t c = 0; c < cols; c++) {
    double exact = (double)c;
    for (int64_t r = 0; r < rows; r++) exact += get(real, at(from, r, c));
    CHECK(fabs(totals[c] - exact) <= 16 * rounding_of(real, (double)(8 * rows + c)),
          "a total is %.17g and not %.17g", totals[c], exact);
  }
}

static void finite_case(const vector_kernels *vectors, int64_t rows, int64_t cols) {
  const pyconv_dtype real = vectors->gemm->type;
  const plane from = numbers(real, rows, cols, COLUMNS);
  const move m = move_between((plane){0}, from, rows, cols);
  for (int64_t c = 0; c < cols; c++) {
    char *element = at(from, between(0, rows - 1), c);
    put(real, element, one_in(2) ? NAN : -INFINITY);
    CHECK(!vectors->all_finite(&m), "all_finite missed column %" PRId64, c);
    put(real, element, 3e38);
  }
  CHECK(vectors->all_finite(&m), "all_finite refused finite numbers");
}

static void measure_case(const vector_kernels *vectors, int64_t cols) {
  const pyconv_dtype real = vectors->gemm->type;
  const int64_t whole = round_up(cols, vectors->lanes);
  const plane from = numbers(real, 3, whole, COLUMNS);
  put(real, at(from, 2, between(0, cols - 1)), one_in(2) ? NAN : -INFINITY);
  magnitude got[3] = {{0, 1}, {1e9, 1}}, exact[2] = {{0, 1}, {1e9, 1}};
  for (int64_t i = 0; i < 3 * whole; i++) {
    if (i % whole >= cols) put(real, at(from, i / whole, i % whole), 0);
    if (i >= 2 * whole) continue;
    const double value = get(real, at(from, i / whole, i % whole));
    exact[i / whole].peak = fmax(exact[i / whole].peak, fabs(value));
    exact[i / whole].energy += value * value;
  }
  const move m = move_between((plane){0}, from, 3, cols);
  vectors->measure(&m, got);
  for (int r = 0; r < 2; r++) {
    CHECK(got[r].peak == exact[r].peak && fabs(got[r].energy / exact[r].energy - 1) < 1e-5,
          "a pixel has peak %g and energy %g", got[r].peak, got[r].energy);
  }
  CHECK(isinf(got[2].energy), "what is not finite has energy %g", got[2].energy);
}

static void census_case(const vector_kernels *vectors, int64_t rows, int64_t cols, bool by_column) {
  const pyconv_dtype real = vectors->gemm->type,
                     type = real == PYCONV_FLOAT32 && one_in(3) ? PYCONV_BFLOAT16 : real;
  const plane from = numbers(type, rows, cols, COLUMNS);
  move m = move_between((plane){0}, from, rows, cols);
  m.from_type = type, m.to_col = by_column, m.to_row = !by_column;
  static census got, exact;
  got = exact = (census){0};
  put(type, at(from, 0, 0), 0), put(type, at(from, rows - 1, cols - 1), 0x1p-20);
  for (int64_t i = 0; i < rows * cols; i++) {
    const double w = get(type, at(from, i / cols, i % cols));
    const int64_t sum = 1 + (by_column ? i % cols : i / cols);
    exact.sizes[sum] += fabs(w), exact.squares[sum] += w * w, exact.nonzeros += w != 0;
    exact.kinds |= (w < 0 ? NEGATIVE : 0) | POSITIVE | FRACTIONAL;
  }
  vectors->count_weights(&m, 1, &got);
  CHECK(got.kinds == exact.kinds && got.nonzeros == exact.nonzeros, "the counts are wrong");
  for (int i = 0; i < CENSUS_SUMS; i++) {
    CHECK(fabs(got.sizes[i] - exact.sizes[i]) <= 1e-5 * exact.sizes[i] &&
              fabs(got.squares[i] - exact.squares[i]) <= 1e-5 * exact.squares[i],
          "sum %d is wrong", i);
  }
}

void test_reductions(const char *name, const vector_kernels *vectors) {
  for (int64_t extent = 1; extent <= LONGEST; extent++) {
    begin_case((uint64_t)extent);
    describe("%s reductions over %" PRId64 " elements", name, extent);
    total_case(vectors, between(1, 40), extent, COLUMNS);
    total_case(vectors, extent + PICK(0, 256), between(1, 3), ROWS);
    finite_case(vectors, between(1, 3), extent);
    measure_case(vectors, extent);
    census_case(vectors, between(1, 20), extent, true);
    census_case(vectors, between(1, 3), extent + PICK(0, 300), false);
    CHECK(vectors->peak_fma(extent) == (double)extent * vectors->peak_fma(1) &&
              vectors->peak_fma(1) > 0,
          "the count of FLOPs does not grow with its rounds");
  }
}

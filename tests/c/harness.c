#include "harness.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "host.h"

/* ---- Memory ------------------------------------------------------------- */

/* Usable pages between two that fault. Small ones are kept from case to case. */
typedef struct fence {
  char *start;
  int64_t bytes;
} fence;

static fence fences[512];
static int fences_used;

static void unmap(fence *f) {
  if (f->start) unmap_fenced(f->start, f->bytes);
  *f = (fence){0};
}

static void map(fence *f, int64_t bytes) {
  f->bytes = round_up(bytes + 1, page_bytes());
  f->start = map_fenced(f->bytes);
}

void *guarded(int64_t bytes, int fill) {
  if (fences_used == COUNT_OF(fences)) abort();
  fence *f = &fences[fences_used++];
  if (f->bytes <= bytes) unmap(f), map(f, bytes);
  char *memory = one_in(4) ? f->start : f->start + f->bytes - bytes;
  return fill == NO_FILL ? memory : memset(memory, fill, (size_t)bytes);
}

static void release_guarded(void) {
  while (fences_used) {
    fence *f = &fences[--fences_used];
    if (f->bytes > 8 * MIB) unmap(f);
  }
}

/* ---- Cases -------------------------------------------------------------- */

enum { MAX_REPORTS = 30 };

static int64_t cases, failures, last_failed;
static uint64_t case_seed, random_state;
static char description[1024], annotation[256];

void begin_case(uint64_t seed) {
  release_guarded();
  cases++;
  case_seed = seed, random_state = scramble(seed);
  description[0] = annotation[0] = '\0';
}

void describe(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(description, sizeof description, format, arguments);
  va_end(arguments);
}

void annotate(const char *text) { snprintf(annotation, sizeof annotation, "%s", text); }

static void name_case(const char *verdict) {
  printf("%s seed %" PRIu64 ": %s %s\n", verdict, case_seed, description, annotation);
}

bool fail_case(const char *format, ...) {
  if (last_failed == cases) return false;
  last_failed = cases;
  if (++failures > MAX_REPORTS) return false;
  name_case("FAILED");
  va_list arguments;
  va_start(arguments, format);
  printf("  "), vprintf(format, arguments), printf("\n");
  va_end(arguments);
  return false;
}

static void on_crash(int number) {
  name_case("CRASHED");
  raise(number);
}

/* Sanitizers report a fault themselves, and then abort. */
const char *__asan_default_options(void) { return "abort_on_error=1"; }
const char *__ubsan_default_options(void) { return "abort_on_error=1:print_stacktrace=1"; }
const char *__tsan_default_options(void) { return "abort_on_error=1:halt_on_error=1"; }

void report_crashes(void) { call_on_crash(on_crash); }

int conclude_cases(void) {
  printf("%" PRId64 " passed, %" PRId64 " failed\n", cases - failures, failures);
  return failures || !cases;
}

/* ---- Random numbers ----------------------------------------------------- */

uint64_t random_bits(void) { return scramble(++random_state); }

int64_t between(int64_t low, int64_t high) {
  return low + (int64_t)(random_bits() % (uint64_t)(high - low + 1));
}

int64_t pick_from(const int64_t *values, int count) { return values[between(0, count - 1)]; }

/* ---- Elements ----------------------------------------------------------- */

int precision_of(pyconv_dtype type) {
  static const int bits[] = {
      [PYCONV_FLOAT32] = 24, [PYCONV_FLOAT64] = 53, [PYCONV_BFLOAT16] = 8, [PYCONV_FLOAT16] = 11};
  return bits[type];
}

static double power_of_two(int exponent) {
  const uint64_t bits = (uint64_t)(1023 + exponent) << 52;
  double power;
  memcpy(&power, &bits, sizeof power);
  return power;
}

/* The 16-bit types follow their definition, and share no trick with the kernels: after the sign,
 * the bits count up through the binades, each of `steps` evenly spaced numbers. */
typedef struct half_format {
  int fraction_bits, steps, bias, infinity;
} half_format;

static half_format format_of(pyconv_dtype type) {
  return type == PYCONV_BFLOAT16 ? (half_format){7, 128, 127, 0x7f80}
                                 : (half_format){10, 1024, 15, 0x7c00};
}

static double from_half(half_format f, int bits) {
  const int size = bits & 0x7fff, binade = (int)max64(size >> f.fraction_bits, 1);
  const double step = power_of_two(binade - f.bias - f.fraction_bits);
  const double value = size > f.infinity    ? NAN
                       : size == f.infinity ? INFINITY
                                            : (size - (binade - 1) * f.steps) * step;
  return bits >> 15 ? -value : value;
}

static int to_half(half_format f, double value) {
  if (isnan(value)) return 0x7fff;
  const int sign = signbit(value) ? 0x8000 : 0;
  if (fabs(value) >= power_of_two(f.bias + 1)) return sign | f.infinity;
  const int binade = value ? (int)max64(ilogb(value) + f.bias, 1) : 1;
  const double steps = fabs(value) * power_of_two(f.bias + f.fraction_bits - binade);
  return sign | ((binade - 1) * f.steps + (int)rint(steps));
}

double get(pyconv_dtype type, const void *element) {
  if (type == PYCONV_FLOAT64) return *(const double *)element;
  if (type == PYCONV_FLOAT32) return *(const float *)element;
  return from_half(format_of(type), *(const uint16_t *)element);
}

void put(pyconv_dtype type, void *element, double value) {
  if (type == PYCONV_FLOAT64) *(double *)element = value;
  else if (type == PYCONV_FLOAT32) *(float *)element = (float)value;
  else *(uint16_t *)element = (uint16_t)to_half(format_of(type), value);
}

double value_at(pyconv_dtype type, uint64_t key) {
  const int bits = precision_of(type);
  return (double)((int64_t)scramble(key) >> (63 - bits)) * power_of_two(-bits);
}

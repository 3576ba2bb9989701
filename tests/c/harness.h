/* Cases, seeded random numbers, memory between guard pages, and elements of any type. */
#pragma once

#include "kernels/isa.h"

/* ---- Cases -------------------------------------------------------------- */

/* Starts a case, and frees the guarded memory of the one before. A case has a seed of its own, and
 * says what it is with `describe`, so that a failure or a crash can name both. */
void begin_case(uint64_t seed);
void describe(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Adds a detail to the description, in place of the one added before. */
void annotate(const char *text);

/* Fails the case, and returns false. */
bool fail_case(const char *format, ...) __attribute__((format(printf, 1, 2)));
static inline bool held(bool condition) { return condition; }
#define CHECK(condition, ...) held((condition) || fail_case(__VA_ARGS__))
#define SUCCEEDS(call) CHECK((call) == PYCONV_OK, "%s: %s", #call, pyconv_last_error())

void report_crashes(void);

/* Prints the closing line, and returns the exit status. */
int conclude_cases(void);

/* ---- Random numbers ----------------------------------------------------- */

static inline uint64_t scramble(uint64_t x) {
  x = (x ^ x >> 31) * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 29) * 0xd6e8feb86659fd93;
  return x ^ x >> 32;
}

uint64_t random_bits(void);
int64_t between(int64_t low, int64_t high);
static inline bool one_in(int64_t n) { return between(1, n) == 1; }

int64_t pick_from(const int64_t *values, int count);
#define PICK(...) pick_from((int64_t[]){__VA_ARGS__}, COUNT_OF(((int64_t[]){__VA_ARGS__})))

/* ---- Memory ------------------------------------------------------------- */

/* Bytes that make a NaN of every type, and bytes that no kernel has a reason to write. */
enum { NAN_BYTE = 0xff, UNTOUCHED = 0x5a, NO_FILL = -1 };

/* Lasts until the next case. Mostly ends at a page that faults, and otherwise starts at one. */
void *guarded(int64_t bytes, int fill);

/* ---- Elements ----------------------------------------------------------- */

double get(pyconv_dtype type, const void *element);

/* Rounds to nearest, ties to even. */
void put(pyconv_dtype type, void *element, double value);

/* Significant bits, the leading one included. */
int precision_of(pyconv_dtype type);

/* A number in [-1, 1] that `type` holds exactly, and that depends on `key` alone. */
double value_at(pyconv_dtype type, uint64_t key);

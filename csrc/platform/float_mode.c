#include "float_mode.h"

#if defined(__x86_64__)
/* The low half is MXCSR, less the bits that record exceptions. The high half is the x87 control
 * word: mingw-w64's math library follows it, and gives the main thread another than the rest. */
enum { EXCEPTION_FLAGS = 0x3f, FLUSH = 1 << 15 | 1 << 6 };

static float_mode get_mode(void) {
  uint16_t x87;
  __asm__ volatile("fnstcw %0" : "=m"(x87));
  return (float_mode)x87 << 16 | (__builtin_ia32_stmxcsr() & ~(unsigned)EXCEPTION_FLAGS);
}

static void set_mode(float_mode mode) {
  const uint16_t x87 = (uint16_t)(mode >> 16);
  __asm__ volatile("fldcw %0" : : "m"(x87));
  __builtin_ia32_ldmxcsr(mode & 0xffff);
}
#elif defined(__aarch64__)
enum { FLUSH = 1 << 24 }; /* of FPCR */

static float_mode get_mode(void) {
  uint64_t bits;
  __asm__ volatile("mrs %0, fpcr" : "=r"(bits));
  return (float_mode)bits;
}

static void set_mode(float_mode mode) { __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)mode)); }
#else
#include <fenv.h>

enum { FLUSH = 0 }; /* standard C has no such mode */

static float_mode get_mode(void) { return (float_mode)fegetround(); }
static void set_mode(float_mode mode) { fesetround((int)mode); }
#endif

static _Atomic bool flushes;

void pyconv_set_flush_subnormals(int on) { flushes = on; }

float_mode float_mode_for_calls(void) { return get_mode() | (flushes ? FLUSH : 0); }

float_mode swap_float_mode(float_mode mode) {
  const float_mode had = get_mode();
  if (mode != had) set_mode(mode);
  return had;
}

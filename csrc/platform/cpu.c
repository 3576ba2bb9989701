#include "cpu.h"

#include "caches.h"
#include "system.h"

/* The cache sizes stand where the system reports none. */
static cpu detected = {.l1_bytes = 32 * KIB, .l2_bytes = 512 * KIB, .model = "unknown"};
static _Atomic bool amx_refused;

#ifdef __x86_64__
#include <cpuid.h>

typedef struct registers {
  unsigned eax, ebx, ecx, edx;
} registers;

/* All zero for a leaf that the CPU does not have. */
static registers cpuid(unsigned leaf, unsigned subleaf) {
  registers r = {0};
  __get_cpuid_count(leaf, subleaf, &r.eax, &r.ebx, &r.ecx, &r.edx);
  return r;
}

static bool has(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

/* XCR0 says which registers the operating system saves. */
static unsigned saved_state(void) {
  unsigned low = 0, high;
  if (has(cpuid(1, 0).ecx, bit_OSXSAVE))
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

static unsigned detect_features(void) {
  enum { YMM_STATE = 0x6, ZMM_STATE = 0xe6, TILE_STATE = 3 << 17 };
  enum { BF16_BIT = 1 << 5, AMX_BITS = 1 << 22 | 1 << 24 };
  const unsigned state = saved_state();
  const registers extended = cpuid(7, 0);
  unsigned features = 0;
  if (has(state, YMM_STATE) && has(cpuid(1, 0).ecx, bit_AVX | bit_FMA | bit_F16C) &&
      has(extended.ebx, bit_AVX2))
    features |= CPU_AVX2;
  if (has(state, ZMM_STATE) &&
      has(extended.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL))
    features |= CPU_AVX512;
  if (extended.eax >= 1 && has(cpuid(7, 1).eax, BF16_BIT)) features |= CPU_AVX512_BF16;
  if (has(state, TILE_STATE) && has(extended.edx, AMX_BITS)) features |= CPU_AMX;
  return features;
}

static void detect_core(void) {
  const unsigned vendor = cpuid(0, 0).ebx, signature = cpuid(1, 0).eax;
  detected.family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
  detected.model_number = (signature >> 4 & 0xf) + (signature >> 12 & 0xf0);
  detected.features = detect_features();
  if (vendor == signature_INTEL_ebx) detected.core = CORE_INTEL, detected.slow_pairs = true;
  /* Blocks that fill this L2 are up to a fifth slower, with another thread on the core. */
  if (vendor == signature_INTEL_ebx) detected.l2_bytes -= detected.l2_bytes / 4;
  if (vendor == signature_AMD_ebx) detected.core = detected.family > 0x19 ? CORE_ZEN5 : CORE_ZEN4;
  for (unsigned i = 0; i < 3 && cpuid(0x80000000, 0).eax >= 0x80000004; i++) {
    const registers part = cpuid(0x80000002 + i, 0);
    memcpy(detected.model + i * sizeof part, &part, sizeof part);
  }
}
#else
static void detect_core(void) {}
#endif

static void detect(void) {
  const int64_t l1 = cache_bytes(1), l2 = cache_bytes(2);
  if (l1 > 0) detected.l1_bytes = l1;
  /* Blocks are sized from this, and must fit a thread's 2 MiB of scratch. */
  if (l2 > 0) detected.l2_bytes = clamp64(l2, 256 * KIB, 2 * MIB);
  detect_core();
}

const cpu *this_cpu(void) {
  static once is_detected = ONCE_INITIAL;
  run_once(&is_detected, detect);
  return &detected;
}

static void request_amx(void) { amx_refused = !permit_tiles(); }

bool cpu_request_amx(void) {
  static once is_requested = ONCE_INITIAL;
  run_once(&is_requested, request_amx);
  return !amx_refused;
}

bool cpu_amx_refused(void) { return amx_refused; }

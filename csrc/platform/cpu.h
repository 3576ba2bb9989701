/* What this CPU and its operating system offer. */
#pragma once

#include "common.h"

typedef enum cpu_feature {
  CPU_AVX2 = 1,   /* with FMA and F16C */
  CPU_AVX512 = 2, /* F, BW, DQ and VL */
  CPU_AVX512_BF16 = 4,
  CPU_AMX = 8 /* TILE and BF16; still needs cpu_request_amx */
} cpu_feature;

/* Each has its own table of costs. Zen 4 stands for Zen 3 too, which differs only in AVX-512. */
typedef enum core_kind { CORE_OTHER, CORE_INTEL, CORE_ZEN4, CORE_ZEN5, CORE_KINDS } core_kind;

typedef struct cpu {
  unsigned features;
  bool slow_pairs; /* vdpbf16ps does less in a cycle than float32 FMA does: Intel */
  core_kind core;
  int64_t l1_bytes, l2_bytes;    /* what blocks may count on */
  char model[49];                /* the brand string */
  unsigned family, model_number; /* as CPUID gives them; 0 on other architectures */
} cpu;

const cpu *this_cpu(void);

/* Asks the operating system, once, to let this process use the AMX tiles. From then on no
 * thread can have a small signal stack. */
bool cpu_request_amx(void);

/* Whether it has been asked, and has said no. */
bool cpu_amx_refused(void);

/* What NEON's float32 and float64 vectors share. ALL_LANES and ONE_LANE are their suffixes in
 * assembly. */
#pragma once

#include <arm_neon.h>

#include "vector.h"

#define REGISTERS 32
#define HAS_LANE_FMA

typedef real vec __attribute__((vector_size(16)));
typedef lane_number lane_index __attribute__((vector_size(16)));

/* In assembly, so that the sum stays in its register and the lane is not first broadcast. */
#define FMLA_LANE(lane)                                                                            \
  __asm__ volatile("fmla %0." ALL_LANES ", %1." ALL_LANES ", %2." ONE_LANE "[" #lane "]"           \
                   : "+w"(sum)                                                                     \
                   : "w"(b), "w"(factors))

INLINE vec vec_accumulate(vec a, vec b, vec sum) {
  __asm__ volatile("fmla %0." ALL_LANES ", %1." ALL_LANES ", %2." ALL_LANES
                   : "+w"(sum)
                   : "w"(a), "w"(b));
  return sum;
}

INLINE vec vec_load(const void *p) { return (vec)vld1q_u8(p); }
INLINE void vec_store(void *p, vec v) { vst1q_u8(p, (uint8x16_t)v); }

/* FMAX would give a NaN for either operand's, and +0 over -0. */
INLINE vec vec_max(vec a, vec b) {
  return (vec)vbslq_u8((uint8x16_t)(a > b), (uint8x16_t)a, (uint8x16_t)b);
}
INLINE vec vec_min(vec a, vec b) {
  return (vec)vbslq_u8((uint8x16_t)(a < b), (uint8x16_t)a, (uint8x16_t)b);
}

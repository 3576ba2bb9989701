/* Two float64 lanes in a NEON register. */
#pragma once

#include "vector.h"

#define REAL_TYPE PYCONV_FLOAT64
#define LANES 2
#define ALL_LANES "2d"
#define ONE_LANE "d"

typedef double real;
typedef int64_t lane_number;

#include "neon.h"

INLINE vec vec_splat(real x) { return vdupq_n_f64(x); }
INLINE vec vec_fma(vec a, vec b, vec c) { return vfmaq_f64(c, a, b); }

INLINE vec vec_accumulate_lane(vec b, vec factors, int lane, vec sum) {
  if (lane == 0) FMLA_LANE(0);
  else FMLA_LANE(1);
  return sum;
}

/* By bytes, since a VNNI transpose moves 16-bit elements in these lanes, at any alignment. */
INLINE vec vec_load_part(const void *p, int n) {
  return n == LANES ? vec_load(p) : (vec)vcombine_u8(n ? vld1_u8(p) : vdup_n_u8(0), vdup_n_u8(0));
}

INLINE void vec_store_part(void *p, vec v, int n) {
  if (n) vst1_u8(p, vget_low_u8((uint8x16_t)v));
}

INLINE lane_index lane_index_load(const int32_t *p) { return (lane_index)vmovl_s32(vld1_s32(p)); }

INLINE vec vec_permute(vec v, lane_index index) {
  return vbslq_f64((uint64x2_t)(index == 0), vdupq_laneq_f64(v, 0), vdupq_laneq_f64(v, 1));
}

INLINE vec vec_evens(vec a, vec b) { return vuzp1q_f64(a, b); }

INLINE vec vec_flip_blocks(vec v) {
  const uint8x16_t order = {0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15};
  return (vec)vqtbl1q_u8((uint8x16_t)v, order);
}

INLINE void vec_transpose(vec v[LANES]) {
  const vec low = vzip1q_f64(v[0], v[1]);
  v[1] = vzip2q_f64(v[0], v[1]), v[0] = low;
}

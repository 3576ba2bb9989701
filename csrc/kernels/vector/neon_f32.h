/* Four float32 lanes in a NEON register. */
#pragma once

#include "vector.h"

#define REAL_TYPE PYCONV_FLOAT32
#define LANES 4
#define HAS_HALVES
#define ALL_LANES "4s"
#define ONE_LANE "s"

typedef float real;

typedef int32_t lane_number;

#include "neon.h"

typedef uint32_t words __attribute__((vector_size(16)));

INLINE vec vec_splat(real x) { return vdupq_n_f32(x); }
INLINE vec vec_fma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }

INLINE vec vec_accumulate_lane(vec b, vec factors, int lane, vec sum) {
  if (lane == 0) FMLA_LANE(0);
  else if (lane == 1) FMLA_LANE(1);
  else if (lane == 2) FMLA_LANE(2);
  else FMLA_LANE(3);
  return sum;
}

INLINE vec vec_load_part(const void *p, int n) {
  if (n == LANES) return vec_load(p);
  const float *from = p;
  vec v = n & 2 ? vcombine_f32(vld1_f32(from), vdup_n_f32(0)) : vdupq_n_f32(0);
  if (n == 1) v = vld1q_lane_f32(from, v, 0);
  if (n == 3) v = vld1q_lane_f32(from + 2, v, 2);
  return v;
}

INLINE void vec_store_part(void *p, vec v, int n) {
  float *to = p;
  if (n & 2) vst1_f32(to, vget_low_f32(v));
  if (n == 1) vst1q_lane_f32(to, v, 0);
  if (n == 3) vst1q_lane_f32(to + 2, v, 2);
}

INLINE lane_index lane_index_load(const int32_t *p) { return (lane_index)vld1q_s32(p); }

/* The table lookup goes by bytes. */
INLINE vec vec_permute(vec v, lane_index index) {
  return (vec)vqtbl1q_u8((uint8x16_t)v, (uint8x16_t)(index * 0x04040404 + 0x03020100));
}

INLINE vec vec_evens(vec a, vec b) { return vuzp1q_f32(a, b); }

INLINE uint16x4_t load_16_bit(const void *p, int n) {
  if (n == LANES) return vld1_u16(p);
  uint16x4_t v = vdup_n_u16(0);
  UNROLLED for (int j = 0; j < LANES - 1; j++) {
    if (j < n) v[j] = ((const uint16_t *)p)[j];
  }
  return v;
}

INLINE void store_16_bit(void *p, uint16x4_t v, int n) {
  if (n == LANES) vst1_u16(p, v);
  UNROLLED for (int j = 0; j < LANES - 1; j++) {
    if (n < LANES && j < n) ((uint16_t *)p)[j] = v[j];
  }
}

INLINE words halves_load(const void *p, int n) { return vmovl_u16(load_16_bit(p, n)); }
INLINE void halves_store(void *p, words v, int n) { store_16_bit(p, vmovn_u32(v), n); }

INLINE vec f16_load(const void *p, int n) {
  return vcvt_f32_f16(vreinterpret_f16_u16(load_16_bit(p, n)));
}

INLINE void f16_store(void *p, vec v, int n) {
  store_16_bit(p, vreinterpret_u16_f16(vcvt_f16_f32(v)), n);
}

/*   a0 a1 a2 a3      a0 c0 a1 c1      a0 b0 c0 d0
 *   b0 b1 b2 b3  ->  a2 c2 a3 c3  ->  a1 b1 c1 d1
 *   c0 c1 c2 c3      b0 d0 b1 d1      a2 b2 c2 d2
 *   d0 d1 d2 d3      b2 d2 b3 d3      a3 b3 c3 d3 */
INLINE void vec_transpose(vec v[LANES]) {
  const vec ac0 = vzip1q_f32(v[0], v[2]), ac2 = vzip2q_f32(v[0], v[2]);
  const vec bd0 = vzip1q_f32(v[1], v[3]), bd2 = vzip2q_f32(v[1], v[3]);
  v[0] = vzip1q_f32(ac0, bd0), v[1] = vzip2q_f32(ac0, bd0);
  v[2] = vzip1q_f32(ac2, bd2), v[3] = vzip2q_f32(ac2, bd2);
}

/* An epilogue on sums that are still in registers. Include a vector header first.
 */
#pragma once

#include "elements.h"

typedef struct loaded_epilogue {
  vec bias, floor, ceiling;
  int64_t addend;
} loaded_epilogue;

/* For the columns from byte `at` on, or for that one column in every lane.
 * Adding minus zero changes no bit, and nothing lies beyond infinity. */
INLINE loaded_epilogue load_epilogue(const register_epilogue *f, int64_t at, int lanes,
                                     bool one_column) {
  const real infinity = (real)__builtin_inf();
  return (loaded_epilogue){.bias = !f->bias     ? vec_splat((real)-0.0)
                                   : one_column ? vec_broadcast(f->bias + at)
                                                : load_reals(f->bias + at, lanes),
                           .floor = vec_splat(f->activation ? 0 : -infinity),
                           .ceiling = vec_splat(f->activation == PYCONV_RELU6 ? 6 : infinity),
                           .addend = f->addend};
}

/* For a result of this type, which will be stored at `to`. */
INLINE vec apply_as(pyconv_dtype type, const loaded_epilogue *f, vec sum, const char *to,
                    int lanes) {
  sum += f->bias;
  if (f->addend) sum += load_as(type, (const char *)((uintptr_t)to + (uintptr_t)f->addend), lanes);
  return vec_min(f->ceiling, vec_max(f->floor, sum));
}

INLINE vec apply_in_registers(const loaded_epilogue *f, vec sum, const char *to, int lanes) {
  return apply_as(REAL_TYPE, f, sum, to, lanes);
}

/* AVX-512 with bfloat16 pairs: each lane multiplies two depths at once, and the
 * moves and stencils round with the conversion instructions. */
#include "kernels/vector/avx512_f32.h"

#define PAIR_TYPE PYCONV_BFLOAT16

INLINE vec pair_dot(vec a, vec b, vec sum) {
  return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}

#define pair_dot_from(p, b, sum) FMA_BROADCAST("vdpbf16ps", 16, p, b, sum)

#include "kernels/gemm/brgemm.h"
#include "move_table.h"
#include "stencil_table.h"

const gemm_kernels avx512_bf16_gemm = GEMM_KERNELS;
const move_kernels avx512_bf16_moves = MOVE_KERNELS;
const stencil_kernels avx512_bf16_stencils = STENCIL_KERNELS;

#include "isa.h"

#include <stdlib.h>

#include "norm_kernels.h"
#include "platform/cpu.h"
#include "platform/status.h"

extern const vector_kernels generic_f32_vectors, generic_f64_vectors, avx2_f32_vectors,
    avx2_f64_vectors, avx512_f32_vectors, avx512_f64_vectors, neon_f32_vectors, neon_f64_vectors;
extern const move_kernels generic_f32_moves, generic_f64_moves, avx2_f32_moves, avx2_f64_moves,
    avx512_f32_moves, avx512_f64_moves, avx512_bf16_moves, neon_f32_moves, neon_f64_moves;
extern const norm_kernels generic_f32_norms, generic_f64_norms, avx2_f32_norms, avx2_f64_norms,
    avx512_f32_norms, avx512_f64_norms, avx512_bf16_norms, neon_f32_norms, neon_f64_norms;
extern const stencil_kernels generic_f32_stencils, generic_f64_stencils, avx2_f32_stencils,
    avx2_f64_stencils, avx512_f32_stencils, avx512_f64_stencils, avx512_bf16_stencils,
    neon_f32_stencils, neon_f64_stencils;
extern const gemm_kernels avx512_bf16_gemm, amx_gemm;

#define VECTORS(name) .vectors = {&name##_f32_vectors, &name##_f64_vectors}
/* The tables whose kernels round to half types. */
#define ROUNDING(f32, f64)                                                                         \
  .moves = {&f32##_moves, &f64##_moves}, .norms = {&f32##_norms, &f64##_norms},                    \
  .stencils = {&f32##_stencils, &f64##_stencils}

enum { AMX, AVX512_BF16, AVX512, AVX2, NEON, GENERIC, ISAS };

static const char *const names[ISAS] = {"amx", "avx512_bf16", "avx512", "avx2", "neon", "generic"};

/* The build defines BUILT_<isa> for each ISA that the compiler can produce. */
static const isa isas[ISAS] = {
#if defined(BUILT_amx) && defined(BUILT_avx512_bf16)
    [AMX] = {"amx", CPU_AVX2 | CPU_AVX512 | CPU_AVX512_BF16 | CPU_AMX, VECTORS(avx512),
             ROUNDING(avx512_bf16, avx512_f64), &amx_gemm},
#endif
#ifdef BUILT_avx512_bf16
    [AVX512_BF16] = {"avx512_bf16", CPU_AVX2 | CPU_AVX512 | CPU_AVX512_BF16, VECTORS(avx512),
                     ROUNDING(avx512_bf16, avx512_f64), &avx512_bf16_gemm},
#endif
#ifdef BUILT_avx512
    [AVX512] = {"avx512", CPU_AVX2 | CPU_AVX512, VECTORS(avx512), ROUNDING(avx512_f32, avx512_f64),
                NULL},
#endif
#ifdef BUILT_avx2
    [AVX2] = {"avx2", CPU_AVX2, VECTORS(avx2), ROUNDING(avx2_f32, avx2_f64), NULL},
#endif
#ifdef BUILT_neon
    [NEON] = {"neon", 0, VECTORS(neon), ROUNDING(neon_f32, neon_f64), NULL},
#endif
    [GENERIC] = {"generic", 0, VECTORS(generic), ROUNDING(generic_f32, generic_f64), NULL},
};

#define KNOWN_NAMES "'amx', 'avx512_bf16', 'avx512', 'avx2', 'neon' or 'generic'"

static int index_of(const char *name) {
  for (int i = 0; name && i < ISAS; i++) {
    if (!strcmp(name, names[i])) return i;
  }
  return -1;
}

static const char *cap(void) {
  const char *name = getenv("PYCONV_MAX_ISA");
  return name && *name ? name : names[0];
}

const char *pyconv_isa_name(int index) {
  if (index < 0 || index >= ISAS) return NULL;
  const bool swap = this_cpu()->slow_pairs && (index == AVX512_BF16 || index == AVX512);
  return names[swap ? AVX512_BF16 + AVX512 - index : index];
}

const char *pyconv_isa_obstacle(const char *name) {
  const int i = index_of(name);
  if (i < 0) return "pyconv has no ISA of this name";
  if (!isas[i].name) return "not built: the compiler is too old for it, or targets another CPU";
  if (isas[i].needs & ~this_cpu()->features)
    return "this CPU does not have it, or the operating system has not enabled it";
  if (i < index_of(cap())) return "PYCONV_MAX_ISA leaves it out";
  if (isas[i].needs & CPU_AMX && cpu_amx_refused()) {
    return "the operating system refused permission to use the tiles (Linux does while any thread "
           "has a small alternate signal stack)";
  }
  return NULL;
}

static const char *obstacle_for(const char *name, pyconv_dtype type) {
  const isa *wanted = &isas[index_of(name)];
  if (!pyconv_isa_obstacle(name) && wanted->needs & CPU_AMX && wanted->pairs->type == type)
    cpu_request_amx();
  return pyconv_isa_obstacle(name);
}

pyconv_status isa_choose(const char *name, pyconv_dtype type, const isa **chosen) {
  if (index_of(cap()) < 0) return INVALID("PYCONV_MAX_ISA is '%s'; it must be " KNOWN_NAMES, cap());
  for (int i = 0; !name; i++) {
    if (!obstacle_for(pyconv_isa_name(i), type)) name = pyconv_isa_name(i);
  }
  if (index_of(name) < 0) return INVALID("isa is '%s'; it must be " KNOWN_NAMES, name);
  const char *obstacle = obstacle_for(name, type);
  if (obstacle) return INVALID("isa '%s' is not available: %s", name, obstacle);
  *chosen = &isas[index_of(name)];
  return PYCONV_OK;
}

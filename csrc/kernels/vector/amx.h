/* The tile instructions. They are spelled in assembly because GCC 12's intrinsics
 * do not declare the memory that they read. Tile numbers must be literals. */
#pragma once

#include "amx_config.h"

INLINE void amx_configure(const amx_config *config) {
  __asm__ volatile("ldtilecfg %0" : : "m"(*config));
}

INLINE void amx_release(void) { __asm__ volatile("tilerelease"); }

#define AMX_ZERO(t) __asm__ volatile("tilezero %%tmm" #t : :)
#define AMX_LOAD(t, from, pitch)                                                                   \
  __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #t : : "r"(from), "r"(pitch) : "memory")
#define AMX_STORE(t, to, pitch)                                                                    \
  __asm__ volatile("tilestored %%tmm" #t ", (%0,%1,1)" : : "r"(to), "r"(pitch) : "memory")
#define AMX_DOT(c, a, b) __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #c : :)

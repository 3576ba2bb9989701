/* The tile instructions. They are spelled in assembly because GCC 12's intrinsics
 * do not declare the memory that they read. Tile numbers must be literals. */
#pragma once

#include "tile_config.h"

INLINE void tiles_configure(const tile_config *config) {
  __asm__ volatile("ldtilecfg %0" : : "m"(*config));
}

INLINE void tiles_release(void) { __asm__ volatile("tilerelease"); }

#define TILE_ZERO(t) __asm__ volatile("tilezero %%tmm" #t : :)
#define TILE_LOAD(t, from, pitch)                                                                  \
  __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #t : : "r"(from), "r"(pitch) : "memory")
#define TILE_STORE(t, to, pitch)                                                                   \
  __asm__ volatile("tilestored %%tmm" #t ", (%0,%1,1)" : : "r"(to), "r"(pitch) : "memory")
#define TILE_DOT(c, a, b) __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #c : :)

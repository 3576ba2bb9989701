#include "foreign_tiles.h"

#include "platform/cpu.h"

_Atomic int64_t calls_on_tiles;

#ifdef BUILT_amx
#include "kernels/vector/amx.h"

static const amx_config foreign = {.palette = 1, .row_bytes = {4}, .rows = {1}};

void foreign_tiles_load(const isa *isa) {
  if (isa->needs & CPU_AMX) amx_configure(&foreign);
}

void foreign_tiles_check(const isa *isa) {
  if (!(isa->needs & CPU_AMX)) return;
  amx_config now;
  __asm__ volatile("sttilecfg %0" : "=m"(now));
  calls_on_tiles += !now.palette;
  CHECK(!now.palette || !memcmp(&now, &foreign, sizeof now), "the tiles were left configured");
}
#else
void foreign_tiles_load(const isa *isa) { (void)isa; }
void foreign_tiles_check(const isa *isa) { (void)isa; }
#endif

#include "foreign_tiles.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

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

bool tiles_are_permitted(void) {
  const long get_permitted = 0x1022, tile_data = 18;
  uint64_t features = 0;
  return !syscall(SYS_arch_prctl, get_permitted, &features) && features >> tile_data & 1;
}
#else
bool tiles_are_permitted(void) { return false; }
void foreign_tiles_load(const isa *isa) { (void)isa; }
void foreign_tiles_check(const isa *isa) { (void)isa; }
#endif

/* The size that SIGSTKSZ long had: room for AVX-512's state, but not for the tiles'. */
void install_small_signal_stack(void) {
  static char stack[8 * KIB];
  if (sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL)) abort();
}

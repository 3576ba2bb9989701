/* Linux's permission for AMX, which changes the whole process. */
#include "host.h"
#include "suites.h"

#if defined(__linux__) && defined(__x86_64__)
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "platform/cpu.h"

static bool tiles_are_permitted(void) {
  const long get_permitted = 0x1022, tile_data = 18;
  uint64_t features = 0;
  return !syscall(SYS_arch_prctl, get_permitted, &features) && features >> tile_data & 1;
}

/* Nothing but bfloat16 may ask. */
void test_tiles_on_demand(void) {
  begin_case(0);
  describe("tiles on demand");
  pyconv_problem p = {PYCONV_FLOAT32, 1, 1, 1, 1, 1, {1}, {1}, {1}, {1}, .transposed = 0};
  const bool listed = !pyconv_isa_obstacle("amx");
  for (int turn = 0; turn < 2; turn++, p.dtype = PYCONV_BFLOAT16) {
    pyconv_handle *handle;
    if (SUCCEEDS(pyconv_handle_create(&p, NULL, &handle))) pyconv_handle_destroy(handle);
    const bool asked = tiles_are_permitted() || cpu_amx_refused();
    CHECK(asked == (listed && turn), "after %s, asked is %d", turn ? "bfloat16" : "float32", asked);
  }
}

/* The size that SIGSTKSZ long had: room for AVX-512's state, but not for the tiles'. */
void make_system_refuse_tiles(void) {
  static char stack[8 * KIB];
  if (sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL)) abort();
}
#else
void test_tiles_on_demand(void) {}
void make_system_refuse_tiles(void) { quit("only Linux on x86 refuses the tiles"); }
#endif

# Compiler flags, read by the Makefile and by setup.py.

# Every file. Sums must round as they are written, and scratch is reused for any type.
flags = -std=gnu11 -D_GNU_SOURCE -DPYCONV_EXPORTS -ffp-contract=off -fno-strict-aliasing -fvisibility=hidden -pthread

# Every file, where the compiler knows them. Skylake's cores cannot cache the decoding of a jump
# that meets a 32-byte boundary, which slows a short loop by a third; GCC and Clang spell the cure
# differently. The rest are passes that take a quarter of the build and add nothing to unrolled code.
optional = -Wa,-mbranches-within-32B-boundaries -mbranches-within-32B-boundaries -fno-gcse -fno-gcse-after-reload -fno-tree-pre -fno-schedule-insns2

# An ISA's flags apply to kernels/targets/<isa>.c, <isa>_f??.c and <isa>_norm*.c, and no other.
isas = avx512 avx512_bf16 avx2 amx neon
# Every 64-bit Arm CPU has NEON, so its flag only tells an Arm compiler from others.
flags_neon = -include arm_neon.h
flags_avx2 = -mavx2 -mfma -mf16c
flags_avx512 = -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c
flags_avx512_bf16 = -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c -mavx512bf16
flags_amx = -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c -mavx512bf16 -mamx-tile -mamx-bf16

# Beside the C library, on Linux. macOS and Windows need none.
libraries_linux = -lm -ldl -pthread

/* The 64 bytes that `ldtilecfg` reads. */
#pragma once

#include "vector.h"

enum { AMX_ROWS = 16, AMX_WORDS = 16 };

typedef struct amx_config {
  uint8_t palette, start_row, reserved[14];
  uint16_t row_bytes[16]; /* palette 1 has eight tiles, and the other entries must be zero */
  uint8_t rows[16];
} amx_config;

_Static_assert(sizeof(amx_config) == 64, "tile_config has padding");

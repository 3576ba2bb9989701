/* Plays another library that uses the AMX tiles between pyconv's calls. Both functions do nothing
 * for an ISA without tiles. */
#pragma once

#include "harness.h"

/* Configures this thread's tiles in a shape that no kernel could work with. */
void foreign_tiles_load(const isa *isa);

/* After a call, the tiles are as they were, or else it used them and they are released. */
void foreign_tiles_check(const isa *isa);

/* The calls that used them: the evidence that tile instructions ran. */
extern _Atomic int64_t calls_on_tiles;

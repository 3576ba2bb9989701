/* The sizes of a core's caches, as its operating system gives them. */
#pragma once

#include "common.h"

/* Its share of the data cache of level 1 or 2, in bytes; 0 where the system does not say. */
int64_t cache_bytes(int level);

/* The same from a folder like Linux's /sys/devices/system/cpu/cpu0/cache. */
int64_t listed_cache_bytes(const char *folder, int level);

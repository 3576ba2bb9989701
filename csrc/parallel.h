/* The library's own threads. */
#pragma once

#include "common.h"

/* Calls `body` on up to `threads` threads, the caller among them, and waits for all. */
void run_on_threads(int threads, void (*body)(void *), void *context);

/* False in a build without OpenMP, where `body` runs on the caller alone. */
bool has_threads(void);

/* The CPUs that the tightest cgroup quota allows, rounded up; PYCONV_MAX_THREADS for none.
 * `membership` is a file like /proc/self/cgroup, and `mount` a folder like /sys/fs/cgroup. */
int cgroup_cpus(const char *membership, const char *mount);

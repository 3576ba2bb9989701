/* The CPU quota of a container, in cgroups version 1 or 2. */
#pragma once

#include "common.h"

/* The CPUs that the tightest cgroup quota allows, rounded up; PYCONV_MAX_THREADS for none.
 * `membership` is a file like /proc/self/cgroup, and `mount` a folder like /sys/fs/cgroup. */
int cgroup_cpus(const char *membership, const char *mount);

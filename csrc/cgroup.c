#include "cgroup.h"

#include <inttypes.h>
#include <stdio.h>

/* Reads up to two numbers from a file; those that are not there stay as they are. */
static void read_numbers(const char *folder, const char *name, int64_t *first, int64_t *second) {
  char path[1200];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (!file) return;
  int64_t numbers[2];
  const int count = fscanf(file, "%" SCNd64 " %" SCNd64, &numbers[0], &numbers[1]);
  if (count >= 1) *first = numbers[0];
  if (count == 2) *second = numbers[1];
  fclose(file);
}

static int64_t cpus_in(const char *folder) {
  int64_t quota = 0, period = 0;
  read_numbers(folder, "cpu.max", &quota, &period);
  read_numbers(folder, "cpu.cfs_quota_us", &quota, &quota);
  read_numbers(folder, "cpu.cfs_period_us", &period, &period);
  return quota > 0 && period > 0 ? ceil_div(quota, period) : PYCONV_MAX_THREADS;
}

int cgroup_cpus(const char *membership, const char *mount) {
  int64_t cpus = PYCONV_MAX_THREADS;
  FILE *file = fopen(membership, "re");
  if (!file) return (int)cpus;
  /* "0::/path" in version 2, and "4:cpu,cpuacct:/path" in version 1. */
  for (char line[1024], controllers[64], path[960]; fgets(line, sizeof line, file);) {
    controllers[0] = '\0';
    if (sscanf(line, "0::%959[^\n]", path) != 1 &&
        sscanf(line, "%*d:%63[^:]:%959[^\n]", controllers, path) != 2)
      continue;
    char folder[1100];
    snprintf(folder, sizeof folder, "%s/%s%s", mount, controllers, path);
    for (char *end = folder + strlen(folder); end > folder + strlen(mount);
         end = strrchr(folder, '/')) {
      *end = '\0';
      cpus = min64(cpus, cpus_in(folder));
    }
  }
  fclose(file);
  return (int)cpus;
}

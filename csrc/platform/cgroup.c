#include "cgroup.h"

#ifndef _WIN32
#include <glob.h>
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

/* The tightest quota from a group up to its hierarchy's root. */
static int64_t cpus_under(const char *root, const char *group) {
  int64_t cpus = cpus_in(root);
  char folder[1100];
  snprintf(folder, sizeof folder, "%s%s", root, group);
  for (char *end = folder + strlen(folder); end > folder + strlen(root);
       end = strrchr(folder, '/')) {
    *end = '\0';
    cpus = min64(cpus, cpus_in(folder));
  }
  return cpus;
}

/* A hierarchy of version 1 is named for its controllers, in any order. */
static int64_t cpus_in_version_1(const char *mount, const char *group) {
  int64_t cpus = PYCONV_MAX_THREADS;
  char pattern[256];
  snprintf(pattern, sizeof pattern, "%s/*cpu*", mount);
  glob_t roots;
  if (glob(pattern, 0, NULL, &roots)) return cpus;
  for (size_t i = 0; i < roots.gl_pathc; i++)
    cpus = min64(cpus, cpus_under(roots.gl_pathv[i], group));
  globfree(&roots);
  return cpus;
}

static bool controls_cpu(char *controllers) {
  for (const char *name; (name = strsep(&controllers, ","));) {
    if (!strcmp(name, "cpu")) return true;
  }
  return false;
}

int cgroup_cpus(const char *membership, const char *mount) {
  int64_t cpus = PYCONV_MAX_THREADS;
  FILE *file = fopen(membership, "re");
  if (!file) return (int)cpus;
  /* "0::/path" in version 2, and "4:cpu,cpuacct:/path" in version 1. */
  for (char line[1024], controllers[128], group[960]; fgets(line, sizeof line, file);) {
    if (sscanf(line, "0::%959[^\n]", group) == 1) cpus = min64(cpus, cpus_under(mount, group));
    else if (sscanf(line, "%*d:%127[^:]:%959[^\n]", controllers, group) == 2 &&
             controls_cpu(controllers))
      cpus = min64(cpus, cpus_in_version_1(mount, group));
  }
  fclose(file);
  return (int)cpus;
}
#endif

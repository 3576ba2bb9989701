/* What the system says of caches, and the readers of folders laid out as Linux does. */
#include <stdio.h>

#include "platform/caches.h"
#include "suites.h"

/* A sandbox or an emulator may report none. */
void test_cache_sizes(void) {
  const int64_t l1 = cache_bytes(1), l2 = cache_bytes(2);
  printf("the system reports %" PRId64 " KiB of L1 and %" PRId64 " KiB of L2\n", l1 / KIB,
         l2 / KIB);
  if (!l1 || !l2) return;
  begin_case(0);
  describe("the caches of this CPU");
  CHECK(l1 >= 8 * KIB && l1 <= 512 * KIB && l1 < l2 && l2 <= 64 * MIB, "no core has those");
}

#ifdef __linux__
#include <ftw.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "platform/cgroup.h"

enum { UNLIMITED = PYCONV_MAX_THREADS };

static const struct machine {
  const char *name;
  int cpus;
  const char *files[4][2]; /* path and text; `self` is the membership file */
} machines[] = {
    {"no cgroups", UNLIMITED, {{0}}},
    {"a container", 2, {{"self", "0::/\n"}, {"fs/cpu.max", "200000 100000\n"}}},
    {"no quota", UNLIMITED, {{"self", "0::/\n"}, {"fs/cpu.max", "max 100000\n"}}},
    {"a fraction", 2, {{"self", "0::/a\n"}, {"fs/a/cpu.max", "100001 100000\n"}}},
    {"under one CPU", 1, {{"self", "0::/a\n"}, {"fs/a/cpu.max", "1000 100000\n"}}},
    {"a tighter parent",
     3,
     {{"self", "0::/a/b c\n"}, {"fs/a/cpu.max", "300 100\n"}, {"fs/a/b c/cpu.max", "800 100\n"}}},
    {"a tighter child",
     4,
     {{"self", "0::/a/b c\n"}, {"fs/a/cpu.max", "800 100\n"}, {"fs/a/b c/cpu.max", "400 100\n"}}},
    {"a sibling's quota", UNLIMITED, {{"self", "0::/a\n"}, {"fs/b/cpu.max", "100 100\n"}}},
    {"a quota outside the mount", UNLIMITED, {{"self", "0::/\n"}, {"cpu.max", "100 100\n"}}},
    {"version 1",
     5,
     {{"self", "5:memory:/x\n4:cpu,cpuacct:/x\n1:name=systemd:/x\n"},
      {"fs/cpu,cpuacct/x/cpu.cfs_quota_us", "500000\n"},
      {"fs/cpu,cpuacct/x/cpu.cfs_period_us", "100000\n"}}},
    {"version 1 in a container, which sees the host's path",
     6,
     {{"self", "4:cpu,cpuacct:/docker/0123\n"},
      {"fs/cpu,cpuacct/cpu.cfs_quota_us", "600000\n"},
      {"fs/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}}},
    {"version 1, mounted under another order of its controllers",
     7,
     {{"self", "4:cpuacct,cpu:/x\n"},
      {"fs/cpu,cpuacct/x/cpu.cfs_quota_us", "700000\n"},
      {"fs/cpu,cpuacct/x/cpu.cfs_period_us", "100000\n"}}},
    {"version 1, with a quota on the path of another controller",
     UNLIMITED,
     {{"self", "5:cpuset:/x\n4:cpu:/\n"},
      {"fs/cpu/x/cpu.cfs_quota_us", "100000\n"},
      {"fs/cpu/x/cpu.cfs_period_us", "100000\n"}}},
    {"version 1 without a quota",
     UNLIMITED,
     {{"self", "4:cpu:/\n"},
      {"fs/cpu/cpu.cfs_quota_us", "-1\n"},
      {"fs/cpu/cpu.cfs_period_us", "100000\n"}}},
    {"a period of zero", UNLIMITED, {{"self", "0::/\n"}, {"fs/cpu.max", "100 0\n"}}},
    {"a huge quota", UNLIMITED, {{"self", "0::/\n"}, {"fs/cpu.max", "9223372036854775807 1\n"}}},
    {"nonsense", UNLIMITED, {{"self", "\n::\nx\n0::\n"}, {"fs/cpu.max", ""}}},
};

static void write_file(const char *root, const char *name, const char *text) {
  char path[256];
  snprintf(path, sizeof path, "%s/%s", root, name);
  for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = '\0';
    mkdir(path, 0700);
  }
  FILE *file = fopen(path, "w");
  if (CHECK(file, "cannot write %s", path)) fputs(text, file), fclose(file);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
  (void)status, (void)type, (void)walk;
  return remove(path);
}

static void test_cgroups(void) {
  for (const struct machine *m = machines; m < machines + COUNT_OF(machines); m++) {
    begin_case(0);
    describe("cgroups: %s", m->name);
    char root[] = "/tmp/pyconv-cgroup-XXXXXX", membership[64], mount[64];
    if (!CHECK(mkdtemp(root), "cannot make a folder in /tmp")) continue;
    for (int i = 0; m->files[i][0]; i++) write_file(root, m->files[i][0], m->files[i][1]);
    snprintf(membership, sizeof membership, "%s/self", root);
    snprintf(mount, sizeof mount, "%s/fs", root);
    const int cpus = cgroup_cpus(membership, mount);
    CHECK(cpus == m->cpus, "%d CPUs and not %d", cpus, m->cpus);
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
  }
}

static void test_listed_caches(void) {
  static const char *const files[][2] = {
      {"index0/level", "1\n"}, {"index0/type", "Instruction\n"}, {"index0/size", "32K\n"},
      {"index1/level", "1\n"}, {"index1/type", "Data\n"},        {"index1/size", "64K\n"},
      {"index2/level", "2\n"}, {"index2/type", "Unified\n"},     {"index2/size", "1024K\n"},
      {"index3/level", "3\n"}, {"index3/type", "Unified\n"}};
  begin_case(0);
  describe("the caches that Linux lists");
  char root[] = "/tmp/pyconv-caches-XXXXXX";
  if (!CHECK(mkdtemp(root), "cannot make a folder in /tmp")) return;
  CHECK(listed_cache_bytes(root, 1) == 0, "an empty folder has a cache");
  for (int i = 0; i < COUNT_OF(files); i++) write_file(root, files[i][0], files[i][1]);
  CHECK(listed_cache_bytes(root, 1) == 64 * KIB, "L1 is wrong");
  CHECK(listed_cache_bytes(root, 2) == MIB, "L2 is wrong");
  CHECK(listed_cache_bytes(root, 3) == 0, "a cache without a size has one");
  nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void test_system_files(void) { test_cgroups(), test_listed_caches(); }
#else
void test_system_files(void) { puts("untested: the readers of Linux's files"); }
#endif

#include "caches.h"

#include <inttypes.h>
#include <stdio.h>

static bool read_word(const char *folder, int index, const char *name, char word[32]) {
  char path[512];
  snprintf(path, sizeof path, "%s/index%d/%s", folder, index, name);
  FILE *file = fopen(path, "r");
  if (!file) return false;
  const bool found = fscanf(file, "%31s", word) == 1;
  fclose(file);
  return found;
}

/* Linux gives every size in KiB, as in "64K". */
int64_t listed_cache_bytes(const char *folder, int level) {
  char word[32];
  for (int index = 0; read_word(folder, index, "level", word); index++) {
    int64_t size;
    if (word[0] == '0' + level && read_word(folder, index, "type", word) &&
        strcmp(word, "Instruction") && read_word(folder, index, "size", word) &&
        sscanf(word, "%" SCNd64, &size) == 1)
      return size * KIB;
  }
  return 0;
}

#if defined(__APPLE__)
#include <sys/sysctl.h>

/* Values have 32 or 64 bits, and every Mac is little-endian. */
static int64_t system_number(const char *name) {
  int64_t value = 0;
  size_t bytes = sizeof value;
  return sysctlbyname(name, &value, &bytes, NULL, 0) ? 0 : value;
}

/* Level 0 is that of the fastest cores, a cluster of which shares one L2. */
int64_t cache_bytes(int level) {
  if (level == 1) return system_number("hw.perflevel0.l1dcachesize");
  return system_number("hw.perflevel0.l2cachesize") /
         max64(system_number("hw.perflevel0.cpusperl2"), 1);
}
#elif defined(_WIN32)
#include <stdlib.h>
#include <windows.h>

/* The records are those of the calling thread's group of CPUs. Any core stands for all. */
int64_t cache_bytes(int level) {
  DWORD bytes = 0;
  GetLogicalProcessorInformation(NULL, &bytes);
  SYSTEM_LOGICAL_PROCESSOR_INFORMATION *records = malloc(bytes);
  int64_t found = 0;
  if (!records || !GetLogicalProcessorInformation(records, &bytes)) bytes = 0;
  for (size_t i = 0; i < bytes / sizeof *records && !found; i++) {
    const CACHE_DESCRIPTOR *cache = &records[i].Cache;
    if (records[i].Relationship == RelationCache && cache->Level == level &&
        (cache->Type == CacheData || cache->Type == CacheUnified))
      found = cache->Size;
  }
  free(records);
  return found;
}
#else
#include <unistd.h>

/* glibc asks an x86 CPU itself, which works where /sys is hidden. On Arm it knows nothing. */
int64_t cache_bytes(int level) {
#ifdef _SC_LEVEL2_CACHE_SIZE
  const long known = sysconf(level == 1 ? _SC_LEVEL1_DCACHE_SIZE : _SC_LEVEL2_CACHE_SIZE);
  if (known > 0) return known;
#endif
  return listed_cache_bytes("/sys/devices/system/cpu/cpu0/cache", level);
}
#endif

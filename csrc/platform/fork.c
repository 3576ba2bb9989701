#include "fork.h"

#include "system.h"

static int generation = 1;

static void count_fork(void) { generation++; }

__attribute__((constructor)) static void watch_forks(void) { on_fork(NULL, NULL, count_fork); }

int fork_generation(void) { return generation; }

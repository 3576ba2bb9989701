#include "fork.h"

#include <pthread.h>

static int generation = 1;

static void count_fork(void) { generation++; }

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, count_fork);
}

int fork_generation(void) { return generation; }

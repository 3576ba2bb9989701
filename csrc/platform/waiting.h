/* Waiting until other threads have made something true: awake for a while, and then asleep. */
#pragma once

#include "system.h"

/* It must read sequentially consistent atomics alone. */
typedef bool predicate(const void *context);

/* Returns whether it came to hold in about that time. */
bool spin_until(predicate *holds, const void *context, int microseconds);

typedef struct wait_queue {
  _Atomic int sleepers;
  mutex mutex;
  condition_variable changed;
} wait_queue;

void wait_queue_init(wait_queue *q);
void wait_queue_destroy(wait_queue *q);

/* Returns whether it holds, after one sleep at most. */
bool sleep_until(wait_queue *q, predicate *holds, const void *context, int milliseconds);

/* For whoever has made it true. One load, where nobody sleeps. */
void wake_all(wait_queue *q);

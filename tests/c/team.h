/* Counting the threads that come to a call, on either pool. */
#pragma once

#include "harness.h"

enum { MOST_MEMBERS = 64 };

typedef struct roll_call {
  int expected; /* member 0 waits for so many, itself included */
  _Atomic int present, newcomers, moved;
  int visits[MOST_MEMBERS];
} roll_call;

/* A pyconv_body. A thread has moved if its index is not that of its last call. */
void answer_roll(void *roll, int member);

/* Whether the first `expected` members came once each, and no other. */
bool all_came(const roll_call *roll);

/* The same, for a call on the library's own pool. */
bool own_pool_gives(int members);

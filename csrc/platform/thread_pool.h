/* The library's own threads, for a process without OpenMP.
 *
 * A caller borrows a team, posts its call there, and works as member 0. Helpers join as they wake:
 *
 *   0 wakes 1 and 2,   1 wakes 3 and 4,   2 wakes 5 and 6,   ...
 *
 * When its own part returns, the caller closes the call and waits only for those that are inside.
 * So a helper that has no core, or could not be started, delays nobody. There are as many teams as
 * there have been callers at once, and a forked child starts with none. */
#pragma once

#include "common.h"

/* Calls `body` with 0 on this thread, and at most once with each other index below `members`. */
void run_on_own_pool(int members, pyconv_body *body, void *work);

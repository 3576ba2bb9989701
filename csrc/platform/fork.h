/* Telling what a thread of this process is doing from what one of its parent's left undone. */
#pragma once

/* Positive, and larger in a forked child than in its parent. */
int fork_generation(void);

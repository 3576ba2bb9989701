/* What the tests need that Windows spells differently. They take pthreads from mingw-w64. */
#pragma once

#include <stdint.h>

/* Prints a line to stderr, and exits with 2. */
_Noreturn void quit(const char *format, ...) __attribute__((format(printf, 1, 2)));

int64_t page_bytes(void);

/* Whole pages, between two that fault. */
char *map_fenced(int64_t bytes);
void unmap_fenced(char *start, int64_t bytes);

/* For the first fatal signal, unless a sanitizer handles it. */
void call_on_crash(void (*handler)(int signal));

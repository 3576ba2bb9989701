#include "host.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "platform/system.h"

void quit(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments), fputc('\n', stderr);
  va_end(arguments);
  exit(2);
}

#ifdef _WIN32
#include <windows.h>

int64_t page_bytes(void) { return 4 * KIB; }

static bool forbid(char *page) {
  return VirtualProtect(page, (size_t)page_bytes(), PAGE_NOACCESS, &(DWORD){0});
}

void call_on_crash(void (*handler)(int)) {
  static const int signals[] = {SIGSEGV, SIGILL, SIGFPE, SIGABRT};
  for (int i = 0; i < COUNT_OF(signals); i++) signal(signals[i], handler);
}
#else
#include <sys/mman.h>
#include <unistd.h>

int64_t page_bytes(void) { return sysconf(_SC_PAGESIZE); }

static bool forbid(char *page) { return !mprotect(page, (size_t)page_bytes(), PROT_NONE); }

void call_on_crash(void (*handler)(int)) {
  static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTERM};
  for (int i = 0; i < COUNT_OF(signals); i++) {
    struct sigaction action;
    sigaction(signals[i], NULL, &action);
    if (action.sa_handler != SIG_DFL) continue;
    action = (struct sigaction){.sa_handler = handler, .sa_flags = SA_RESETHAND};
    sigaction(signals[i], &action, NULL);
  }
}
#endif

char *map_fenced(int64_t bytes) {
  char *all = map_pages((size_t)(bytes + 2 * page_bytes()));
  if (!all || !forbid(all) || !forbid(all + page_bytes() + bytes)) abort();
  return all + page_bytes();
}

void unmap_fenced(char *start, int64_t bytes) {
  unmap_pages(start - page_bytes(), (size_t)(bytes + 2 * page_bytes()));
}

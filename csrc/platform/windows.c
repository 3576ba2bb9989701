/* system.h on Windows. */
#include "system.h"

#ifdef _WIN32
#include <process.h>
#include <windows.h>

#ifndef __clang__
#error "Use Clang on Windows: GCC spills AVX registers there to a stack that it has not aligned"
#endif

/* ---- Locks -------------------------------------------------------------- */

_Static_assert(sizeof(mutex) == sizeof(SRWLOCK) && sizeof(once) == sizeof(INIT_ONCE) &&
                   sizeof(condition_variable) == sizeof(CONDITION_VARIABLE),
               "each is one pointer");

void mutex_init(mutex *m) { InitializeSRWLock((SRWLOCK *)m); }
void mutex_destroy(mutex *m) { (void)m; }
void mutex_lock(mutex *m) { AcquireSRWLockExclusive((SRWLOCK *)m); }
void mutex_unlock(mutex *m) { ReleaseSRWLockExclusive((SRWLOCK *)m); }

void condition_init(condition_variable *c) { InitializeConditionVariable((CONDITION_VARIABLE *)c); }
void condition_destroy(condition_variable *c) { (void)c; }
void condition_broadcast(condition_variable *c) {
  WakeAllConditionVariable((CONDITION_VARIABLE *)c);
}

void condition_wait(condition_variable *c, mutex *held, int milliseconds) {
  SleepConditionVariableSRW((CONDITION_VARIABLE *)c, (SRWLOCK *)held,
                            milliseconds == FOREVER ? INFINITE : (DWORD)milliseconds, 0);
}

void run_once(once *o, void (*action)(void)) {
  BOOL is_first;
  if (!InitOnceBeginInitialize((INIT_ONCE *)o, 0, &is_first, NULL) || !is_first) return;
  action();
  InitOnceComplete((INIT_ONCE *)o, 0, NULL);
}

/* ---- Libraries ---------------------------------------------------------- */

/* Intel's, which PyTorch brings, or LLVM's. */
void *loaded_openmp_library(void) {
  HMODULE library;
  if (GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN, L"libiomp5md.dll", &library) ||
      GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN, L"libomp.dll", &library))
    return library;
  return NULL;
}

any_function *library_function(void *library, const char *name) {
  return (any_function *)GetProcAddress(library, name);
}

/* ---- Threads ------------------------------------------------------------ */

static unsigned __stdcall enter_thread(void *context) {
  thread_entry *entry = context;
  entry->run(entry);
  return 0;
}

bool start_thread(thread_entry *entry) {
  HMODULE self;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                     (const WCHAR *)enter_thread, &self);
  const uintptr_t thread = _beginthreadex(NULL, 0, enter_thread, entry, 0, NULL);
  if (thread) CloseHandle((HANDLE)thread);
  return thread != 0;
}

void yield_thread(void) { SwitchToThread(); }

/* There is no cap on address space. */
bool stacks_fit(int count) { return (void)count, true; }

/* A mask describes one group of up to 64 CPUs. From Windows 11 on, threads move among all groups
 * unless the process has been given a mask; before, they stay in one. */
int allowed_cpus(void) {
  USHORT groups[64], count = COUNT_OF(groups);
  int cpus = 0;
  if (GetActiveProcessorGroupCount() > 1 &&
      GetProcessGroupAffinity(GetCurrentProcess(), &count, groups) && count > 1) {
    while (count) cpus += (int)GetActiveProcessorCount(groups[--count]);
  } else {
    DWORD_PTR own, all;
    if (GetProcessAffinityMask(GetCurrentProcess(), &own, &all)) cpus = __builtin_popcountll(own);
  }
  return (int)max64(cpus, 1);
}

int quota_cpus(void) { return PYCONV_MAX_THREADS; }

void on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  (void)before, (void)in_parent, (void)in_child;
}

double steady_seconds(void) {
  LARGE_INTEGER ticks, rate;
  QueryPerformanceCounter(&ticks), QueryPerformanceFrequency(&rate);
  return (double)ticks.QuadPart / (double)rate.QuadPart;
}

/* Where XCR0 has the tiles, Windows enables them for a thread at its first use. */
bool permit_tiles(void) { return true; }

/* ---- Memory ------------------------------------------------------------- */

void *map_pages(size_t bytes) {
  return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void unmap_pages(void *start, size_t bytes) { (void)bytes, VirtualFree(start, 0, MEM_RELEASE); }

/* Large pages take a privilege that users lack. */
void prefer_huge_pages(void *start, size_t bytes) { (void)start, (void)bytes; }
#endif

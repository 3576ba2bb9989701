/* A set-associative cache: a call's hash picks a set, which lists its handles latest first. */
#include "handles.h"

#include <stdlib.h>
#include <string.h>

#include "platform/system.h"

/* A handle takes a few kilobytes, whatever its problem's size. A network has some hundred calls. */
enum { SET_BITS = 7, WAYS = 16 };

static shared_handle *sets[1 << SET_BITS][WAYS];
static mutex sets_mutex = MUTEX_INITIAL;

/* Fibonacci hashing, whose top bits depend on all others. */
static shared_handle **set_of(const xla_call *call) {
  uint64_t words[sizeof *call / sizeof(uint64_t)], hash = 0;
  memcpy(words, call, sizeof words);
  for (size_t i = 0; i < sizeof words / sizeof *words; i++)
    hash = (hash + words[i]) * 0x9e3779b97f4a7c15;
  return sets[hash >> (64 - SET_BITS)];
}

/* Quick enough to do under the mutex: a handle plans only when it first runs. */
static pyconv_status create(const xla_call *call, shared_handle **created) {
  shared_handle *shared = malloc(sizeof *shared);
  if (!shared) return PYCONV_OUT_OF_MEMORY;
  shared->owners = 1;
  memcpy(&shared->call, call, sizeof *call);
  pyconv_options options = {
      .threads = call->threads, .isa = call->isa, .algorithm = call->algorithm};
  if (*call->config) options.config[call->pass] = call->config;
  const pyconv_status status = pyconv_handle_create(&call->problem, &options, &shared->handle);
  if (status == PYCONV_OK) *created = shared;
  else free(shared);
  return status;
}

static pyconv_status move_to_front(shared_handle **set, const xla_call *call) {
  int way = 0;
  while (way < WAYS && set[way] && memcmp(&set[way]->call, call, sizeof *call)) way++;
  shared_handle *shared = way < WAYS ? set[way] : NULL;
  const pyconv_status status = shared ? PYCONV_OK : create(call, &shared);
  if (status != PYCONV_OK) return status;
  if (way == WAYS) return_handle(set[--way]);
  memmove(set + 1, set, (size_t)way * sizeof *set);
  set[0] = shared;
  return PYCONV_OK;
}

pyconv_status borrow_handle(const xla_call *call, shared_handle **borrowed) {
  shared_handle **set = set_of(call);
  mutex_lock(&sets_mutex);
  const pyconv_status status = move_to_front(set, call);
  if (status == PYCONV_OK) (*borrowed = set[0])->owners++;
  mutex_unlock(&sets_mutex);
  return status;
}

void return_handle(shared_handle *shared) {
  if (--shared->owners) return;
  pyconv_handle_destroy(shared->handle);
  free(shared);
}

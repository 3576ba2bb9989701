#include "config.h"

#include <stdio.h>
#include <stdlib.h>

#include "platform/status.h"

int knob_count(const solver *s) {
  int count = 0;
  while (count < MAX_KNOBS && s->knobs[count].name) count++;
  return count;
}

pyconv_status parse_config(const char *text, job_kind kind, choice *parsed) {
  const char *at = text + strcspn(text, ":");
  *parsed = (choice){.solver = solver_named(kind, text, (size_t)(at - text))};
  if (!parsed->solver)
    return INVALID("config '%s' names no solver of this pass; take one from pyconv.solvers", text);
  for (int i = 0; i < knob_count(parsed->solver); i++) {
    const knob *k = &parsed->solver->knobs[i];
    const size_t length = strlen(k->name);
    if (*at != (i ? ',' : ':') || strncmp(at + 1, k->name, length) || at[length + 1] != '=') {
      return INVALID("config '%s' needs '%s=' as its setting number %d", text, k->name, i + 1);
    }
    char *end;
    const int64_t value = strtoll(at + length + 2, &end, 10);
    if (end == at + length + 2 || value < k->low || value > k->high) {
      return INVALID("config '%s': %s must be a number from %d to %d", text, k->name, k->low,
                     k->high);
    }
    parsed->config.value[i] = (int)value;
    at = end;
  }
  return *at ? INVALID("config '%s' has '%s' left over", text, at) : PYCONV_OK;
}

void print_config(const solver *s, const config *c, char *text, size_t capacity) {
  int length = snprintf(text, capacity, "%s", s->name);
  for (int i = 0; i < knob_count(s); i++) {
    length += snprintf(text + length, capacity - (size_t)length, "%c%s=%d", i ? ',' : ':',
                       s->knobs[i].name, c->value[i]);
  }
}

/* Configs as strings: "solver:knob=value,knob=value". */
#pragma once

#include "solver_table.h"

typedef struct choice {
  const solver *solver; /* NULL leaves it to the cost model */
  config config;
} choice;

int knob_count(const solver *s);
pyconv_status parse_config(const char *text, job_kind kind, choice *parsed);
void print_config(const solver *s, const config *c, char *text, size_t capacity);

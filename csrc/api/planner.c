#include "planner.h"

#include <stdio.h>
#include <stdlib.h>

#include "platform/status.h"

extern const solver direct_taps, planar_taps, lanewise_taps, rowwise_taps, dotwise_taps,
    winograd_taps, direct_weights, lanewise_weights, rowwise_weights, winograd_weights, bias_sums;

static const solver *const solvers[] = {&direct_taps,      &planar_taps,      &lanewise_taps,
                                        &rowwise_taps,     &dotwise_taps,     &winograd_taps,
                                        &direct_weights,   &lanewise_weights, &rowwise_weights,
                                        &winograd_weights, &bias_sums};

#define SOLVER_NAMES "direct, planar, lanewise, rowwise, dotwise and winograd"

/* ---- Strings ------------------------------------------------------------ */

static bool is_named(const char *name, const char *text, size_t length) {
  return strlen(name) == length && !strncmp(name, text, length);
}

pyconv_status parse_disabled(const char *names, unsigned *disabled) {
  *disabled = 0;
  while (names && *(names += strspn(names, ", "))) {
    const size_t length = strcspn(names, ", ");
    unsigned named = 0;
    for (int i = 0; i < COUNT_OF(solvers); i++) {
      if (solvers[i]->kind != JOB_BIAS && is_named(solvers[i]->name, names, length))
        named |= 1u << i;
    }
    if (!named)
      return INVALID("PYCONV_DISABLE names '%.*s', but the solvers are " SOLVER_NAMES, (int)length,
                     names);
    *disabled |= named;
    names += length;
  }
  return PYCONV_OK;
}

static int knob_count(const solver *s) {
  int count = 0;
  while (count < MAX_KNOBS && s->knobs[count].name) count++;
  return count;
}

pyconv_status parse_config(const char *text, job_kind kind, choice *parsed) {
  *parsed = (choice){0};
  const char *at = text + strcspn(text, ":");
  for (int i = 0; i < COUNT_OF(solvers); i++) {
    if (solvers[i]->kind == kind && is_named(solvers[i]->name, text, (size_t)(at - text)))
      parsed->solver = solvers[i];
  }
  if (!parsed->solver)
    return INVALID("config '%s' names no solver of this pass; take one from pyconv.solvers", text);
  for (int i = 0; i < knob_count(parsed->solver); i++) {
    const knob *k = &parsed->solver->knobs[i];
    const size_t length = strlen(k->name);
    if (*at != (i ? ',' : ':') || strncmp(at + 1, k->name, length) || at[length + 1] != '=') {
      return INVALID("config '%s' needs '%s=' as its setting number %d", text, k->name, i + 1);
    }
    char *end;
    const long value = strtol(at + length + 2, &end, 10);
    if (end == at + length + 2 || value < k->low || value > k->high) {
      return INVALID("config '%s': %s must be a number from %d to %d", text, k->name, k->low,
                     k->high);
    }
    parsed->config.value[i] = (int)value;
    at = end;
  }
  return *at ? INVALID("config '%s' has '%s' left over", text, at) : PYCONV_OK;
}

static void print_config(const solver *s, const config *c, char *text, size_t capacity) {
  int length = snprintf(text, capacity, "%s", s->name);
  for (int i = 0; i < knob_count(s); i++) {
    length += snprintf(text + length, capacity - (size_t)length, "%c%s=%d", i ? ',' : ':',
                       s->knobs[i].name, c->value[i]);
  }
}

/* ---- Plans -------------------------------------------------------------- */

static int64_t plan_scratch_bytes(const plan *p) {
  return CACHE_LINE + p->shared_bytes + p->threads * p->thread_bytes;
}

int64_t route_scratch_bytes(const route *r) {
  return max64(plan_scratch_bytes(&r->main.plan), plan_scratch_bytes(&r->fallback.plan));
}

int route_threads(const route *r) {
  return (int)max64(r->main.plan.threads, r->fallback.plan.threads);
}

/* From start to end, with tasks as equal as they are meant to be. */
static double plan_cycles(const plan *p) {
  enum { TEAM_CYCLES = 5000 };
  double cycles = p->threads > 1 ? TEAM_CYCLES : 0;
  for (const stage *each = p->stages; each < p->stages + p->stage_count; each++) {
    if (each->tasks)
      cycles += each->cycles / (double)each->tasks * (double)ceil_div(each->tasks, p->threads);
  }
  return cycles;
}

static const char *prepare(const job *j, const choice *c, int threads, any_plan *made) {
  memset(made, 0, sizeof *made);
  plan *p = &made->plan;
  p->solver = c->solver, p->config = c->config, p->job = *j, p->threads = threads;
  for (int i = 0; i < knob_count(c->solver); i++) {
    const knob *k = &c->solver->knobs[i];
    p->config.value[i] = (int)clamp64(p->config.value[i], k->low, k->high);
  }
  const char *reason = c->solver->prepare(p);
  if (reason) return reason;
  /* The matrix of a fused GEMM counts as weights too. */
  const int64_t matrix = 12 * 4 * j->groups * j->outputs * j->matrix_columns;
  const int64_t fitting = (scratch_bound(j, threads) + matrix - p->shared_bytes) / p->thread_bytes;
  if (fitting < 1) return "it would need more scratch than pyconv promises to stay under";
  int64_t tasks = 1;
  for (int i = 0; i < p->stage_count; i++) tasks = max64(tasks, p->stages[i].tasks);
  p->threads = (int)min64(p->threads, min64(fitting, tasks));
  return NULL;
}

/* Where people count on plain sums whatever the filter is: in causal layers, and in float64. */
static const char *why_auto_stays_plain(const job *j) {
  if (j->kind != JOB_TAPS) return NULL;
  if (j->type == PYCONV_FLOAT64) return "in float64 it needs algorithm 'winograd'";
  for (const tap_axis *a = &j->axes[AXIS_H]; a <= &j->axes[AXIS_W]; a++) {
    if (a->taps == 1 && a->source == 1) return "in 1D it needs algorithm 'winograd'";
  }
  return NULL;
}

static const char *proposals_of(int row, const job *j, const preferences *allowed,
                                proposals *list) {
  const solver *s = solvers[row];
  list->count = 0;
  if (allowed->disabled >> row & 1) return "PYCONV_DISABLE leaves it out";
  if (j->kind != JOB_BIAS && allowed->algorithm == (s->winograd ? PYCONV_DIRECT : PYCONV_WINOGRAD))
    return "`algorithm` leaves it out";
  if (s->winograd && allowed->algorithm == PYCONV_AUTO && why_auto_stays_plain(j))
    return why_auto_stays_plain(j);
  return s->propose(j, list);
}

/* With few channels, the transforms and the screens cost about what Winograd saves. */
static bool needs_asking_for(const solver *s, const job *j) {
  return s->winograd && min64(j->inputs, j->outputs) < 8;
}

/* The choice fixes the bits, so it cannot follow the real number of threads. */
enum { TYPICAL_THREADS = 2 };

static pyconv_status cheapest(const job *j, const preferences *allowed, choice *best) {
  const char *winograd_reason = "";
  double least = 0;
  for (int row = 0; row < COUNT_OF(solvers); row++) {
    const solver *s = solvers[row];
    if (s->kind != j->kind || (allowed->algorithm == PYCONV_AUTO && needs_asking_for(s, j)))
      continue;
    proposals list;
    const char *reason = proposals_of(row, j, allowed, &list);
    for (int i = 0; i < list.count; i++) {
      any_plan trial;
      if ((reason = prepare(j, &(choice){s, list.config[i]}, 1, &trial))) continue;
      const choice c = {s, trial.plan.config};
      double cycles = plan_cycles(&trial.plan);
      if (best->solver && cycles >= TYPICAL_THREADS * least) continue;
      if (!prepare(j, &c, TYPICAL_THREADS, &trial)) cycles = plan_cycles(&trial.plan);
      if (!best->solver || cycles < least) *best = c, least = cycles;
    }
    if (s->winograd && reason) winograd_reason = reason;
  }
  if (best->solver) return PYCONV_OK;
  if (allowed->algorithm == PYCONV_WINOGRAD)
    return INVALID("algorithm 'winograd' does not apply: %s", winograd_reason);
  return INVALID("PYCONV_DISABLE leaves no solver that applies to this problem");
}

static pyconv_status make_plan(const job *j, const preferences *allowed, const choice *forced,
                               any_plan *made) {
  choice chosen = *forced;
  if (!chosen.solver) {
    TRY(cheapest(j, allowed, &chosen));
  } else {
    int row = 0;
    while (solvers[row] != chosen.solver) row++;
    proposals unused;
    const char *reason = proposals_of(row, j, allowed, &unused);
    if (!reason) reason = prepare(j, &chosen, 1, made);
    if (reason)
      return INVALID("config for solver '%s' does not apply: %s", chosen.solver->name, reason);
  }
  /* What fits one thread's bound fits that of more, if need be by using fewer. */
  if (prepare(j, &chosen, allowed->threads, made)) prepare(j, &chosen, 1, made);
  return PYCONV_OK;
}

/* The fallback is the plan of algorithm 'direct', so that both give the same bits. */
pyconv_status make_route(const job *j, const preferences *allowed, const choice *forced,
                         route *made) {
  memset(&made->fallback, 0, sizeof made->fallback);
  made->hides = allowed->algorithm == PYCONV_AUTO;
  TRY(make_plan(j, allowed, forced, &made->main));
  if (!made->main.plan.solver->winograd || j->kind != JOB_TAPS) return PYCONV_OK;
  preferences plain = {allowed->threads, PYCONV_DIRECT, allowed->disabled};
  if (make_plan(j, &plain, &(choice){0}, &made->fallback) == PYCONV_OK) return PYCONV_OK;
  plain.disabled = 0;
  return make_plan(j, &plain, &(choice){0}, &made->fallback);
}

void describe_route(const route *r, pyconv_plan_info *info) {
  const plan *p = &r->main.plan;
  *info = (pyconv_plan_info){.solver = p->solver->name,
                             .isa = p->job.isa->name,
                             .scratch_bytes = (size_t)route_scratch_bytes(r),
                             .threads = p->threads,
                             .cycles = plan_cycles(p)};
  print_config(p->solver, &p->config, info->config, sizeof info->config);
  for (int i = 0; i < p->stage_count; i++)
    info->tasks += p->stages[i].when == ALWAYS ? p->stages[i].tasks : 0;
}

int list_plans(const job *j, const preferences *allowed, pyconv_plan_info *infos, int capacity) {
  int count = 0;
  for (int row = 0; row < COUNT_OF(solvers); row++) {
    const solver *s = solvers[row];
    if (s->kind != j->kind) continue;
    proposals list;
    const char *reason = proposals_of(row, j, allowed, &list);
    const int before = count;
    for (int i = 0; i < list.count; i++) {
      any_plan trial;
      if ((reason = prepare(j, &(choice){s, list.config[i]}, 1, &trial))) continue;
      route whole;
      make_route(j, allowed, &(choice){s, trial.plan.config}, &whole);
      if (count++ < capacity) describe_route(&whole, &infos[count - 1]);
    }
    if (count == before && count++ < capacity) {
      infos[count - 1] =
          (pyconv_plan_info){.solver = s->name, .isa = j->isa->name, .reason = reason};
    }
  }
  return count;
}

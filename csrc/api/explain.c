/* Plans, described for users. */
#include "handle.h"
#include "platform/status.h"

static void describe_route(const route *r, pyconv_plan_info *info) {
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

/* Returns the number of entries, which may exceed `capacity`. */
static int list_plans(const job *j, const preferences *allowed, pyconv_plan_info *infos,
                      int capacity) {
  int count = 0;
  const solver *s;
  for (int row = 0; (s = solver_at(row)); row++) {
    if (s->kind != j->kind) continue;
    proposals list;
    const char *reason = proposals_of(s, j, allowed, &list);
    const int before = count;
    for (int i = 0; i < list.count; i++) {
      any_plan trial;
      if ((reason = prepare_plan(j, &(choice){s, list.config[i]}, 1, &trial))) continue;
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

static pyconv_status traits_of(pyconv_handle *h, pyconv_pass pass, const pyconv_tensor *given,
                               unsigned *traits) {
  tensor tensors[ROLES];
  if (given) {
    TRY(import_for_pass(h, pass, given, tensors));
  } else {
    handle_lock(h);
    bound_for_pass(h, pass, tensors);
    handle_unlock(h);
  }
  operands unused;
  *traits = operands_of(&h->geometry, pass, tensors, &unused);
  return PYCONV_OK;
}

pyconv_status pyconv_explain(pyconv_handle *handle, pyconv_pass pass, const pyconv_tensor *tensors,
                             pyconv_plan_info *info) {
  TRY(check_pass(handle, pass));
  REQUIRE_POINTER(info);
  unsigned traits;
  const route *p;
  TRY(traits_of(handle, pass, tensors, &traits));
  TRY(route_for(handle, pass, traits, handle->allowed.threads, &p));
  describe_route(p, info);
  return PYCONV_OK;
}

pyconv_status pyconv_list_plans(pyconv_handle *handle, pyconv_pass pass,
                                const pyconv_tensor *tensors, pyconv_plan_info *infos, int capacity,
                                int *count) {
  TRY(check_pass(handle, pass));
  REQUIRE_POINTER(count);
  if (capacity > 0) REQUIRE_POINTER(infos);
  unsigned traits;
  TRY(traits_of(handle, pass, tensors, &traits));
  const job j = job_of(&handle->geometry, pass, handle->isa, traits);
  *count = list_plans(&j, &handle->allowed, infos, capacity);
  return PYCONV_OK;
}

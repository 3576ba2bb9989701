/* Checks a request to run a pass, opens its execution, and joins threads to it. */
#include <stdlib.h>

#include "handle.h"
#include "platform/runner.h"
#include "platform/status.h"
#include "platform/threads.h"

/* ---- Opening ------------------------------------------------------------ */

static pyconv_status check_call(const pyconv_handle *h, pyconv_pass pass, unsigned flags) {
  TRY(check_pass(h, pass));
  if (flags & ~(unsigned)PYCONV_ACCUMULATE) return INVALID("flags 0x%x has unknown bits", flags);
  if (!h->geometry.p.activation) return PYCONV_OK;
  if (pass != PYCONV_FORWARD) {
    return INVALID("the %s pass would leave out the problem's activation. Run it on a handle whose "
                   "problem has activation=None, with the gradient before the activation as "
                   "grad_output",
                   pyconv_pass_name(pass));
  }
  if (flags & PYCONV_ACCUMULATE) return INVALID("accumulate cannot be combined with an activation");
  return PYCONV_OK;
}

static pyconv_status check_bound(const pass_slots *used, pyconv_pass pass, const tensor *tensors) {
  for (int i = 0; i < used->count; i++) {
    if (!(used->use[i] & PYCONV_OPTIONAL) && !tensors[role_of(used->slot[i])].view.data) {
      return fail(PYCONV_NOT_BOUND, "%s is not bound, and the %s pass needs it",
                  pyconv_slot_name(used->slot[i]), pyconv_pass_name(pass));
    }
  }
  return PYCONV_OK;
}

static pyconv_status check_overlaps(const pass_slots *used, const tensor *tensors) {
  for (int i = 0; i < used->count; i++) {
    if (!(used->use[i] & PYCONV_WRITTEN)) continue;
    const tensor *out = &tensors[role_of(used->slot[i])];
    for (const tensor *in = tensors; in < tensors + ROLES; in++) {
      if (in != out) TRY(check_apart(out, in, in == &tensors[ROLE_RESIDUAL]));
    }
  }
  return PYCONV_OK;
}

static pyconv_status check_scratch(pyconv_handle *h, pyconv_pass pass,
                                   const pyconv_runner *runner) {
  size_t needed = 0;
  if (runner->scratch) TRY(pyconv_scratch_size(h, pass, &needed));
  if (runner->scratch_bytes >= needed) return PYCONV_OK;
  return INVALID("scratch has %zu bytes, too small for the %s pass, which needs %zu",
                 runner->scratch_bytes, pyconv_pass_name(pass), needed);
}

/* A plan for threads that will not come cuts the work too fine. But a caller's threads may have
 * other CPUs than this one, and a caller's scratch was sized for the handle's count. */
static int threads_to_plan_for(const pyconv_handle *h, const pyconv_runner *runner) {
  if (runner->parallel_for || runner->scratch) return h->allowed.threads;
  return threads_with_cpu(h->allowed.threads);
}

static pyconv_status open_on(pyconv_handle *h, pyconv_pass pass, const tensor tensors[ROLES],
                             unsigned flags, const pyconv_runner *runner, int threads,
                             execution **opened) {
  const pass_slots *used = &h->slots[pass];
  TRY(check_scratch(h, pass, runner));
  TRY(check_bound(used, pass, tensors));
  TRY(check_overlaps(used, tensors));
  operands o;
  const route *p;
  TRY(route_for(h, pass, operands_of(&h->geometry, pass, tensors, &o), threads, &p));
  o.accumulate = flags & PYCONV_ACCUMULATE;
  return execution_open(p, &o, &tensors[role_of(used->result)], tensors[ROLE_W].frozen, runner,
                        opened);
}

pyconv_status pyconv_run(pyconv_handle *handle, pyconv_pass pass, const pyconv_tensor *tensors,
                         unsigned flags, const pyconv_runner *runner) {
  TRY(check_call(handle, pass, flags));
  REQUIRE_POINTER(tensors);
  if (!runner) runner = &default_runner;
  tensor imported[ROLES];
  execution *e;
  TRY(import_for_pass(handle, pass, tensors, imported));
  TRY(check_runner(runner, imported, ROLES));
  TRY(open_on(handle, pass, imported, flags, runner, threads_to_plan_for(handle, runner), &e));
  execution_run(e, handle->allowed.threads);
  const pyconv_status status = execution_conclude(e);
  execution_close(e);
  return status;
}

pyconv_status pyconv_execute_with(pyconv_handle *handle, pyconv_pass pass,
                                  const pyconv_tensor *tensors, unsigned flags) {
  return pyconv_run(handle, pass, tensors, flags, NULL);
}

/* ---- On the bound tensors. The static ones need the mutex held. ---------- */

static pyconv_status conclude_run(pyconv_handle *h, run *r) {
  const pyconv_status status = execution_conclude(r->execution);
  if (status != PYCONV_OK && r->number >= 0 && h->executions - r->number <= HISTORY)
    h->history[r->number % HISTORY].cancelled = true;
  return status;
}

static pyconv_status open_run(pyconv_handle *h, pyconv_pass pass, unsigned flags, int threads,
                              run **opened) {
  TRY(check_idle(h, "execute"));
  if (h->latest) conclude_run(h, h->latest);
  tensor tensors[ROLES];
  bound_for_pass(h, pass, tensors);
  run *r = malloc(sizeof *r);
  if (!r) return fail(PYCONV_OUT_OF_MEMORY, "could not allocate an execution");
  *r = (run){.callers = 1, .number = -1};
  const pyconv_status status = open_on(h, pass, tensors, flags, &h->runner, threads, &r->execution);
  if (status == PYCONV_OK) *opened = h->latest = r;
  else free(r);
  return status;
}

/* Leaves `joined` NULL where the tid's execution is finished already. */
static pyconv_status join_run(pyconv_handle *h, pyconv_pass pass, unsigned flags, tid_state *tid,
                              run **joined) {
  const int64_t number = tid->calls, age = h->executions - number;
  const request asked = {(uint8_t)pass, flags & PYCONV_ACCUMULATE, false};
  request *known = &h->history[number % HISTORY];
  if (tid->busy)
    return fail(PYCONV_IN_USE, "this tid is in use by another call; give each thread its own");
  if (age == 0) {
    TRY(open_run(h, pass, flags, h->allowed.threads, joined));
    (*joined)->number = h->executions++;
    *known = asked;
  } else if (age <= HISTORY && (known->pass != pass || known->accumulate != asked.accumulate)) {
    return fail(PYCONV_IN_USE,
                "this tid's call belongs to execution %" PRId64 ", which is %s%s and not %s%s",
                number, pyconv_pass_name(known->pass), known->accumulate ? " with accumulate" : "",
                pyconv_pass_name(pass), asked.accumulate ? " with accumulate" : "");
  } else if (h->latest && h->latest->number == number) {
    *joined = h->latest;
    h->latest->callers++;
  }
  tid->calls++;
  tid->busy = *joined != NULL;
  return age <= HISTORY && known->cancelled && !*joined ? cancelled() : PYCONV_OK;
}

static pyconv_status leave_run(pyconv_handle *h, run *r) {
  const pyconv_status status = conclude_run(h, r);
  if (--r->callers) return status;
  if (h->latest == r) h->latest = NULL;
  execution_close(r->execution);
  free(r);
  return status;
}

pyconv_status pyconv_execute(pyconv_handle *handle, pyconv_pass pass, unsigned flags) {
  TRY(check_call(handle, pass, flags));
  run *r = NULL;
  handle_lock(handle);
  pyconv_status status =
      open_run(handle, pass, flags, threads_to_plan_for(handle, &handle->runner), &r);
  handle_unlock(handle);
  if (!r) return status;
  execution_run(r->execution, handle->allowed.threads);
  handle_lock(handle);
  status = leave_run(handle, r);
  handle_unlock(handle);
  return status;
}

pyconv_status pyconv_execute_thread(pyconv_handle *handle, pyconv_pass pass, int start_thread,
                                    int tid, unsigned flags) {
  TRY(check_call(handle, pass, flags));
  const int64_t place = (int64_t)tid - start_thread, threads = handle->allowed.threads;
  if (place < 0 || place >= threads) {
    return INVALID("tid is %d; with start_thread=%d and threads=%" PRId64
                   " it must be from %d to %" PRId64,
                   tid, start_thread, threads, start_thread, start_thread + threads - 1);
  }
  run *r = NULL;
  handle_lock(handle);
  pyconv_status status = join_run(handle, pass, flags, &handle->tids[place], &r);
  handle_unlock(handle);
  if (!r) return status;
  execution_work(r->execution);
  handle_lock(handle);
  handle->tids[place].busy = false;
  status = leave_run(handle, r);
  handle_unlock(handle);
  return status;
}

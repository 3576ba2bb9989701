/* The three ways to run a pass. */
#include <stdlib.h>

#include "handle.h"
#include "overlap.h"
#include "status.h"

/* ---- Opening ------------------------------------------------------------ */

static pyconv_status check_call(const pyconv_handle *h, pyconv_pass pass, unsigned flags) {
  TRY(check_pass(h, pass));
  if (flags & ~(unsigned)PYCONV_ACCUMULATE) return INVALID("flags 0x%x has unknown bits", flags);
  if (!h->geometry.p.activation) return PYCONV_OK;
  if (pass != PYCONV_FORWARD) {
    return INVALID("the %s pass would leave out the problem's activation. Run it on a handle whose "
                   "problem has activation=None, with the gradient before the activation as "
                   "grad_output",
                   pass_name(pass));
  }
  if (flags & PYCONV_ACCUMULATE) return INVALID("accumulate cannot be combined with an activation");
  return PYCONV_OK;
}

static pyconv_status check_bound(const pass_slots *used, pyconv_pass pass, const tensor *tensors) {
  for (int i = 0; i < used->required; i++) {
    if (!tensors[used->slot[i]].view.data) {
      return fail(PYCONV_NOT_BOUND, "%s is not bound, and the %s pass needs it",
                  slot_name(used->slot[i]), pass_name(pass));
    }
  }
  return PYCONV_OK;
}

static pyconv_status check_overlaps(const pass_slots *used, pyconv_pass pass,
                                    const tensor *tensors) {
  for (const pyconv_slot *out = used->slot; out < used->slot + used->count; out++) {
    if (*out != result_of(pass) && *out != PYCONV_GRAD_BIAS) continue;
    for (const pyconv_slot *in = used->slot; in < used->slot + used->count; in++) {
      if (in == out || !tensors_overlap(&tensors[*out], &tensors[*in])) continue;
      if (*in == PYCONV_RESIDUAL && tensors_coincide(&tensors[*out], &tensors[*in])) continue;
      return INVALID("%s (out) overlaps %s in memory; a result needs its own%s", slot_name(*out),
                     slot_name(*in), *in == PYCONV_RESIDUAL ? ", or exactly the residual's" : "");
    }
  }
  return PYCONV_OK;
}

static pyconv_status open_on(pyconv_handle *h, pyconv_pass pass, const tensor *tensors,
                             unsigned flags, void *scratch, execution **opened) {
  const pass_slots used = slots_of(&h->geometry, pass);
  TRY(check_bound(&used, pass, tensors));
  TRY(check_overlaps(&used, pass, tensors));
  operands o;
  const route *p;
  TRY(route_for(h, pass, operands_of(&h->geometry, pass, tensors, &o), &p));
  o.accumulate = flags & PYCONV_ACCUMULATE;
  return execution_open(p, &o, &tensors[result_of(pass)], tensors[PYCONV_WEIGHT].frozen, scratch,
                        opened);
}

pyconv_status pyconv_execute_with(pyconv_handle *handle, pyconv_pass pass,
                                  const pyconv_tensor *tensors, unsigned flags) {
  TRY(check_call(handle, pass, flags));
  REQUIRE_POINTER(tensors);
  tensor imported[PYCONV_SLOTS];
  execution *e;
  TRY(import_for_pass(handle, pass, tensors, imported));
  TRY(open_on(handle, pass, imported, flags, NULL, &e));
  execution_run(e, handle->allowed.threads);
  execution_close(e);
  return PYCONV_OK;
}

/* ---- On the bound tensors. The first three need the mutex held. ---------- */

static pyconv_status open_run(pyconv_handle *h, pyconv_pass pass, unsigned flags, run **opened) {
  TRY(check_idle(h, "execute"));
  size_t needed = 0;
  if (h->scratch) TRY(pyconv_scratch_size(h, pass, &needed));
  if (h->scratch_bytes < needed) {
    return INVALID("scratch has %zu bytes, too small for the %s pass, which needs %zu",
                   h->scratch_bytes, pass_name(pass), needed);
  }
  run *r = malloc(sizeof *r);
  if (!r) return fail(PYCONV_OUT_OF_MEMORY, "could not allocate an execution");
  *r = (run){.callers = 1, .number = -1};
  const pyconv_status status = open_on(h, pass, h->tensors, flags, h->scratch, &r->execution);
  if (status == PYCONV_OK) *opened = h->latest = r;
  else free(r);
  return status;
}

/* Leaves `joined` NULL where the tid's execution is finished already. */
static pyconv_status join_run(pyconv_handle *h, pyconv_pass pass, unsigned flags, tid_state *tid,
                              run **joined) {
  const int64_t number = tid->calls, age = h->executions - number;
  const request asked = {(uint8_t)pass, flags & PYCONV_ACCUMULATE};
  request *known = &h->history[number % HISTORY];
  if (tid->busy)
    return fail(PYCONV_IN_USE, "this tid is in use by another call; give each thread its own");
  if (age == 0) {
    TRY(open_run(h, pass, flags, joined));
    (*joined)->number = h->executions++;
    *known = asked;
  } else if (age <= HISTORY && memcmp(known, &asked, sizeof asked)) {
    return fail(PYCONV_IN_USE,
                "this tid's call belongs to execution %" PRId64 ", which is %s%s and not %s%s",
                number, pass_name(known->pass), known->accumulate ? " with accumulate" : "",
                pass_name(pass), asked.accumulate ? " with accumulate" : "");
  } else if (h->latest && h->latest->number == number &&
             !execution_finished(h->latest->execution)) {
    *joined = h->latest;
    h->latest->callers++;
  }
  tid->calls++;
  tid->busy = *joined != NULL;
  return PYCONV_OK;
}

static void leave_run(pyconv_handle *h, run *r) {
  execution_drop_scratch(r->execution);
  if (--r->callers) return;
  if (h->latest == r) h->latest = NULL;
  execution_close(r->execution);
  free(r);
}

pyconv_status pyconv_execute(pyconv_handle *handle, pyconv_pass pass, unsigned flags) {
  TRY(check_call(handle, pass, flags));
  run *r = NULL;
  handle_lock(handle);
  const pyconv_status status = open_run(handle, pass, flags, &r);
  handle_unlock(handle);
  if (!r) return status;
  execution_run(r->execution, handle->allowed.threads);
  handle_lock(handle);
  leave_run(handle, r);
  handle_unlock(handle);
  return PYCONV_OK;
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
  const pyconv_status status = join_run(handle, pass, flags, &handle->tids[place], &r);
  handle_unlock(handle);
  if (!r) return status;
  execution_work(r->execution);
  handle_lock(handle);
  handle->tids[place].busy = false;
  leave_run(handle, r);
  handle_unlock(handle);
  return PYCONV_OK;
}

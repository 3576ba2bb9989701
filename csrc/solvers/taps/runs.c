#include "runs.h"

static int64_t first_tap_of_phase(const tap_axis *a, int64_t phase, int64_t tap, int64_t end) {
  if (a->dilation == 1) return tap + (tap_phase(a, tap) - phase + a->phases) % a->phases;
  while (tap < end && tap_phase(a, tap) != phase) tap++;
  return tap;
}

tap_runs tap_runs_of(worker *w, const tap_work *work, int run_axis) {
  const tap_plan *p = tap_plan_of(w);
  tap_runs runs = {.batch = (offset_pair *)(w->scratch + p->batch_at),
                   .job = &p->base.job,
                   .work = work,
                   .run_axis = run_axis,
                   .high = {-1}};
  offset_pair *free = (offset_pair *)(w->scratch + p->offsets_at);
  for (int axis = AXIS_W; axis > AXIS_N; axis--) {
    const tap_axis *a = &runs.job->axes[axis];
    const int64_t start = work->taps.start[axis], end = start + work->taps.count[axis];
    axis_taps *taps = &runs.taps[axis];
    *taps = (axis_taps){.first = start, .period = 1, .at = free};
    if (a->phases > 1) {
      taps->first = first_tap_of_phase(a, work->phase[axis], start, end);
      taps->period = a->phases / gcd64(a->phases, a->dilation);
    }
    for (int64_t tap = taps->first; tap < end; tap += taps->period, taps->count++) {
      *free++ = (offset_pair){input_tap(work->input, runs.job, axis, tap),
                              (tap - start) * work->weights.stride[axis]};
    }
  }
  runs.taps[AXIS_INPUTS] = (axis_taps){.count = 1, .at = free};
  *free = (offset_pair){0, 0};
  return runs;
}

void list_inputs(tap_runs *runs, int64_t count, offset_pair step) {
  axis_taps *inputs = &runs->taps[AXIS_INPUTS];
  inputs->count = count;
  for (int64_t i = 0; i < count; i++) inputs->at[i] = (offset_pair){i * step.a, i * step.b};
}

bool taps_are_even(const tap_runs *runs, int axis, offset_pair *step) {
  const axis_taps *taps = &runs->taps[axis];
  if (taps->count < 2) return false;
  *step = (offset_pair){taps->at[1].a - taps->at[0].a, taps->at[1].b - taps->at[0].b};
  for (int64_t i = 2; i < taps->count; i++) {
    if (taps->at[i].a - taps->at[i - 1].a != step->a) return false;
  }
  return true;
}

int64_t merge_taps(tap_runs *runs, int axis) {
  const int64_t count = runs->taps[axis].count;
  runs->taps[axis].count = 1;
  return count;
}

void taps_as_depth(tap_runs *runs, int axis, product *call) {
  offset_pair step;
  call->depth = 1;
  if (!taps_are_even(runs, axis, &step)) return;
  call->depth = merge_taps(runs, axis), call->a_step = step.a, call->b_step = step.b;
}

void row_product(tap_runs *runs, lane_product *call) {
  const tap_work *work = runs->work;
  call->product = (product){.batch = runs->batch,
                            .m = work->block.count[AXIS_W],
                            .a_row = work->input->pixels.stride[AXIS_W],
                            .c_row = work->sums.stride[AXIS_W],
                            .add = work->add,
                            .epilogue = work->epilogue};
  call->window_start = work->input->window_start, call->window_bytes = work->input->window_bytes;
  /* Without padding the taps are always even, so every entry starts at the first of them. */
  if (runs->taps[AXIS_W].count) call->window_start -= runs->taps[AXIS_W].at[0].a;
  taps_as_depth(runs, AXIS_W, &call->product);
}

/* Drops the taps that see only padding at position q. Adding their zeros would change no bit. */
static void trim_padding(const tap_runs *runs, int axis, int64_t q, int64_t *low, int64_t *high) {
  const tap_axis *a = &runs->job->axes[axis];
  const axis_taps *taps = &runs->taps[axis];
  while (*low < *high && q * a->step + tap_offset(a, taps->first + *low * taps->period) < 0) ++*low;
  while (*low < *high &&
         q * a->step + tap_offset(a, taps->first + (*high - 1) * taps->period) >= a->source)
    --*high;
}

static void list_batch(tap_runs *runs) {
  const axis_taps *taps = runs->taps;
  offset_pair *next = runs->batch;
  for (int64_t i = runs->low[0]; i < runs->high[0]; i++) {
    for (int64_t d = runs->low[AXIS_D]; d < runs->high[AXIS_D]; d++) {
      for (int64_t h = runs->low[AXIS_H]; h < runs->high[AXIS_H]; h++) {
        const int64_t a = taps[0].at[i].a + taps[AXIS_D].at[d].a + taps[AXIS_H].at[h].a;
        const int64_t b = taps[0].at[i].b + taps[AXIS_D].at[d].b + taps[AXIS_H].at[h].b;
        for (const offset_pair *w = taps[AXIS_W].at; w < taps[AXIS_W].at + taps[AXIS_W].count;
             w++) {
          *next++ =
              runs->swap ? (offset_pair){b + w->b, a + w->a} : (offset_pair){a + w->a, b + w->b};
        }
      }
    }
  }
  runs->count = next - runs->batch;
}

bool next_run(tap_runs *runs) {
  const tap_work *work = runs->work;
  for (;;) {
    int64_t rest = runs->index++, low[4] = {0}, high[4];
    runs->source = work->input->pixels.data, runs->target = work->sums.data;
    runs->results = work->results.data;
    for (int axis = AXIS_W; axis >= AXIS_N; axis--) {
      high[axis] = runs->taps[axis].count;
      if (axis >= runs->run_axis) continue;
      const int64_t count = work->block.count[axis], at = rest < count ? rest : rest % count;
      rest = rest < count ? 0 : rest / count;
      runs->source += at * work->input->pixels.stride[axis];
      runs->target += at * work->sums.stride[axis],
          runs->results += at * work->results.stride[axis];
      if (axis > AXIS_N)
        trim_padding(runs, axis, work->block.start[axis] + at, &low[axis], &high[axis]);
    }
    if (rest) return false;
    if (memcmp(low, runs->low, sizeof low) || memcmp(high, runs->high, sizeof high)) {
      memcpy(runs->low, low, sizeof low), memcpy(runs->high, high, sizeof high);
      list_batch(runs);
    }
    if (runs->count || !work->add || work->epilogue) return true;
  }
}

#include "planes.h"

#include <math.h>

#include "lanes.h"
#include "platform/cpu.h"

const char *planewise_obstacle(const job *j) {
  enum { MAX_DILATION = 8 };
  const tap_axis *h = &j->axes[AXIS_H], *w = &j->axes[AXIS_W];
  if (!is_depthwise(j) || j->groups == 1) return "the layer is not depthwise";
  if (j->kind == JOB_TAPS && j->axes[AXIS_D].taps > 1) return "the kernel has depth";
  if ((j->kind == JOB_TAPS ? w->step : w->dilation) > MAX_CORRELATION_STEP ||
      max64(max64(h->dilation, w->dilation), max64(h->step, w->step)) > MAX_DILATION ||
      reaches_far(j))
    return "the stride, the dilation or the padding is too large";
  return NULL;
}

int64_t plane_pixels(const job *j) {
  return this_cpu()->l1_bytes * 4 / 5 / (j->vectors->lanes * size_of(j->sum_type)) /
         source_growth(j);
}

static bool is_copied(const job *j) {
  const view source = typical_view(j, SOURCE), target = typical_view(j, TARGET);
  return !has_lanes(j, &source) || !has_lanes(j, &target);
}

/* Nothing is kept from one vector to the next but in a copy, which must stay in L2. */
int plane_columns(const job *j) {
  if (is_copied(j)) return 32;
  return j->kind == JOB_TAPS ? 96 : 192;
}

int64_t plane_width(const job *j, int64_t pixels) {
  const int64_t rows = min64(positions_of(&j->axes[AXIS_H]), (int64_t)sqrt((double)pixels / 2));
  return j->axes[AXIS_H].taps == 1 ? pixels
                                   : max64(pixels / max64(rows, 1) / RUN_SUMS, 1) * RUN_SUMS;
}

void clip_plane(const job *j, const packed_input *input, int axis, int64_t first,
                correlation *call) {
  const int i = axis - AXIS_H;
  const int64_t span = correlation_span(call, i);
  call->padding[i] = clamp64(-first, 0, span);
  call->a.size[i] =
      clamp64(j->axes[axis].source - first, call->padding[i], span) - call->padding[i];
  call->a.stride[i] = input->axes[axis].stride;
  call->a.data += call->padding[i] * call->a.stride[i];
}

correlation largest_correlation(const job *j, const int64_t block[4], const int64_t taps[4],
                                int64_t channels) {
  correlation call = {.channels = channels};
  for (int i = 0, axis = AXIS_H; i < 2; i++, axis++) {
    const tap_axis *a = &j->axes[axis];
    const bool of_filter = j->kind == JOB_WEIGHTS;
    const int64_t spacing = a->dilation / gcd64(a->dilation, a->phases);
    call.c.size[i] = (of_filter ? taps : block)[axis],
    call.c_step[i] = of_filter ? spacing : a->step;
    call.b.size[i] = (of_filter ? block : taps)[axis],
    call.b_step[i] = of_filter ? a->step : spacing;
    call.a.size[i] = min64(correlation_span(&call, i), a->source);
  }
  return call;
}

int64_t correlation_buffer_bytes(const job *j, const correlation *call) {
  return (correlation_span(call, 0) * correlation_span(call, 1) + CORRELATION_SLACK +
          call->b.size[0] * call->b.size[1]) *
         j->vectors->lanes * size_of(j->sum_type);
}

double correlation_cycles(const job *j, const correlation *call) {
  const core_costs *c = costs();
  const correlation_runs runs = correlation_runs_of(call->c.size);
  const double tiles = (double)ceil_div(runs.count, runs.in_a_tile), unit = vector_cycles(j),
               sums = (double)(runs.count * runs.width) / tiles;
  const double steps = (double)(call->b.size[0] * call->b.size[1]) * inside_share(&j->axes[AXIS_H]);
  const double moved = (double)(call->a.size[0] * call->a.size[1]) + tiles * sums;
  const double plane = tiles * (steps * fmax((sums + 1) * unit, c->core.latency) + c->gemm.call) +
                       c->depthwise.plane_move * moved * unit;
  const double factor = j->vectors->depthwise_rows <= 10 && !is_copied(j)
                            ? c->depthwise.plane_factor
                            : c->depthwise.roomy_plane_factor;
  return c->gemm.call + factor * (double)ceil_div(call->channels, j->vectors->lanes) * plane;
}

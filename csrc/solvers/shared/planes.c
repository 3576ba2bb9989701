#include "planes.h"

#include <math.h>

#include "lanes.h"
#include "platform/cpu.h"

const char *planewise_obstacle(const job *j) {
  enum { MAX_DILATION = 8 };
  const tap_axis *h = &j->axes[AXIS_H], *w = &j->axes[AXIS_W];
  if (lanewise_obstacle(j)) return lanewise_obstacle(j);
  if (j->groups == 1 || j->inputs != j->outputs ||
      (!is_depthwise(j) && !is_broadcast(j) && j->vectors->lanes / 2 % j->inputs))
    return "the layer is not depthwise, nor are its groups square and even in a vector";
  if (j->kind == JOB_TAPS && j->axes[AXIS_D].taps > 1) return "the kernel has depth";
  if ((j->kind == JOB_TAPS ? w->step : w->dilation) > MAX_CORRELATION_STEP ||
      max64(max64(h->dilation, w->dilation), max64(h->step, w->step)) > MAX_DILATION ||
      reaches_far(j))
    return "the stride, the dilation or the padding is too large";
  return NULL;
}

int64_t plane_pixels(const job *j) {
  return this_cpu()->l1_bytes * 4 / 5 / vector_bytes(j) / source_growth(j);
}

static bool is_copied(const job *j) { return j->traits & (SOURCE_PLANAR | TARGET_PLANAR); }

/* Nothing is kept from one vector to the next but in a copy, which must stay in L2. */
int plane_columns(const job *j) {
  if (is_copied(j)) return 32;
  return j->kind == JOB_TAPS ? 96 : 192;
}

int64_t plane_width(const job *j, int64_t pixels) {
  const int64_t rows = min64(positions_of(&j->axes[AXIS_H]),
                             (int64_t)sqrt((double)(pixels * min64(j->axes[AXIS_H].taps, 7)) / 14));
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

static lane_source source_for(const job *j) {
  return is_depthwise(j) ? OWN_LANES : is_broadcast(j) ? BROADCAST_LANE : PERMUTED_LANES;
}

/* For one row of B and one input. */
static double tile_row_cycles(const job *j, const correlation *call, double runs, int width) {
  const core_costs *c = costs();
  const lane_source source = source_for(j);
  const bool slides = call->b_step[1] == 1 && ceil(runs) * width <= j->vectors->sliding_sums;
  const int64_t taps = call->b.size[1], slid = slides ? taps / SLIDING_TAPS : 0,
                single = taps - slid * SLIDING_TAPS;
  const double loads =
      runs * (double)(slid * ((width - 1) * call->c_step[1] + SLIDING_TAPS) + single * width);
  const double multiplies = runs * width * (double)taps, unit = vector_cycles(j);
  const double permutes = source == PERMUTED_LANES ? c->depthwise.permute_share * loads : 0;
  return fmax(fmax(multiplies + permutes, loads + (double)taps) * unit,
              (double)taps * c->core.latency) +
         c->depthwise.plane_row;
}

/* Of all tiles of a plane, for one row of B and one input. */
static double tiles_cycles(const job *j, const correlation *call, run_tile tile) {
  const int64_t runs = call->c.size[0] * ceil_div(call->c.size[1], tile.width),
                tiles = ceil_div(runs, tile.runs);
  return (double)tiles * tile_row_cycles(j, call, (double)runs / (double)tiles, tile.width);
}

run_tile best_run_tile(const job *j, const correlation *call) {
  const int most = most_sums(j->vectors->sliding_sums, source_for(j));
  const int64_t columns = max64(call->c.size[1], 1);
  run_tile best = {0};
  double least = INFINITY;
  for (int width = (int)min64(min64(RUN_SUMS, most), columns); width >= min64(3, columns);
       width--) {
    const run_tile tile = {(int)min64(most / width, MOST_RUNS), width};
    const double cycles = tiles_cycles(j, call, tile);
    if (cycles < least) best = tile, least = cycles;
  }
  return best;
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
  call.tile = best_run_tile(j, &call);
  return call;
}

int64_t correlation_buffer_bytes(const job *j, const correlation *call) {
  return (correlation_span(call, 0) * correlation_span(call, 1) + CORRELATION_SLACK +
          call->b.size[0] * call->b.size[1] * (j->kind == JOB_TAPS ? j->inputs : 1)) *
         vector_bytes(j);
}

double correlation_cycles(const job *j, const correlation *call) {
  const core_costs *c = costs();
  const int64_t runs = call->c.size[0] * ceil_div(call->c.size[1], call->tile.width),
                filters = j->kind == JOB_TAPS ? 1 : j->inputs;
  const double rows = (double)(call->b.size[0] * j->inputs) * inside_share(&j->axes[AXIS_H]);
  const double moved =
      (double)(call->a.size[0] * call->a.size[1] + filters * runs * call->tile.width);
  const double distance =
      tensor_bytes(j) > L3_SHARE && !is_copied(j) ? c->depthwise.far_plane_factor : 1;
  const double plane = rows * tiles_cycles(j, call, call->tile) +
                       (double)(filters * ceil_div(runs, call->tile.runs)) * c->gemm.call +
                       c->depthwise.plane_move * moved * distance * vector_cycles(j);
  const double factor = is_copied(j) ? c->depthwise.copied_plane_factor : c->depthwise.plane_factor;
  return c->gemm.call +
         factor * (double)ceil_div(call->channels, lane_groups_of(j).outputs_per_vector) * plane;
}

#include "packed_input.h"

#include "platform/cpu.h"

/* Two cache lines after each plane: AMX rounds a sum's length up by less than that. */
enum { PLANE_TAIL = 2 * CACHE_LINE };

static input_axis axis_of(const tap_axis *a, input_mode mode, int64_t first_q, int64_t count,
                          int64_t first_tap, int64_t taps) {
  const int64_t offset = tap_offset(a, first_tap),
                span = tap_offset(a, first_tap + taps - 1) - offset;
  input_axis s = {.first = first_q * a->step + offset,
                  .first_offset = offset,
                  .spacing = 1,
                  .step = 1,
                  .segments = 1};
  if (mode == INPUT_DENSE) {
    s.length = (count - 1) * a->step + span + 1;
    return s;
  }
  s.step = a->step;
  s.spacing = a->dilation % a->phases ? 1 : a->dilation / a->phases;
  const int64_t offsets = span / s.spacing + 1, period = a->step / gcd64(a->step, s.spacing);
  s.segments = mode == INPUT_BY_TAP ? offsets : min64(offsets, period);
  s.length = count + (offsets - 1) / s.segments * s.segments * s.spacing / a->step;
  return s;
}

static bool mode_serves(const input_layout *layout, const tap_axis *a, int axis, input_mode mode) {
  if (layout->demand == DENSE_ONLY) return mode == INPUT_DENSE;
  if (mode == INPUT_BY_TAP) return true;
  if (axis > layout->run_axis) return false;
  if (mode == INPUT_BY_RESIDUE) return layout->demand == ANY_MODE;
  const bool lone_row = axis == AXIS_W && !layout->planar;
  return a->step == 1 || axis < layout->run_axis || lone_row;
}

/* With its origin at 0, a box of taps spans the most that one can. */
static job widest_taps(const job *j) {
  job widest = *j;
  for (int axis = 0; axis < 4; axis++) widest.axes[axis].origin = 0;
  return widest;
}

void input_choose_modes(const job *j, input_layout *layout, const grid *blocks, const grid *taps) {
  const job widest = widest_taps(j);
  layout->mode[AXIS_N] = INPUT_DENSE;
  for (int axis = AXIS_D; axis <= AXIS_W; axis++) {
    double least = 0;
    for (input_mode mode = INPUT_DENSE; mode <= INPUT_BY_TAP; mode++) {
      if (!mode_serves(layout, &j->axes[axis], axis, mode)) continue;
      const input_axis s =
          axis_of(&widest.axes[axis], mode, 0, blocks->size[axis], 0, taps->size[axis]);
      /* Fewer, longer copies are worth a little memory. */
      const double size = (double)s.segments * (double)s.length * (mode == INPUT_DENSE ? 0.8 : 1);
      if (!least || size < least) least = size, layout->mode[axis] = mode;
    }
  }
}

/* Sizes that a plan would refuse stay large, and do not overflow. */
static int64_t capped_product(int64_t a, int64_t b) {
  const int64_t cap = (int64_t)1 << 40;
  return (double)a * (double)b > (double)cap ? cap : a * b;
}

static void lay_axes(packed_input *s, const job *j, const input_mode *modes, const box *block,
                     const box *taps) {
  s->segment_pixels = s->segments = 1;
  for (int axis = 0; axis < 4; axis++) {
    s->axes[axis] = axis_of(&j->axes[axis], modes[axis], block->start[axis], block->count[axis],
                            axis ? taps->start[axis] : 0, axis ? taps->count[axis] : 1);
    s->segment_pixels = capped_product(s->segment_pixels, s->axes[axis].length);
    s->segments = capped_product(s->segments, s->axes[axis].segments);
  }
}

static void set_walk(packed_input *s, const job *j, int axis, int64_t stride) {
  input_axis *a = &s->axes[axis];
  a->stride = stride;
  s->pixels.stride[axis] =
      a->step == j->axes[axis].step ? stride : capped_product(stride, j->axes[axis].step);
}

/* Leaves the padding out of a dense packed input. `skipped` gets how much of it starts each axis.
 */
static bool crop(packed_input *s, const job *j, const input_layout *layout, int64_t skipped[4]) {
  for (int axis = AXIS_D; axis <= AXIS_W; axis++) {
    if (!layout->pads_itself || layout->mode[axis] != INPUT_DENSE) return false;
  }
  s->segment_pixels = s->axes[AXIS_N].length;
  for (int axis = AXIS_D; axis <= AXIS_W; axis++) {
    input_axis *a = &s->axes[axis];
    skipped[axis] = clamp64(-a->first, 0, a->length);
    a->length = clamp64(j->axes[axis].source - a->first, skipped[axis], a->length) - skipped[axis];
    a->first += skipped[axis];
    s->segment_pixels = capped_product(s->segment_pixels, a->length);
  }
  return true;
}

static int64_t pixel_pitch(const job *j, const input_layout *layout, int64_t channels) {
  if (layout->planar) return size_of(layout->type);
  if (layout->pads_itself && channels > j->vectors->lanes)
    channels = round_up(channels, j->vectors->lanes);
  /* Pixels 512 bytes apart would share an eighth of L1's sets. */
  const int64_t line = channels * size_of(layout->type);
  return line % 512 ? line : line + CACHE_LINE;
}

packed_input input_of(char *data, const job *j, const input_layout *layout, const box *block,
                      const box *taps, int64_t channels) {
  packed_input s = {.data = data,
                    .pixels = {.data = data, .type = layout->type},
                    .channels = channels,
                    .planar = layout->planar,
                    WHOLE_WINDOW};
  lay_axes(&s, j, layout->mode, block, taps);
  int64_t skipped[4], stride = pixel_pitch(j, layout, channels);
  const bool cropped = crop(&s, j, layout, skipped);
  for (int axis = AXIS_W; axis >= AXIS_N; axis--) {
    set_walk(&s, j, axis, stride);
    stride = capped_product(stride, s.axes[axis].length);
  }
  s.pixels.stride[AXIS_C] = layout->planar ? odd_lines(stride + PLANE_TAIL) : size_of(layout->type);
  if (layout->planar) stride = capped_product(s.pixels.stride[AXIS_C], channels);
  for (int axis = AXIS_W; axis >= AXIS_N; axis--) {
    s.axes[axis].segment_stride = stride;
    stride = capped_product(stride, s.axes[axis].segments);
  }
  s.bytes = stride;
  if (!cropped || !data) return s;
  for (int axis = AXIS_D; axis <= AXIS_W; axis++)
    s.pixels.data -= skipped[axis] * s.axes[axis].stride;
  s.window_start = skipped[AXIS_W] * s.axes[AXIS_W].stride;
  s.window_bytes = s.axes[AXIS_W].length * s.axes[AXIS_W].stride;
  return s;
}

packed_input input_bound(const job *j, const input_layout *layout, const grid *blocks,
                         const grid *taps, int64_t channels) {
  const job widest = widest_taps(j);
  const box block = largest_box(blocks), tap_box = largest_box(taps);
  packed_input s = input_of(NULL, &widest, layout, &block, &tap_box, channels);
  /* A packed input of a few channels less may be the one with the padded pitch. */
  if (!layout->planar && channels * size_of(layout->type) > 512)
    s.bytes += capped_product(s.segment_pixels, s.segments) * CACHE_LINE;
  return s;
}

/* Pixels a high power of two apart fall on few of L2's sets, which must hold a row's source. */
static bool crowds_l2(const packed_input *s, const box *taps) {
  const int64_t pitch = s->axes[AXIS_W].stride;
  return (double)(taps->count[AXIS_D] * taps->count[AXIS_H] * s->axes[AXIS_W].length) *
             (double)(pitch & -pitch) >
         (double)this_cpu()->l2_bytes / 2;
}

bool input_in_place(packed_input *s, const job *j, const view *source, const input_layout *layout,
                    const box *block, const box *taps, columns channels) {
  if (!lies_as(layout, source)) return false;
  if (layout->pads_itself && (source->stride[AXIS_W] <= 0 || reaches_far(j))) return false;
  *s = (packed_input){
      .pixels = *source, .channels = channels.count, .planar = layout->planar, .in_place = true};
  lay_axes(s, j, (input_mode[4]){INPUT_DENSE}, block, taps);
  for (int axis = 0; axis < 4; axis++) {
    const input_axis *a = &s->axes[axis];
    if (!layout->pads_itself && (a->first < 0 || a->first + a->length > j->axes[axis].source))
      return false;
    advance(&s->pixels, axis, a->first);
    s->axes[axis].stride = source->stride[axis];
    if (block->count[axis] > 1) s->pixels.stride[axis] *= j->axes[axis].step;
  }
  if (layout->pads_itself && crowds_l2(s, taps)) return false;
  advance(&s->pixels, AXIS_C, channels.first);
  s->window_start = -s->axes[AXIS_W].first * source->stride[AXIS_W];
  s->window_bytes = j->axes[AXIS_W].source * source->stride[AXIS_W];
  return evenly_strided(&s->pixels, block->count, layout->run_axis);
}

/* Padding columns of a plane, and filler channels, are single elements far apart.
 * One sweep over the whole packed input clears them sooner. */
static bool has_scattered_zeros(const packed_input *s, const job *j, columns channels) {
  const input_axis *w = &s->axes[AXIS_W];
  const int64_t last = w->first + (w->segments - 1) * w->spacing + (w->length - 1) * w->step;
  return s->channels > channels.count ||
         (s->planar && (w->first < 0 || last >= j->axes[AXIS_W].source));
}

/* Kernels multiply whole vectors, and so a little beyond a plane or a pixel. What scratch held
 * there could be subnormal, on which an Intel core takes a hundred times as long. */
static void clear_tails(const packed_input *s, const job *j) {
  const int64_t size = size_of(s->pixels.type);
  if (s->planar) {
    for (int64_t at = s->segment_pixels * size; at < s->bytes; at += s->pixels.stride[AXIS_C]) {
      if (s->pixels.type == j->sum_type) memset(s->data + at, 0, CACHE_LINE);
      else memset(s->data + at, 0, PLANE_TAIL);
    }
  } else if (s->whole_vectors && s->channels % j->vectors->lanes) {
    const int64_t used = s->channels * size, pitch = s->axes[AXIS_W].stride;
    for (int64_t at = used < pitch ? used : s->bytes; at <= s->bytes; at += pitch)
      memset(s->data + at, 0, CACHE_LINE);
  }
}

void pack_input(const packed_input *s, const job *j, const operands *o, columns channels) {
  if (!s->segment_pixels) return;
  region from = {.start[AXIS_C] = channels.first, .count[AXIS_C] = channels.count};
  view to = s->pixels;
  for (int axis = 0; axis < 4; axis++) {
    from.count[axis] = s->axes[axis].length, from.step[axis] = s->axes[axis].step;
    to.stride[axis] = s->axes[axis].stride;
  }
  const bool cleared = has_scattered_zeros(s, j, channels);
  if (cleared) memset(s->data, 0, (size_t)s->bytes);
  else clear_tails(s, j);
  for (int64_t segment = 0; segment < s->segments; segment++) {
    to.data = s->data + segment * s->axes[AXIS_W].segment_stride;
    for (int64_t axis = AXIS_W, rest = segment; axis >= AXIS_N; rest /= s->axes[axis--].segments) {
      from.start[axis] =
          s->axes[axis].first + rest % s->axes[axis].segments * s->axes[axis].spacing;
    }
    if (cleared) gather_inside(j, o, SOURCE, &to, &from);
    else gather(j, o, SOURCE, &to, &from);
  }
}

double input_cycles(const job *j, const packed_input *s, int64_t channels) {
  const input_axis *w = &s->axes[AXIS_W];
  const bool whole_rows = w->step == 1 && w->segments == 1 && w->length == j->axes[AXIS_W].source;
  const int64_t width =
      whole_rows ? w->length * s->axes[AXIS_H].length : min64(w->length, j->axes[AXIS_W].source);
  const move_size size = {s->segment_pixels,
                          max64(width, 1),
                          w->step,
                          channels,
                          j->traits & SOURCE_PLANAR,
                          s->planar,
                          s->channels != j->groups * j->inputs,
                          false};
  return (double)s->segments * (costs()->copy.setup + move_cycles(j, size));
}

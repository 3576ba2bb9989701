/* A packed input is the source that one block of pixels needs for a box of taps, copied to
 * a thread's scratch: padded, widened, and turned the way that the kernel reads.
 * Every tap then sees the block at one offset, and no kernel knows of borders.
 *
 * Along each axis a packed input is some segments of equal length. For four outputs of a
 * 3-tap filter at stride 2:
 *
 *   INPUT_DENSE       0 1 2 3 4 5 6 7 8             least memory
 *   INPUT_BY_RESIDUE  0 2 4 6 8 | 1 3 5 7 9         outputs are adjacent, as lanes need
 *   INPUT_BY_TAP      0 2 4 6 | 1 3 5 7 | 2 4 6 8   no halo: the next image row follows at once,
 *                                                   and a wide dilation costs nothing */
#pragma once

#include "solvers/cost.h"
#include "solvers/region.h"

typedef enum input_mode { INPUT_DENSE, INPUT_BY_RESIDUE, INPUT_BY_TAP } input_mode;

/* What a kernel needs of the modes: nothing, evenly strided taps, or the source as it is. */
typedef enum input_demand { ANY_MODE, EVEN_TAPS, DENSE_ONLY } input_demand;

typedef struct input_layout {
  pyconv_dtype type;
  bool planar;  /* each channel is a plane of pixels; otherwise each pixel is a line of channels */
  int run_axis; /* the pixels from this axis to w are evenly strided: one kernel call's worth */
  bool pads_itself; /* the kernel skips rows of padding, takes a window along w, and masks lanes */
  bool widens;      /* it reads a tensor of any type in place */
  input_demand demand;
  input_mode mode[4];
} input_layout;

/* Segment s holds source[first + s * spacing + i * step] for i < length. */
typedef struct input_axis {
  int64_t first, spacing, step, segments, length;
  int64_t first_offset; /* tap_offset of the first tap */
  int64_t stride, segment_stride;
} input_axis;

typedef struct packed_input {
  char *data;  /* of a copy */
  view pixels; /* the block as its first tap sees it */
  input_axis axes[4];
  int64_t channels; /* with any zeros that fill the last pair */
  int64_t segment_pixels, segments, bytes;
  bool planar, in_place;
  bool whole_vectors; /* the kernel loads each pixel's channels in whole vectors */
  /* Without padding, only these bytes of each row exist, counted from `pixels`. */
  int64_t window_start, window_bytes;
} packed_input;

/* How far one kernel call runs: along a row (`flat` 0), on across rows (1), or on across
 * images (2). Each step needs one more axis without a halo; without taps it has none anyway. */
static inline int run_axis_of(const job *j, int flat) {
  const bool has_halo = j->axes[AXIS_H].taps > 1 || j->axes[AXIS_D].taps > 1;
  return !flat ? AXIS_W : flat == 1 && has_halo ? AXIS_H : AXIS_N;
}

/* The `flat` values that are worth proposing. */
static inline int least_flat(const job *j) {
  /* After a stride, only a row of the tensor is evenly strided, and can be read in place. */
  return taps_of(j) == 1 && j->axes[AXIS_H].step * j->axes[AXIS_H].phases == 1;
}

static inline int most_flat(const job *j) {
  const int64_t image = positions_of(&j->axes[AXIS_H]) * positions_of(&j->axes[AXIS_W]);
  return run_axis_of(j, 1) == AXIS_H && image < 64 ? 2 : 1;
}

/* Fills in the modes that take the least memory for blocks and tap boxes of this size. */
void input_choose_modes(const job *j, input_layout *layout, const grid *blocks, const grid *taps);

/* A layout that is at least as large as that of any box of these grids. */
packed_input input_bound(const job *j, const input_layout *layout, const grid *blocks,
                         const grid *taps, int64_t channels);

packed_input input_of(char *data, const job *j, const input_layout *layout, const box *block,
                      const box *taps, int64_t channels);

static inline bool lies_as(const input_layout *layout, const view *tensor) {
  return (layout->widens || tensor->type == layout->type) &&
         runs_along(tensor, layout->planar ? AXIS_W : AXIS_C);
}

/* Makes the source itself serve as the packed input, if the block needs no padding, or the kernel
 * pads it, and it lies as `layout` asks. */
bool input_in_place(packed_input *s, const job *j, const view *source, const input_layout *layout,
                    const box *block, const box *taps, columns channels);

/* How far from `pixels` a tap sees the block. */
static inline int64_t input_tap(const packed_input *s, const job *j, int axis, int64_t tap) {
  const input_axis *a = &s->axes[axis];
  const int64_t distance = tap_offset(&j->axes[axis], tap) - a->first_offset;
  if (a->segments == 1 && a->step == 1) return distance * a->stride;
  const int64_t segment = distance / a->spacing % a->segments;
  return segment * a->segment_stride + (distance - segment * a->spacing) / a->step * a->stride;
}

/* The distance between neighbouring taps of an axis, where the form has them even. */
static inline int64_t input_tap_step(const packed_input *s, const job *j, const box *taps,
                                     int axis) {
  return taps->count[axis] > 1 ? input_tap(s, j, axis, taps->start[axis] + 1)
                               : s->pixels.stride[axis];
}

/* Also zeroes what a kernel multiplies beyond each plane, or each pixel of whole vectors. */
void pack_input(const packed_input *s, const job *j, const operands *o, columns channels);

/* Of pack_input, for this many channels. */
double input_cycles(const job *j, const packed_input *s, int64_t channels);

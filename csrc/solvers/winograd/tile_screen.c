#include "tile_screen.h"

#include <math.h>

#define WINDOW_ERROR 1e-5

/* One rounding of float32 errs by this share of its result, as a root mean square. */
#define ROUNDING 2.5e-8

/* In standard deviations. The transforms round about 8 times on the way to an output. */
#define MARGIN 4.5
enum { TRANSFORM_ROUNDINGS = 8 };

tile_screen tile_screen_of(const job *j, const tiling *t, int64_t terms) {
  const double error = MARGIN * ROUNDING / WINDOW_ERROR;
  tile_screen s = {.roundings = (float)(error * error * (double)(terms + TRANSFORM_ROUNDINGS))};
  for (int i = 0; i < 2; i++) {
    const tile_axis *a = &t->axes[AXIS_H + i];
    j->vectors->leakage(a->points, a->taps, s.leakage[i]);
    for (int output = 0; output < a->outputs; output++) {
      for (int pixel = 0; pixel < a->points; pixel++)
        s.most_leakage[i][output] += s.leakage[i][output][pixel];
    }
  }
  return s;
}

typedef struct screener {
  const job *job;
  const tiling *tiling;
  const tile_screen *screen;
  double scale;                          /* from leaked energy to the square of a safe peak */
  int64_t step[4];                       /* from tap to tap, among the magnitudes */
  int64_t spacing[4];                    /* from output to output, and from point to point */
  const magnitude *tile;                 /* its first pixel */
  double energy[MAX_POINTS][MAX_POINTS]; /* of the tile, over all depth taps and pieces */
} screener;

/* Returns the largest. */
static double sum_energies(screener *s) {
  const tile_axis *down = &s->tiling->axes[AXIS_H], *across = &s->tiling->axes[AXIS_W];
  double largest = 0;
  memset(s->energy, 0, sizeof s->energy);
  for (int64_t d = 0; d < s->job->axes[AXIS_D].taps; d++) {
    for (int64_t h = 0; h < down->pieces; h++) {
      for (int64_t w = 0; w < across->pieces; w++) {
        const magnitude *row = s->tile + d * s->step[AXIS_D] +
                               first_tap_of(down, h) * s->step[AXIS_H] +
                               first_tap_of(across, w) * s->step[AXIS_W];
        for (int a = 0; a < down->points; a++, row += s->spacing[AXIS_H]) {
          double in_row = 0;
          for (int b = 0; b < across->points; b++) {
            const double sum = s->energy[a][b] += row[b * s->spacing[AXIS_W]].energy;
            in_row = sum > in_row ? sum : in_row;
          }
          largest = in_row > largest ? in_row : largest;
        }
      }
    }
  }
  return largest;
}

static double leaked_energy(const screener *s, int h, int w) {
  double leaked = 0;
  for (int a = 0; a < s->tiling->axes[AXIS_H].points; a++) {
    double in_row = 0;
    for (int b = 0; b < s->tiling->axes[AXIS_W].points; b++)
      in_row += s->screen->leakage[1][w][b] * s->energy[a][b];
    leaked += s->screen->leakage[0][h][a] * in_row;
  }
  return leaked;
}

/* Whether some pixel of an output's window is large enough to hide that much. */
static bool hides(const screener *s, const magnitude *window, double leaked) {
  const tap_axis *axes = s->job->axes;
  const double needed = s->scale * leaked;
  for (int64_t d = 0; d < axes[AXIS_D].taps; d++) {
    for (int64_t h = 0; h < axes[AXIS_H].taps; h++) {
      const magnitude *row = window + d * s->step[AXIS_D] + h * s->step[AXIS_H];
      for (int64_t w = 0; w < axes[AXIS_W].taps; w++) {
        if (row[w * s->step[AXIS_W]].peak * row[w * s->step[AXIS_W]].peak >= needed) return true;
      }
    }
  }
  return false;
}

/* A bit for each of the kept outputs, by rows. Most pass a bound that needs no sum. */
static uint32_t doubtful_outputs(screener *s, const int kept[2]) {
  const double largest = sum_energies(s);
  if (isinf(largest)) return ~(uint32_t)0;
  const float (*most)[MAX_POINTS] = s->screen->most_leakage;
  uint32_t doubtful = 0;
  for (int h = 0; h < kept[0]; h++) {
    for (int w = 0; w < kept[1]; w++) {
      const magnitude *window = s->tile + h * s->spacing[AXIS_H] + w * s->spacing[AXIS_W];
      if (!hides(s, window, most[0][h] * most[1][w] * largest) &&
          !hides(s, window, leaked_energy(s, h, w)))
        doubtful |= 1u << (h * kept[1] + w);
    }
  }
  return doubtful;
}

static void list_outputs(const tiling *t, const tile_walk *at, const int kept[2], uint32_t outputs,
                         doubts *found) {
  for (int i = 0; outputs && i < kept[0] * kept[1]; i++) {
    if (!(outputs >> i & 1)) continue;
    found->pixels[found->count++] =
        (block_pixel){{(int32_t)at->span[AXIS_N], (int32_t)at->span[AXIS_D],
                       (int32_t)at->span[AXIS_H] * t->axes[AXIS_H].outputs + i / kept[1],
                       (int32_t)at->span[AXIS_W] * t->axes[AXIS_W].outputs + i % kept[1]},
                      {0, 0, (int32_t)at->residue[AXIS_H], (int32_t)at->residue[AXIS_W]}};
  }
}

void screen_tiles(const job *j, const tiling *t, const tile_screen *screen, const tile_block *b,
                  const magnitude *source, double concentration, doubts *found) {
  const patches all = source_patches(j, t, b, (columns){0});
  view pixels = pixel_view((char *)source, j->sum_type, all.extent, sizeof *source, 0);
  screener s = {j, t, screen, .scale = screen->roundings * concentration};
  for (int axis = AXIS_D; axis <= AXIS_W; axis++) {
    s.step[axis] = volume_from(all.extent, axis + 1) *
                   (axis == AXIS_D ? j->axes[axis].dilation : b->residues[axis]);
    s.spacing[axis] = s.step[axis] * j->axes[axis].step;
    pixels.stride[axis] *= j->axes[axis].step;
  }
  found->count = found->kept = 0;
  memset(found->rows, 0, (size_t)b->per_slice * sizeof *found->rows);
  for (tile_walk at = {.index = -1}; next_tile(b, b->spans[AXIS_D], &at);) {
    int kept[2];
    kept_outputs(j, t, b, &at, kept);
    s.tile = (const magnitude *)tile_in(&pixels, t, &at, b->residues);
    const uint32_t doubtful = doubtful_outputs(&s, kept);
    const bool dropped = doubtful && 2 * __builtin_popcount(doubtful) > kept[0] * kept[1];
    list_outputs(t, &at, kept, dropped ? ~(uint32_t)0 : doubtful, found);
    found->rows[at.index - at.span[AXIS_D] * b->per_slice] |= !dropped;
  }
  for (int64_t i = 0; i < b->per_slice; i++)
    found->rows[i] = found->rows[i] ? (int32_t)found->kept++ : -1;
}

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
  int64_t centre;                        /* of a window, from its first pixel */
  const magnitude *tile;                 /* its first pixel */
  double energy[MAX_POINTS][MAX_POINTS]; /* of the tile, over all depth taps and pieces */
} screener;

static double larger(double a, double b) { return a > b ? a : b; }

/* The first pixel of the tile's n-th piece and depth tap. */
static const magnitude *entry_in(const screener *s, int64_t entry) {
  if (!entry) return s->tile;
  int64_t first[4];
  entry_taps(s->tiling, entry, first);
  return s->tile + first[AXIS_D] * s->step[AXIS_D] + first[AXIS_H] * s->step[AXIS_H] +
         first[AXIS_W] * s->step[AXIS_W];
}

/* No less than any sum of sum_energies. */
static double energy_bound(const screener *s) {
  const int down = s->tiling->axes[AXIS_H].points, across = s->tiling->axes[AXIS_W].points;
  double bound = 0;
  for (int64_t entry = 0; entry < s->tiling->entries; entry++) {
    const magnitude *row = entry_in(s, entry);
    double largest = 0;
    for (int a = 0; a < down; a++, row += s->spacing[AXIS_H]) {
      double in_row = row->energy;
      for (int b = 1; b < across; b++) in_row = larger(in_row, row[b * s->spacing[AXIS_W]].energy);
      largest = larger(largest, in_row);
    }
    bound += largest;
  }
  return bound;
}

static void sum_energies(screener *s) {
  memset(s->energy, 0, sizeof s->energy);
  for (int64_t entry = 0; entry < s->tiling->entries; entry++) {
    const magnitude *row = entry_in(s, entry);
    for (int a = 0; a < s->tiling->axes[AXIS_H].points; a++, row += s->spacing[AXIS_H]) {
      for (int b = 0; b < s->tiling->axes[AXIS_W].points; b++)
        s->energy[a][b] += row[b * s->spacing[AXIS_W]].energy;
    }
  }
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

/* The usual case, which takes no branch for an output: each window's centre hides the bound. */
static bool centres_hide(const screener *s, const int kept[2], double bound) {
  const float (*most)[MAX_POINTS] = s->screen->most_leakage;
  const magnitude *row = s->tile + s->centre;
  bool all = true;
  for (int h = 0; h < kept[0]; h++, row += s->spacing[AXIS_H]) {
    const double needed = s->scale * most[0][h] * bound;
    for (int w = 0; w < kept[1]; w++) {
      const double peak = row[w * s->spacing[AXIS_W]].peak;
      all &= peak * peak >= needed * most[1][w];
    }
  }
  return all;
}

/* A bit for each of the kept outputs, by rows. Most pass a bound that needs no sum. */
static uint32_t doubtful_outputs(screener *s, const int kept[2]) {
  const double bound = energy_bound(s);
  if (isinf(bound)) return ~(uint32_t)0;
  if (centres_hide(s, kept, bound)) return 0;
  const float (*most)[MAX_POINTS] = s->screen->most_leakage;
  uint32_t doubtful = 0;
  bool summed = false;
  for (int h = 0; h < kept[0]; h++) {
    for (int w = 0; w < kept[1]; w++) {
      const magnitude *window = s->tile + h * s->spacing[AXIS_H] + w * s->spacing[AXIS_W];
      if (hides(s, window, most[0][h] * most[1][w] * bound)) continue;
      if (!summed) sum_energies(s), summed = true;
      if (!hides(s, window, leaked_energy(s, h, w))) doubtful |= 1u << (h * kept[1] + w);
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
    s.centre += j->axes[axis].taps / 2 * s.step[axis];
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

double screen_cycles(const job *j, const tiling *t) {
  const tile_block b = largest_block(t);
  const double pixels = (double)volume_of(source_patches(j, t, &b, (columns){0}).extent);
  return costs()->winograd.screened_pixel * pixels +
         costs()->winograd.screened_tile * (double)(b.count * t->entries);
}

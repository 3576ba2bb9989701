/* How Winograd's tiles cover a job, and the transformed source that its passes share.
 *
 * A filter is cut along h and w into pieces of 2 or 3 taps, the last filled up with
 * zeros. Each piece, and each tap along d, is one more entry of the batch-reduce
 * GEMM, so they all add up in the transformed domain.
 *
 * With a stride, a piece takes every stride-th tap and every stride-th pixel, which makes it a
 * filter of stride 1 again (Huang et al., DWM, 2020). A piece that lacks its last tap is zero at
 * the last point, and is not multiplied there.
 *
 *   taps     0 1 2        3 taps at stride 2, by F(5, 2): 6 + 5 products for 5 outputs
 *   piece    a b a
 *
 * With dilation, a tile takes every dilation-th pixel. The tiles of all residues
 * interleave to fill one span:
 *
 *   pixels   0 1 2 3 4 5 6 7 | 8 9 ...      F(4, 3), dilation 2
 *   tile     a b a b a b a b | c d ...
 *
 * A block is some whole spans or, where one span is too much, some of its residues. */
#pragma once

#include "solvers/cost.h"
#include "solvers/shared/prefetch.h"

typedef struct tile_axis {
  int points, taps, outputs; /* of one piece: points = taps + outputs - 1 */
  int64_t pieces, dilation, step;
  int64_t residues, residue_parts; /* in one block, and the blocks that one span makes */
} tile_axis;

static inline int64_t first_tap_of(const tile_axis *a, int64_t piece) {
  return piece % a->step + piece / a->step * a->step * a->taps;
}

/* From the first tap to the last, with the zeros that fill pieces up. */
static inline int64_t padded_taps(const tile_axis *a) {
  return first_tap_of(a, a->pieces - 1) + (a->taps - 1) * a->step + 1;
}

typedef struct tiling {
  tile_axis axes[4];       /* AXIS_H and AXIS_W */
  grid blocks;             /* of images, depths, and spans or their parts */
  int planes;              /* points of a 2D tile */
  int64_t pieces, entries; /* of one plane of the filter, and of all its depth taps */
  int64_t chunk;           /* inputs transformed at a time */
  /* The transformed source is [chunk][plane][piece][slice][image][tile][input]. */
  int64_t pitch, piece_bytes, plane_bytes, chunk_bytes;
  int64_t input_bytes;
} tiling;

/* One block's tiles, in the order of the GEMM's rows: depth, image, h, w. */
typedef struct tile_block {
  int64_t first[4]; /* pixel */
  int64_t spans[4], residues[4];
  int64_t per_slice, count; /* tiles at one depth, and in all */
} tile_block;

const char *winograd_obstacle(const job *j);

static inline int64_t pieces_along(const tap_axis *a, int taps) {
  const int64_t round = a->step * taps;
  return a->taps / round * a->step + min64(a->taps % round, a->step);
}

/* About how many pieces a filter is cut into along h and w. Each has its own transformed source. */
static inline int64_t pieces_of(const job *j) {
  return pieces_along(&j->axes[AXIS_H], 3) * pieces_along(&j->axes[AXIS_W], 3);
}

/* The first tap of an entry of the batch, along d, h and w. */
void entry_taps(const tiling *t, int64_t entry, int64_t first[4]);

/* The points at which an entry's piece is not zero, along h and w. */
void live_points(const job *j, const tiling *t, int64_t entry, int live[2]);

/* What share of all entries' points are. */
double live_share(const job *j, const tiling *t);

/* Adds a config for each sensible pair of point counts to `base`, in its first two knobs. */
void propose_points(const job *j, proposals *list, config base);

/* Blocks have about `tiles` tiles. `points` are 4 or 6, for h and w. */
const char *tiling_of(const job *j, const int points[2], int64_t tiles, int64_t chunk, tiling *t);

tile_block block_at(const tiling *t, int64_t index);

static inline tile_block largest_block(const tiling *t) { return block_at(t, 0); }

/* A block's pixels are one region, or one for each position in a tile where it has only some
 * residues. */
typedef struct patches {
  region region;
  int64_t count[4], dilation[4], residues[4];
  int64_t extent[4]; /* of all of them side by side, as they lie in scratch */
} patches;

patches target_patches(const tiling *t, const tile_block *b, columns channels);
patches source_patches(const job *j, const tiling *t, const tile_block *b, columns channels);

static inline int64_t patch_count(const patches *p) { return p->count[AXIS_H] * p->count[AXIS_W]; }

static inline int64_t block_pixels(const tiling *t) {
  const tile_block b = largest_block(t);
  return volume_of(target_patches(t, &b, (columns){0}).extent);
}

/* The region of one patch. Moves `in_scratch`, if given, from the first patch to that one. */
region patch_at(const patches *p, int64_t index, view *in_scratch);

/* The pixels that a block's tiles are read from: the tensor itself, or a padded copy. */
typedef struct tile_source {
  view pixels;
  int64_t pitch[4];         /* from one tap's pixel to the next's */
  int64_t spacing[4];       /* from one of a tile's pixels to the next */
  int64_t first[4], end[4]; /* the pixels that exist, in the view's own indices */
} tile_source;

static inline bool exists(const tile_source *s, int axis, int64_t index) {
  return index >= s->first[axis] && index < s->end[axis];
}

/* `data` has room for all patches side by side, with `pitch` bytes for each pixel. */
tile_source open_patches(worker *w, side which, const patches *p, char *data, int64_t pitch);

void prefetch_patches(worker *w, side which, const patches *p, share piece);

/* Steps through a block's tiles. */
typedef struct tile_walk {
  int64_t index; /* the GEMM's row */
  int64_t span[4], residue[4];
} tile_walk;

/* `slices` is the number of depths to walk. Start from {.index = -1}. */
bool next_tile(const tile_block *b, int64_t slices, tile_walk *at);

/* How many of a tile's outputs the target has, along h and w. */
void kept_outputs(const job *j, const tiling *t, const tile_block *b, const tile_walk *at,
                  int kept[2]);

/* A tile's first pixel in a view of the block, whose tiles take every `pitch`-th pixel. */
static inline char *tile_in(const view *v, const tiling *t, const tile_walk *at,
                            const int64_t pitch[4]) {
  char *data =
      v->data + at->span[AXIS_N] * v->stride[AXIS_N] + at->span[AXIS_D] * v->stride[AXIS_D];
  for (int axis = AXIS_H; axis <= AXIS_W; axis++) {
    data += (at->span[axis] * t->axes[axis].outputs * pitch[axis] + at->residue[axis]) *
            v->stride[axis];
  }
  return data;
}

/* Transforms every tile of `slices` depths to consecutive rows. `shift` moves each by some taps. */
void transform_tiles(const job *j, const tiling *t, const tile_block *b, const tile_source *from,
                     int64_t slices, const int64_t shift[2], transform call, int64_t row);

/* A transform with the tiling's points, which lie `plane` bytes apart, and with its taps or its
 * outputs as terms. */
transform transform_of(const tiling *t, transform_kind kind, int64_t channels, int64_t plane);

/* Fills the chunks of the transformed source, by way of a packed input. `measured` is optional, and
 * gets the magnitudes of the source patches, side by side. */
void transform_source(worker *w, const tiling *t, const tile_block *b, columns channels,
                      char *packed, char *transformed, magnitude *measured);

/* Closes up the transformed source, to the tiles of each depth that have one of `kept` rows. */
void drop_tiles(const job *j, const tiling *t, const tile_block *b, const int32_t *rows,
                int64_t kept, char *transformed);

/* Where an entry's rows start within one plane. */
int64_t entry_offset(const job *j, const tiling *t, const tile_block *b, int64_t entry);

/* Of one tile. */
double transform_cycles(const job *j, const tiling *t, int64_t channels);

/* Of copying the largest block's targets from or to scratch. */
double target_cycles(const job *j, const tiling *t, int64_t channels);

/* transform_source on the largest block. */
double source_cycles(const job *j, const tiling *t, int64_t channels);

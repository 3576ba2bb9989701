/* Which outputs of a Winograd tile would show the rounding of pixels outside their windows.
 *
 *   . . . . . .      The transforms mix a whole tile, so an output's error follows the tile's
 *   . a a a . .      largest pixels, and not those of its own window. Output `a` is doubtful if
 *   . a a a . .      X could give it an error over WINDOW_ERROR times its filter's sum of |w|
 *   . a a a . .      times the largest magnitude in its window. Doubtful outputs get plain sums,
 *   . . . . . X      and so does every output of a tile that holds a NaN or an infinity.
 *
 * The estimate takes a sum over channels at its largest, the product of the two operands' norms,
 * and roundings as independent. It reads nothing but the tile, so neither the cut into blocks nor
 * another image or depth has a say in any bit. */
#pragma once

#include "tiles.h"

typedef struct tile_screen {
  float leakage[2][MAX_POINTS][MAX_POINTS]; /* along h and w */
  float most_leakage[2][MAX_POINTS];        /* to each output, from a tile of equal pixels */
  float roundings; /* the square of a sum's error, as a share of the sum and of WINDOW_ERROR */
} tile_screen;

/* `terms` are summed in one register. */
tile_screen tile_screen_of(const job *j, const tiling *t, int64_t terms);

/* One output of a block. Along h and w it is pixel position * pitch + residue of a view. */
typedef struct block_pixel {
  int32_t position[4], residue[4];
} block_pixel;

/* What the screen finds in one block. A tile that is mostly doubtful is summed plainly as a whole,
 * and takes no row of the products, unless it needs one at another depth. */
typedef struct doubts {
  int64_t count;
  block_pixel *pixels; /* room for all of the block's */
  int64_t kept;        /* tiles of one depth that have a row */
  int32_t *rows;       /* for each tile of one depth: its place among those, or -1 */
} doubts;

/* `source` has the block's source patches, side by side. `concentration` is the filter's, or 0
 * to doubt only what is not finite. */
void screen_tiles(const job *j, const tiling *t, const tile_screen *s, const tile_block *b,
                  const magnitude *source, double concentration, doubts *found);

/* Of measuring and screening one group of the largest block, whatever its channels. */
double screen_cycles(const job *j, const tiling *t);

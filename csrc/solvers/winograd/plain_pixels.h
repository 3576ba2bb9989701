/* Plain sums for the doubtful outputs of a Winograd block, however they are scattered.
 *
 *   for each chunk of the filter
 *     weights <- filter
 *     for each register tile of pixels
 *       windows <- source          one row for each pixel
 *       sums += windows weights
 *   tile <- sums */
#pragma once

#include "tile_screen.h"

typedef struct plain_plan {
  grid chunks;
  int vectors;
  int64_t panel_bytes, sums_pitch;
  int64_t weights_at, windows_at, sums_at, bytes; /* within its scratch */
} plain_plan;

/* For up to `pixels` by `columns`, in panels of `vectors`. */
plain_plan plain_plan_of(const job *j, int64_t pixels, int64_t columns, int vectors);

/* `source` holds all inputs of the outputs' group. Pixel p of a tile is pixel p * pitch of `to`. */
void sum_plainly(const worker *w, const plain_plan *p, char *scratch, const tile_source *source,
                 const doubts *listed, columns outputs, const view *to, const int64_t pitch[4]);

#include "tiles.h"

/* A packed input holds this many channels, so that it stays small beside what it is transformed
 * into. */
enum { PACKED_CHANNELS = 64 };

const char *winograd_obstacle(const job *j) {
  for (int axis = AXIS_D; axis <= AXIS_W; axis++) {
    const tap_axis *a = &j->axes[axis];
    if (a->phases > 1) return "a stride divides the target into phases";
    if (a->step > 1 && (a->dilation > 1 || a->taps + (axis == AXIS_D) <= a->step))
      return "a stride needs a kernel that is longer than itself, and no dilation";
  }
  return j->axes[AXIS_H].taps * j->axes[AXIS_W].taps > 1
             ? NULL
             : "the kernel has one tap along height and width";
}

void propose_points(const job *j, proposals *list, config base) {
  for (int h = 6; h >= (j->axes[AXIS_H].taps > 1 ? 4 : 6); h -= 2) {
    for (int w = 6; w >= (j->axes[AXIS_W].taps > 1 ? 4 : 6); w -= 2) {
      base.value[0] = h, base.value[1] = w;
      propose(list, base);
    }
  }
}

/* Pieces of 3 taps, or of 2 where that takes fewer multiplies for each output. */
static tile_axis axis_of(const tap_axis *a, int points) {
  if (a->taps == 1) return (tile_axis){1, 1, 1, 1, 1, 1, 1, 1};
  const int taps = pieces_along(a, 2) * (points - 2) < pieces_along(a, 3) * (points - 1) ? 2 : 3;
  return (tile_axis){.points = points,
                     .taps = taps,
                     .outputs = points - taps + 1,
                     .pieces = pieces_along(a, taps),
                     .dilation = a->dilation,
                     .step = a->step};
}

static int64_t slices_of(const job *j, int64_t depths) {
  const tap_axis *d = &j->axes[AXIS_D];
  return (depths - 1) * d->step + (d->taps - 1) * d->dilation + 1;
}

/* Transformed slices lie by their remainders modulo the stride, so that one tap's are adjacent. */
static int64_t slots_of(const job *j, int64_t slices) {
  return round_up(slices, j->axes[AXIS_D].step);
}

static int64_t slot_of(int64_t slice, int64_t slices, int64_t step) {
  return step == 1 ? slice : slice % step * ceil_div(slices, step) + slice / step;
}

void entry_taps(const tiling *t, int64_t entry, int64_t first[4]) {
  for (int axis = AXIS_W; axis >= AXIS_H; entry /= t->axes[axis--].pieces)
    first[axis] = first_tap_of(&t->axes[axis], entry % t->axes[axis].pieces);
  first[AXIS_D] = entry;
}

void live_points(const job *j, const tiling *t, int64_t entry, int live[2]) {
  int64_t first[4];
  entry_taps(t, entry, first);
  for (int axis = AXIS_H; axis <= AXIS_W; axis++) {
    const tile_axis *a = &t->axes[axis];
    live[axis - AXIS_H] = a->points - (first[axis] + (a->taps - 1) * a->step >= j->axes[axis].taps);
  }
}

double live_share(const job *j, const tiling *t) {
  double share = 1;
  for (int axis = AXIS_H; axis <= AXIS_W; axis++) {
    const tile_axis *a = &t->axes[axis];
    const int64_t short_pieces = min64(a->pieces * a->taps - j->axes[axis].taps, a->step);
    share *= 1 - (double)short_pieces / (double)(a->pieces * a->points);
  }
  return share;
}

static void cut_blocks(const job *j, tiling *t, int64_t tiles) {
  int64_t extent[4] = {j->n, j->axes[AXIS_D].target}, most[4] = {NO_LIMIT, NO_LIMIT};
  for (int axis = AXIS_W; axis >= AXIS_H; axis--) {
    tile_axis *a = &t->axes[axis];
    const int64_t used = min64(a->dilation, j->axes[axis].target);
    a->residues = even_piece(used, tiles, 1), a->residue_parts = ceil_div(used, a->residues);
    extent[axis] = ceil_div(j->axes[axis].target, a->outputs * a->dilation) * a->residue_parts;
    most[axis] = a->residues < a->dilation ? 1 : NO_LIMIT;
    tiles = max64(tiles / a->residues, 1);
  }
  /* Depths that share a block share the transforms of their slices. */
  const int64_t depths = j->axes[AXIS_D].taps > 1 ? min64(extent[AXIS_D], 6) : 1;
  const int64_t flat = max64(tiles / depths, 1);
  most[AXIS_W] = min64(most[AXIS_W], flat);
  most[AXIS_H] = min64(
      most[AXIS_H], depths > 1 ? max64(flat / min64(extent[AXIS_W], most[AXIS_W]), 1) : NO_LIMIT);
  t->blocks = grid_of(extent, tiles, most, 1);
}

static int64_t input_pitch(const job *j, const tiling *t) {
  return round_up(min64(t->chunk, PACKED_CHANNELS), j->vectors->lanes) * size_of(j->sum_type);
}

const char *tiling_of(const job *j, const int points[2], int64_t tiles, int64_t chunk, tiling *t) {
  *t = (tiling){.chunk = chunk, .planes = 1, .pieces = 1};
  for (int axis = AXIS_H; axis <= AXIS_W; axis++) {
    if (points[axis - AXIS_H] % 2) return "tiles have 4 or 6 points";
    t->axes[axis] = axis_of(&j->axes[axis], points[axis - AXIS_H]);
    t->planes *= t->axes[axis].points, t->pieces *= t->axes[axis].pieces;
  }
  t->entries = t->pieces * j->axes[AXIS_D].taps;
  if (t->entries > MIB || slices_of(j, 1) > 1024) return "the filter has too many pieces";
  cut_blocks(j, t, tiles);
  const tile_block b = largest_block(t);
  t->pitch = round_up(chunk, j->vectors->lanes) * size_of(j->sum_type);
  t->piece_bytes = slots_of(j, slices_of(j, b.spans[AXIS_D])) * b.per_slice * t->pitch;
  /* A tile's points must not all fall on one cache set. */
  t->plane_bytes = odd_lines(t->pieces * t->piece_bytes);
  t->chunk_bytes = t->planes * t->plane_bytes;
  t->input_bytes = volume_of(source_patches(j, t, &b, (columns){0}).extent) * input_pitch(j, t);
  return t->chunk_bytes > 64 * MIB ? "the transformed source would not fit in scratch" : NULL;
}

tile_block block_at(const tiling *t, int64_t index) {
  const box units = index ? grid_box(&t->blocks, index) : largest_box(&t->blocks);
  tile_block b = {.first = {units.start[AXIS_N], units.start[AXIS_D]}, .residues = {1, 1}};
  memcpy(b.spans, units.count, sizeof b.spans);
  for (int axis = AXIS_H; axis <= AXIS_W; axis++) {
    const tile_axis *a = &t->axes[axis];
    const int64_t residue = units.start[axis] % a->residue_parts * a->residues;
    b.first[axis] = units.start[axis] / a->residue_parts * a->outputs * a->dilation + residue;
    b.residues[axis] = min64(a->residues, a->dilation - residue);
  }
  b.count = volume_of(b.spans) * volume_of(b.residues);
  b.per_slice = b.count / b.spans[AXIS_D];
  return b;
}

/* Of the pixels under the tiles' outputs, or else under all their taps. */
static patches patches_of(const tiling *t, const tile_block *b, columns channels, side which) {
  box pixels;
  memcpy(pixels.start, b->first, sizeof pixels.start),
      memcpy(pixels.count, b->spans, sizeof pixels.count);
  patches p = {.region = region_of(&pixels, channels),
               .extent = {b->spans[AXIS_N], b->spans[AXIS_D]}};
  for (int axis = AXIS_H; axis <= AXIS_W; axis++) {
    const tile_axis *a = &t->axes[axis];
    const int64_t outputs = b->spans[axis] * a->outputs;
    const int64_t positions = which == TARGET ? outputs : (outputs - 1) * a->step + padded_taps(a);
    p.dilation[axis] = a->dilation, p.residues[axis] = b->residues[axis];
    p.extent[axis] = positions * b->residues[axis];
    p.count[axis] = b->residues[axis] < a->dilation ? positions : 1;
    p.region.count[axis] = p.extent[axis] / p.count[axis];
  }
  return p;
}

patches target_patches(const tiling *t, const tile_block *b, columns channels) {
  return patches_of(t, b, channels, TARGET);
}

patches source_patches(const job *j, const tiling *t, const tile_block *b, columns channels) {
  patches p = patches_of(t, b, channels, SOURCE);
  p.region.count[AXIS_D] = p.extent[AXIS_D] = slices_of(j, b->spans[AXIS_D]);
  for (int axis = AXIS_D; axis <= AXIS_W; axis++)
    p.region.start[axis] = p.region.start[axis] * j->axes[axis].step + j->axes[axis].origin;
  return p;
}

region patch_at(const patches *p, int64_t index, view *in_scratch) {
  region r = p->region;
  for (int axis = AXIS_W; axis >= AXIS_H; index /= p->count[axis--]) {
    r.start[axis] += index % p->count[axis] * p->dilation[axis];
    if (in_scratch) advance(in_scratch, axis, index % p->count[axis] * p->residues[axis]);
  }
  return r;
}

static bool reads_in_place(const job *j, const view *tensor, int64_t channels) {
  return has_lanes(j, tensor) && channels % j->vectors->lanes == 0 && !reaches_far(j);
}

/* The last tile reaches past the last target. Source that lies there belongs to no sum, and must
 * not leave its rounding error in one. */
static job without_unused_source(const job *j) {
  job used = *j;
  for (tap_axis *a = &used.axes[AXIS_H]; a <= &used.axes[AXIS_W]; a++)
    a->source = clamp64((a->target - 1) * a->step + tap_offset(a, a->taps - 1) + 1, 0, a->source);
  return used;
}

tile_source open_patches(worker *w, side which, const patches *p, char *data, int64_t pitch) {
  const job *j = &w->plan->job;
  job used;
  if (which == SOURCE) used = without_unused_source(j), j = &used;
  const view *tensor = which == SOURCE ? &w->operands->source : &w->operands->target;
  const bool in_place = reads_in_place(j, tensor, p->region.count[AXIS_C]);
  tile_source s = {
      .pixels = in_place ? view_of(*tensor, &p->region)
                         : pixel_view(data, j->sum_type, p->extent, pitch, size_of(j->sum_type))};
  for (int axis = AXIS_D; axis <= AXIS_W; axis++) {
    const int64_t length = which == SOURCE ? j->axes[axis].source : j->axes[axis].target;
    s.pitch[axis] = in_place ? p->dilation[axis] : p->residues[axis];
    s.spacing[axis] = s.pitch[axis] * (which == SOURCE ? j->axes[axis].step : 1);
    s.first[axis] = in_place ? -p->region.start[axis] : 0;
    s.end[axis] = in_place ? length - p->region.start[axis] : p->extent[axis];
  }
  if (in_place) return s;
  /* Lanes that are never used could still be slow to transform, were they subnormal. */
  if (p->region.count[AXIS_C] % j->vectors->lanes)
    memset(data, 0, (size_t)(volume_of(p->extent) * pitch));
  for (int64_t i = 0; i < patch_count(p); i++) {
    view to = s.pixels;
    const region from = patch_at(p, i, &to);
    gather(j, w->operands, which, &to, &from);
  }
  return s;
}

void prefetch_patches(worker *w, side which, const patches *p, share piece) {
  for (int64_t i = 0; i < patch_count(p); i++)
    prefetch_region(w, which, patch_at(p, i, NULL), piece);
}

bool next_tile(const tile_block *b, int64_t slices, tile_walk *at) {
  if (at->index++ < 0) return true;
  for (int axis = AXIS_W; axis >= AXIS_H; axis--) {
    if (++at->residue[axis] < b->residues[axis]) return true;
    at->residue[axis] = 0;
    if (++at->span[axis] < b->spans[axis]) return true;
    at->span[axis] = 0;
  }
  if (++at->span[AXIS_N] < b->spans[AXIS_N]) return true;
  at->span[AXIS_N] = 0;
  return ++at->span[AXIS_D] < slices;
}

void kept_outputs(const job *j, const tiling *t, const tile_block *b, const tile_walk *at,
                  int kept[2]) {
  for (int axis = AXIS_H; axis <= AXIS_W; axis++) {
    const tile_axis *a = &t->axes[axis];
    const int64_t first =
        b->first[axis] + at->span[axis] * a->outputs * a->dilation + at->residue[axis];
    kept[axis - AXIS_H] =
        (int)clamp64(ceil_div(j->axes[axis].target - first, a->dilation), 0, a->outputs);
  }
}

transform transform_of(const tiling *t, transform_kind kind, int64_t channels, int64_t plane) {
  transform call = {.kind = kind, .channels = channels};
  for (int i = 0; i < 2; i++) {
    const tile_axis *a = &t->axes[AXIS_H + i];
    call.points[i] = a->points;
    call.terms[i] = call.keep[i] =
        kind == TRANSFORM_FILTER || kind == TRANSFORM_TAPS ? a->taps : a->outputs;
  }
  int64_t *of_points = kind >= TRANSFORM_OUTPUT ? call.from_stride : call.to_stride;
  of_points[0] = call.points[1] * plane, of_points[1] = plane;
  return call;
}

void transform_tiles(const job *j, const tiling *t, const tile_block *b, const tile_source *from,
                     int64_t slices, const int64_t shift[2], transform call, int64_t row) {
  const int *inputs = call.kind == TRANSFORM_DATA ? call.points : call.terms;
  const int64_t depth_step = call.kind == TRANSFORM_DATA ? j->axes[AXIS_D].step : 1;
  char *rows = call.to;
  int64_t offset = 0;
  for (int i = 0, axis = AXIS_H; i < 2; i++, axis++) {
    call.from_stride[i] = from->spacing[axis] * from->pixels.stride[axis];
    offset += shift[i] * from->pitch[axis] * from->pixels.stride[axis];
  }
  for (tile_walk at = {.index = -1}; next_tile(b, slices, &at);) {
    for (int i = 0, axis = AXIS_H; i < 2; i++, axis++) {
      const int64_t spacing = from->spacing[axis],
                    first = at.span[axis] * t->axes[axis].outputs * spacing +
                            shift[i] * from->pitch[axis] + at.residue[axis];
      call.skip[i][0] = (int)clamp64(ceil_div(from->first[axis] - first, spacing), 0, inputs[i]);
      call.skip[i][1] =
          (int)clamp64(inputs[i] - ceil_div(from->end[axis] - first, spacing), 0, inputs[i]);
    }
    const int64_t slice = at.span[AXIS_D];
    if (!exists(from, AXIS_D, slice)) call.skip[0][0] = inputs[0];
    call.from = tile_in(&from->pixels, t, &at, from->spacing) + offset;
    call.to = rows + (at.index + (slot_of(slice, slices, depth_step) - slice) * b->per_slice) * row;
    j->vectors->transform(&call);
  }
}

/* Where the patches have gaps between them, a row comes in runs of some residues. */
static void measure_row(const job *j, const patches *p, const tile_source *from, const char *row,
                        magnitude *measured) {
  const int64_t pitch = from->pitch[AXIS_W], stride = from->pixels.stride[AXIS_W],
                run = pitch == p->residues[AXIS_W] ? p->extent[AXIS_W] : p->residues[AXIS_W];
  for (int64_t done = 0, start = 0; done < p->extent[AXIS_W]; done += run, start += pitch) {
    const int64_t first = max64(start, from->first[AXIS_W]),
                  end = min64(start + run, from->end[AXIS_W]);
    if (first >= end) continue;
    j->vectors->measure(&(move){.from = row + first * stride,
                                .rows = end - first,
                                .cols = p->region.count[AXIS_C],
                                .from_row = stride},
                        measured + done + first - start);
  }
}

static void measure_patches(const job *j, const patches *p, const tile_source *from,
                            magnitude *measured) {
  const int64_t *stride = from->pixels.stride, residues = p->residues[AXIS_H];
  for (int64_t n = 0; n < p->extent[AXIS_N]; n++) {
    for (int64_t d = 0; d < p->extent[AXIS_D]; d++) {
      for (int64_t i = 0; i < p->extent[AXIS_H]; i++, measured += p->extent[AXIS_W]) {
        const int64_t h =
            residues == from->pitch[AXIS_H] ? i : i / residues * from->pitch[AXIS_H] + i % residues;
        if (!exists(from, AXIS_D, d) || !exists(from, AXIS_H, h)) continue;
        measure_row(j, p, from,
                    from->pixels.data + n * stride[AXIS_N] + d * stride[AXIS_D] +
                        h * stride[AXIS_H],
                    measured);
      }
    }
  }
}

void transform_source(worker *w, const tiling *t, const tile_block *b, columns channels,
                      char *packed, char *transformed, magnitude *measured) {
  const job *j = &w->plan->job;
  for (int64_t done = 0, count; done < channels.count; done += count) {
    count = min64(channels.count - done, t->chunk - done % t->chunk);
    if (!reads_in_place(j, &w->operands->source, count)) count = min64(count, PACKED_CHANNELS);
    const patches p = source_patches(j, t, b, (columns){channels.first + done, count});
    const tile_source pixels = open_patches(w, SOURCE, &p, packed, input_pitch(j, t));
    if (measured && !done) memset(measured, 0, (size_t)volume_of(p.extent) * sizeof *measured);
    if (measured) measure_patches(j, &p, &pixels, measured);
    transform call = transform_of(t, TRANSFORM_DATA, count, t->plane_bytes);
    call.to =
        transformed + done / t->chunk * t->chunk_bytes + done % t->chunk * size_of(j->sum_type);

    for (int64_t piece = 0; piece < t->pieces; piece++, call.to += t->piece_bytes) {
      int64_t first[4];
      entry_taps(t, piece, first);
      transform_tiles(j, t, b, &pixels, p.extent[AXIS_D], first + AXIS_H, call, t->pitch);
    }
  }
}

void drop_tiles(const job *j, const tiling *t, const tile_block *b, const int32_t *rows,
                int64_t kept, char *transformed) {
  const int64_t planes = ceil_div(j->inputs, t->chunk) * t->planes;
  for (int64_t i = 0; i < planes * t->pieces; i++) {
    char *piece = transformed + i / t->pieces * t->plane_bytes + i % t->pieces * t->piece_bytes;
    for (int64_t slice = 0; slice < slots_of(j, slices_of(j, b->spans[AXIS_D])); slice++) {
      for (int64_t tile = 0; tile < b->per_slice; tile++) {
        if (rows[tile] < 0) continue;
        memmove(piece + (slice * kept + rows[tile]) * t->pitch,
                piece + (slice * b->per_slice + tile) * t->pitch, (size_t)t->pitch);
      }
    }
  }
}

int64_t entry_offset(const job *j, const tiling *t, const tile_block *b, int64_t entry) {
  const tap_axis *d = &j->axes[AXIS_D];
  const int64_t slot =
      slot_of(entry / t->pieces * d->dilation, slices_of(j, b->spans[AXIS_D]), d->step);
  return entry % t->pieces * t->piece_bytes + slot * b->per_slice * t->pitch;
}

double transform_cycles(const job *j, const tiling *t, int64_t channels) {
  const bool stays_in_registers =
      t->planes == 36 && t->axes[AXIS_H].taps * t->axes[AXIS_W].taps == 9;
  const core_costs *c = costs();
  const double point = stays_in_registers ? c->winograd.point : c->winograd.spilled_point;
  const double vector = vector_cycles(j) * t->planes * point + c->winograd.vector;
  return c->winograd.tile + (double)ceil_div(channels, j->vectors->lanes) * vector;
}

static double patches_cycles(const job *j, const patches *p, side which, int64_t channels) {
  const tap_axis *w = &j->axes[AXIS_W];
  const move_size patch = {
      .pixels = volume_of(p->region.count),
      .width = clamp64(which == SOURCE ? w->source : w->target, 1, p->region.count[AXIS_W]),
      .step = 1,
      .channels = channels,
      .from_planar = j->traits & (which == SOURCE ? SOURCE_PLANAR : TARGET_PLANAR),
      .padded = true};
  const view tensor = typical_view(j, which);
  return (reads_in_place(j, &tensor, channels) ? costs()->winograd.in_place_share : 1) *
         (double)patch_count(p) * move_cycles(j, patch);
}

double target_cycles(const job *j, const tiling *t, int64_t channels) {
  const tile_block b = largest_block(t);
  const patches p = target_patches(t, &b, (columns){0});
  return patches_cycles(j, &p, TARGET, channels);
}

double source_cycles(const job *j, const tiling *t, int64_t channels) {
  const tile_block b = largest_block(t);
  const patches p = source_patches(j, t, &b, (columns){0});
  const int64_t tiles = t->pieces * p.extent[AXIS_D] * b.per_slice,
                packed = min64(channels, PACKED_CHANNELS);
  return (double)channels / (double)packed *
         (patches_cycles(j, &p, SOURCE, packed) + (double)tiles * transform_cycles(j, t, packed));
}

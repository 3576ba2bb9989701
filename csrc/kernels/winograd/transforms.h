/* Winograd's 2D transforms: down the columns of a tile, then along its rows.
 * Lanes are channels, so nothing is shuffled. Include a vector header first. */
#pragma once

#include "kernels/shared/register_epilogue.h"
#include "points.h"

INLINE bool from_points(transform_kind kind) { return kind >= TRANSFORM_OUTPUT; }

INLINE int values_in(transform_kind kind, int points, int terms) {
  return kind == TRANSFORM_DATA || from_points(kind) ? points : terms;
}

INLINE int values_out(transform_kind kind, int points, int terms) {
  return from_points(kind) ? terms : points;
}

INLINE void transform_line(const vec *x, vec *out, transform_kind kind, int points, int terms) {
  if (points == 1) out[0] = x[0];
  else if (kind == TRANSFORM_DATA) data_to_points(x, out, points);
  else if (from_points(kind)) points_to_terms(x, out, points, terms, kind == TRANSFORM_TAPS);
  else terms_to_points(x, out, points, terms, kind == TRANSFORM_FILTER);
}

typedef struct transform_state {
  const char *from;
  char *to;
  int columns, rows; /* read by the first half, and stored by the second */
  int keep, lanes;   /* columns and channels stored */
  uint64_t absent;   /* a bit for each input that counts as zero, eight to a column */
  vec middle[MAX_POINTS][MAX_POINTS];
  bool fused;
  loaded_epilogue loaded_epilogue;
} transform_state;

INLINE void transform_columns(const transform *t, transform_state *s, transform_kind kind,
                              int points, int terms) {
  const int64_t down = t->from_stride[0], across = t->from_stride[1];
  const char *from = s->from;
  UNROLLED for (int j = 0; j < MAX_POINTS; j++, from += across) {
    if (j >= s->columns) break;
    vec x[MAX_POINTS], out[MAX_POINTS];
    OPAQUE(from);
    UNROLLED for (int i = 0; i < values_in(kind, points, terms); i++) {
      x[i] = vec_zero();
      if (!(s->absent >> (8 * j + i) & 1)) x[i] = vec_load(from + i * down);
      IN_REGISTER(x[i]);
    }
    transform_line(x, out, kind, points, terms);
    UNROLLED for (int i = 0; i < values_out(kind, points, terms); i++) s->middle[i][j] = out[i];
  }
}

INLINE void transform_rows(const transform *t, transform_state *s, transform_kind kind, int points,
                           int terms) {
  const int64_t down = t->to_stride[0], across = t->to_stride[1];
  const bool add = kind == TRANSFORM_TAPS && t->add;
  char *row = s->to;
  UNROLLED for (int i = 0; i < MAX_POINTS; i++, row += down) {
    if (i >= s->rows) break;
    vec out[MAX_POINTS];
    OPAQUE(row);
    transform_line(s->middle[i], out, kind, points, terms);
    UNROLLED for (int j = 0; j < values_out(kind, points, terms); j++) {
      char *to = row + j * across;
      if (!from_points(kind)) vec_store(to, out[j]);
      else if (j < s->keep)
        put_reals(to,
                  s->fused ? apply_in_registers(&s->loaded_epilogue, out[j], to, s->lanes) : out[j],
                  s->lanes, add);
    }
  }
}

INLINE void transform_half(const transform *t, transform_state *s, int axis, transform_kind kind,
                           int points, int terms) {
  if (axis == 0) transform_columns(t, s, kind, points, terms);
  else transform_rows(t, s, kind, points, terms);
}

/* Makes the axis's sizes constants. Filters have 2 or 3 terms, and outputs the rest. */
INLINE void transform_axis(const transform *t, transform_state *s, int axis, transform_kind kind) {
  const bool taps = kind == TRANSFORM_FILTER || kind == TRANSFORM_TAPS;
  const int points = t->points[axis], terms = t->terms[axis];
  if (points == 1) transform_half(t, s, axis, kind, 1, 1);
  else if (kind == TRANSFORM_DATA && points == 4) transform_half(t, s, axis, kind, 4, 4);
  else if (kind == TRANSFORM_DATA) transform_half(t, s, axis, kind, 6, 6);
  else if (points == 4 && terms == 2) transform_half(t, s, axis, kind, 4, 2);
  else if (points == 4) transform_half(t, s, axis, kind, 4, 3);
  else if (terms == (taps ? 2 : 4)) transform_half(t, s, axis, kind, 6, taps ? 2 : 4);
  else transform_half(t, s, axis, kind, 6, taps ? 3 : 5);
}

/* Whole vectors of whole F(4x4, 3x3) tiles: with both axes constant, most of a
 * tile stays in registers. */
INLINE void transform_whole(const transform *t, transform_kind kind, int terms, int64_t channels,
                            uint64_t absent, bool fused) {
  transform_state s;
  s.absent = absent, s.fused = fused;
  for (int64_t at = 0; at < channels * (int64_t)sizeof(real); at += VEC_BYTES) {
    s.from = t->from + at, s.to = t->to + at, s.lanes = LANES;
    s.columns = values_in(kind, 6, terms), s.rows = s.keep = values_out(kind, 6, terms);
    transform_columns(t, &s, kind, 6, terms);
    if (fused) s.loaded_epilogue = load_epilogue(t->epilogue, at, s.lanes, false);
    transform_rows(t, &s, kind, 6, terms);
  }
}

INLINE uint64_t absent_inputs(const transform *t, transform_kind kind) {
  if (kind != TRANSFORM_DATA && kind != TRANSFORM_GRADIENT) return 0;
  if (!(t->skip[0][0] | t->skip[0][1] | t->skip[1][0] | t->skip[1][1])) return 0;
  uint64_t present = ~(uint64_t)0;
  for (int axis = 0; axis < 2; axis++) {
    const int end = values_in(kind, t->points[axis], t->terms[axis]) - t->skip[axis][1],
              bits = axis ? 8 : 1;
    const uint64_t range = ~(~(uint64_t)0 << bits * end) & ~(uint64_t)0 << bits * t->skip[axis][0];
    present &= axis ? range : range * 0x0101010101010101;
  }
  return ~present;
}

INLINE void transform_as(const transform *t, transform_kind kind) {
  const uint64_t absent = absent_inputs(t, kind);
  const int terms = kind == TRANSFORM_FILTER || kind == TRANSFORM_TAPS ? 3 : 4;
  const bool fused = kind == TRANSFORM_OUTPUT && t->epilogue;
  bool whole = true;
  for (int axis = 0; axis < 2; axis++) {
    whole &= t->points[axis] == 6 && (kind == TRANSFORM_DATA || t->terms[axis] == terms) &&
             (!from_points(kind) || t->keep[axis] == terms);
  }
  int64_t done = 0;
  if (whole) {
    done = from_points(kind) ? t->channels / LANES * LANES : t->channels;
    if (absent) transform_whole(t, kind, terms, done, absent, false);
    else if (fused) transform_whole(t, kind, terms, done, 0, true);
    else transform_whole(t, kind, terms, done, 0, false);
  }
  if (done >= t->channels) return;
  transform_state s;
  /* The first half writes all that the second reads, but the compiler cannot tell. */
  __asm__("" : "=m"(s.middle));
  s.columns = values_in(kind, t->points[1], t->terms[1]);
  s.rows = from_points(kind) ? t->keep[0] : t->points[0], s.keep = t->keep[1], s.absent = absent;
  s.fused = fused, s.loaded_epilogue = (loaded_epilogue){0};
  for (; done < t->channels; done += LANES) {
    s.from = t->from + done * (int64_t)sizeof(real), s.to = t->to + done * (int64_t)sizeof(real);
    s.lanes = (int)min64(t->channels - done, LANES);
    transform_axis(t, &s, 0, kind);
    if (fused)
      s.loaded_epilogue = load_epilogue(t->epilogue, done * (int64_t)sizeof(real), s.lanes, false);
    transform_axis(t, &s, 1, kind);
  }
}

static void transform_tile(const transform *t) {
  switch (t->kind) {
  case TRANSFORM_DATA: transform_as(t, TRANSFORM_DATA); break;
  case TRANSFORM_FILTER: transform_as(t, TRANSFORM_FILTER); break;
  case TRANSFORM_GRADIENT: transform_as(t, TRANSFORM_GRADIENT); break;
  case TRANSFORM_OUTPUT: transform_as(t, TRANSFORM_OUTPUT); break;
  default: transform_as(t, TRANSFORM_TAPS);
  }
}

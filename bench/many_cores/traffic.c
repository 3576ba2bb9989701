#include "traffic.h"

/* A bit for each line of 8 GiB of addresses, and the words that have any. */
enum { WORDS = 2 * MIB };
static uint64_t seen[WORDS];
static int32_t used[WORDS];
static int64_t used_count, lines;

static void touch_line(uintptr_t line) {
  uint64_t *word = &seen[line / 64 % WORDS];
  if (!*word) used[used_count++] = (int32_t)(word - seen);
  *word |= (uint64_t)1 << line % 64;
}

static void end_share(void) {
  while (used_count) {
    uint64_t *word = &seen[used[--used_count]];
    lines += __builtin_popcountll(*word), *word = 0;
  }
}

/* `rows` by `cols` elements. The axis of the shorter stride is taken a line at a time. */
static void touch(const char *at, int64_t rows, int64_t row, int64_t cols, int64_t col) {
  if (rows > 1 && abs64(row) < abs64(col)) return touch(at, cols, col, rows, row);
  const int64_t step = max64(CACHE_LINE / max64(abs64(col), 1), 1);
  for (int64_t r = 0; r < rows; r++) {
    for (int64_t c = 0; c < cols; c += step)
      touch_line((uintptr_t)(at + r * row + c * col) / CACHE_LINE);
  }
}

static void count_move(const move *m) {
  touch(m->to, m->rows, m->to_row, m->cols, m->to_col);
  touch(m->from, m->rows, m->from_row, m->cols, m->from_col);
}

static int lanes;

static void count_product(const product *p) {
  const int64_t size = sizeof(float), width = p->vectors * lanes;
  touch(p->c, p->m, p->c_row, p->n, size);
  for (const offset_pair *entry = p->batch; entry < p->batch + p->count; entry++) {
    touch(p->a + entry->a, p->m, p->a_row, p->depth, p->a_step);
    for (int64_t done = 0; done < p->n; done += width)
      touch(p->b + entry->b + done / width * p->b_panel, p->depth, p->b_step,
            min64(p->n - done, width), size);
  }
}

static void count_transform(const transform *t) {
  const bool to_points = t->kind < TRANSFORM_OUTPUT;
  const int *from = t->kind == TRANSFORM_DATA || !to_points ? t->points : t->terms,
            *to = to_points ? t->points : t->keep;
  for (int h = 0; h < from[0]; h++)
    touch(t->from + h * t->from_stride[0], from[1], t->from_stride[1], t->channels, sizeof(float));
  for (int h = 0; h < to[0]; h++)
    touch(t->to + h * t->to_stride[0], to[1], t->to_stride[1], t->channels, sizeof(float));
}

const isa *counting_isa(const isa *real) {
  static isa counting;
  static vector_kernels vectors;
  static gemm_kernels gemm;
  static move_kernels moves;
  counting = *real, vectors = *real->vectors[0], gemm = *vectors.gemm, moves = *real->moves[0];
  counting.vectors[0] = &vectors, counting.moves[0] = &moves, vectors.gemm = &gemm;
  moves.lines = moves.transpose = moves.evens = moves.strided = count_move;
  gemm.multiply = count_product, vectors.transform = count_transform, lanes = vectors.lanes;
  return &counting;
}

double bytes_moved(const call *c) {
  lines = 0;
  run_by_worker(c, end_share);
  return (double)(lines * CACHE_LINE);
}

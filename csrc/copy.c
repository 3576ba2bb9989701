#include "copy.h"

#include "loops.h"

enum { TO, FROM };

typedef struct copier {
  const isa *isa;
  void (*kernel)(const move *);
  move move;
} copier;

static void run_kernel(char *const at[MAX_OPERANDS], void *context) {
  copier *c = context;
  c->move.to = at[TO], c->move.from = at[FROM];
  c->kernel(&c->move);
}

static void run(copier *c, loops *nest, void (*kernel)(const move *), loop rows, loop cols) {
  c->kernel = kernel;
  c->move.rows = rows.count, c->move.to_row = rows.stride[TO], c->move.from_row = rows.stride[FROM];
  c->move.cols = cols.count, c->move.to_col = cols.stride[TO], c->move.from_col = cols.stride[FROM];
  loops_run(nest, run_kernel, c);
}

static const move_kernels *kernels_of(const copier *c) {
  return c->isa->moves[sum_type(c->move.to_type)];
}

static void run_strided(copier *c, loops *nest, loop cols) {
  run(c, nest, kernels_of(c)->strided, loops_take_innermost(nest), cols);
}

/* Flipped filters and reversed arrays: walk backwards where that makes elements adjacent. */
static void face_forwards(loops *nest, int64_t to_size, int64_t from_size) {
  for (int i = 0; i < nest->count; i++) {
    const int64_t to = nest->loop[i].stride[TO], from = nest->loop[i].stride[FROM];
    if (!(from < 0 && to != to_size) && !(to == -to_size && from != from_size)) continue;
    const int64_t count = loops_take(nest, i).count;
    nest->at[TO] += (count - 1) * to, nest->at[FROM] += (count - 1) * from;
    loops_add(nest, (loop){count, {-to, -from}});
    i = -1;
  }
}

/* `pair` joins two 16-bit elements into a word of `to`, and `cols` steps those words. */
static void copy_pairs(copier *c, loops *nest, loop pair, loop cols) {
  const move_kernels *kernels = kernels_of(c);
  const int lanes_to = loops_find(nest, TO, 8), lanes_from = loops_find(nest, FROM, 8);
  const int adjacent = loops_find(nest, FROM, 2);
  c->move.from_pair = pair.stride[FROM];
  if (pair.stride[FROM] == 4 && cols.count == 2 && cols.stride[FROM] == 2 && lanes_to >= 0 &&
      lanes_from >= 0 && lanes_to != lanes_from) {
    const loop rows = loops_take(nest, lanes_from);
    run(c, nest, c->isa->vectors[PYCONV_FLOAT64]->vnni_transpose, rows,
        loops_take(nest, loops_find(nest, TO, 8)));
  } else if (cols.stride[FROM] == 2) {
    run(c, nest, kernels->pair_lines, loops_take_innermost(nest), cols);
  } else if (adjacent >= 0) {
    run(c, nest, kernels->pair_transpose, loops_take(nest, adjacent), cols);
  } else {
    run(c, nest, kernels->strided, pair, cols);
  }
}

static void copy_nest(loops *nest, void *context);

/* 16-bit elements move as 32-bit words. `cols` is adjacent in `to`. */
static void copy_halves(copier *c, loops *nest, loop cols) {
  const int64_t from = cols.stride[FROM];
  if (cols.count == 2 && from == 2) {
    copier words = {c->isa, .move = {.to_type = PYCONV_FLOAT32, .from_type = PYCONV_FLOAT32}};
    copy_nest(nest, &words);
  } else if (from == 2) {
    run(c, nest, kernels_of(c)->lines, loops_take_innermost(nest), cols);
  } else if (cols.count == 2 && loops_find(nest, TO, 4) >= 0) {
    copy_pairs(c, nest, cols, loops_take(nest, loops_find(nest, TO, 4)));
  } else if (cols.count < 4) {
    run_strided(c, nest, cols);
  } else {
    loops last = *nest;
    last.at[TO] += (cols.count - 1) * 2, last.at[FROM] += (cols.count - 1) * from;
    copy_pairs(c, nest, (loop){2, {2, from}}, (loop){cols.count / 2, {4, 2 * from}});
    if (cols.count % 2) run_strided(c, &last, loops_take_innermost(&last));
  }
}

static void copy_nest(loops *nest, void *context) {
  copier *c = context;
  const int64_t to_size = size_of(c->move.to_type), from_size = size_of(c->move.from_type);
  face_forwards(nest, to_size, from_size);
  const int adjacent = loops_find(nest, TO, to_size);
  if (adjacent < 0) {
    run_strided(c, nest, loops_take_innermost(nest));
    return;
  }
  const loop cols = loops_take(nest, adjacent);
  const int rows = loops_find(nest, FROM, from_size);
  if (to_size == 2 && from_size == 2) copy_halves(c, nest, cols);
  else if (cols.stride[FROM] == from_size)
    run(c, nest, kernels_of(c)->lines, loops_take_innermost(nest), cols);
  else if (rows >= 0) run(c, nest, kernels_of(c)->transpose, loops_take(nest, rows), cols);
  else run_strided(c, nest, cols);
}

void copy_region(const isa *isa, const view *to, const view *from, const int64_t count[AXES]) {
  copier c = {isa, .move = {.to_type = to->type, .from_type = from->type}};
  loops_over(to, from, count, copy_nest, &c);
}

static void clear_lines(const move *m) {
  for (int64_t r = 0; r < m->rows; r++)
    memset(m->to + r * m->to_row, 0, (size_t)(m->cols * m->to_col));
}

static void clear_nest(loops *nest, void *context) {
  copier *c = context;
  const loop cols = loops_take_innermost(nest);
  /* Under this many, single stores beat a call. */
  const bool lines = cols.stride[TO] == size_of(c->move.to_type) && cols.count >= 8;
  run(c, nest, lines ? clear_lines : kernels_of(c)->strided, loops_take_innermost(nest), cols);
}

void clear_region(const isa *isa, const view *to, const int64_t count[AXES]) {
  double zero = 0;
  copier c = {isa, .move = {.to_type = to->type, .from_type = to->type}};
  loops_over(to, &(view){.data = (char *)&zero}, count, clear_nest, &c);
}

#include "soft_tiles.h"

#include <stdlib.h>

#include "kernels/vector/amx_config.h"
#include "kernels/vector/generic_f32.h"

enum { TILES = 8, ROW_BYTES = 4 * AMX_WORDS };

_Thread_local tile_counts tile_work;
bool tiles_only_count;

static _Thread_local struct {
  amx_config config;
  uint32_t words[TILES][AMX_ROWS][AMX_WORDS];
} unit;

static void require(bool condition, const char *rule) {
  if (!condition) fail_case("a tile instruction would fault: %s", rule), abort();
}

/* ---- The instructions --------------------------------------------------- */

static void amx_configure(const amx_config *config) {
  static const uint8_t zeros[sizeof config->reserved];
  require(config->palette == 1 && !config->start_row, "the palette is 1, from row 0");
  require(!memcmp(config->reserved, zeros, sizeof zeros), "reserved bytes are zero");
  for (int t = 0; t < COUNT_OF(config->rows); t++) {
    const int rows = config->rows[t], bytes = config->row_bytes[t];
    require(rows <= (t < TILES ? AMX_ROWS : 0) && bytes <= ROW_BYTES, "eight tiles of 16 x 64");
    require(!rows == !bytes, "a tile has both rows and columns, or neither");
  }
  unit.config = *config;
  memset(unit.words, 0, sizeof unit.words);
  tile_work.configurations++;
}

static void amx_release(void) { unit.config = (amx_config){0}; }

static int rows_of(int t) {
  require(unit.config.palette && unit.config.rows[t], "a tile is configured before it is used");
  require(unit.config.row_bytes[t] % 4 == 0, "rows are whole words");
  return unit.config.rows[t];
}

static void tile_zero(int t) { memset(unit.words[t], 0, (size_t)rows_of(t) * ROW_BYTES); }

static void copy_row(void *to, const void *from, size_t bytes) {
  if (bytes == ROW_BYTES) memcpy(to, from, ROW_BYTES);
  else memcpy(to, from, bytes);
}

static void tile_load(int t, const char *from, int64_t pitch) {
  tile_work.loads++;
  for (int i = 0, rows = rows_of(t); i < rows && !tiles_only_count; i++)
    copy_row(unit.words[t][i], from + i * pitch, unit.config.row_bytes[t]);
}

static void tile_store(int t, char *to, int64_t pitch) {
  for (int i = 0, rows = rows_of(t); i < rows && !tiles_only_count; i++)
    copy_row(to + i * pitch, unit.words[t][i], unit.config.row_bytes[t]);
}

typedef uint32_t four_words __attribute__((vector_size(16)));
typedef float four_floats __attribute__((vector_size(16)));

/* Columns past the configured ones stay zero or turn NaN, and are never stored. */
static void multiply_tiles(int c, int a, int b, int rows, int depth) {
  enum { QUARTERS = AMX_WORDS / 4 };
  four_floats wide_a[2][QUARTERS], wide_b[AMX_ROWS][2][QUARTERS], sums[2][QUARTERS];
  four_words pairs[QUARTERS];
  for (int p = 0; p < depth; p++) {
    memcpy(pairs, unit.words[b][p], ROW_BYTES);
    UNROLLED for (int q = 0; q < QUARTERS; q++) {
      wide_b[p][0][q] = (four_floats)(pairs[q] << 16);
      wide_b[p][1][q] = (four_floats)(pairs[q] & 0xffff0000);
    }
  }
  for (int i = 0; i < rows; i++) {
    memcpy(pairs, unit.words[a][i], ROW_BYTES);
    UNROLLED for (int q = 0; q < QUARTERS; q++) {
      wide_a[0][q] = (four_floats)(pairs[q] << 16);
      wide_a[1][q] = (four_floats)(pairs[q] & 0xffff0000);
      sums[0][q] = sums[1][q] = (four_floats){0};
    }
    /* As in the instruction, the two halves of the pairs have a sum each. */
    for (int p = 0; p < depth; p++) {
      UNROLLED for (int k = 0; k < 2 * QUARTERS; k++) {
        const int half = k / QUARTERS, q = k % QUARTERS;
        sums[half][q] += ((const float *)wide_a[half])[p] * wide_b[p][half][q];
      }
    }
    UNROLLED for (int q = 0; q < QUARTERS; q++) {
      four_floats row;
      memcpy(&row, &unit.words[c][i][4 * q], sizeof row);
      row += sums[0][q] + sums[1][q];
      memcpy(&unit.words[c][i][4 * q], &row, sizeof row);
    }
  }
}

static void tile_dot(int c, int a, int b) {
  const int rows = rows_of(c), depth = rows_of(b);
  require(c != a && c != b && a != b, "the three operands differ");
  require(rows_of(a) == rows && unit.config.row_bytes[a] == 4 * depth &&
              unit.config.row_bytes[b] == unit.config.row_bytes[c],
          "the shapes agree");
  tile_work.multiplies++, tile_work.issued += rows * AMX_WORDS * 2 * AMX_WORDS;
  if (!tiles_only_count) multiply_tiles(c, a, b, rows, depth);
}

#define AMX_ZERO tile_zero
#define AMX_LOAD tile_load
#define AMX_STORE tile_store
#define AMX_DOT tile_dot

#include "kernels/gemm/brgemm_amx.h"

/* ---- The table ---------------------------------------------------------- */

static void checked_multiply(const product *p) {
  require(p->a_step == WORD, "the rows of A are dense");
  brgemm_amx(p);
}

/* Another library always comes next. */
static void checked_leave(void) {
  amx_leave();
  require(!unit.config.rows[0], "the tiles are released at the end");
  unit.config = (amx_config){.palette = 1};
}

gemm_kernels soft_tile_gemm(void) {
  gemm_kernels table = AMX_KERNELS;
  table.multiply = checked_multiply, table.leave = checked_leave;
  return table;
}

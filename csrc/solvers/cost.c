#include "cost.h"

#include <math.h>

#include "platform/cpu.h"

enum {
  MULTIPLY_LATENCY = 4,
  L2_BYTES_PER_CYCLE = 24,
  FAR_BYTES_PER_CYCLE = 8,
  CALL_CYCLES = 60,  /* of a kernel call, with its loop nest's share */
  COPY_CYCLES = 250, /* of working out one copy's loops */
  LINE_CYCLES = 30,  /* of a kernel call for one line of pixels */
  TILE_CYCLES = 20,
  ENTRY_CYCLES = 4
};

static double vector_bytes(const job *j) {
  return (double)(j->vectors->lanes * size_of(j->sum_type));
}

static double multiply_cycles(const job *j) {
  return vector_bytes(j) == CACHE_LINE && this_cpu()->split_avx512 ? 1 : 0.5;
}

double vector_cycles(const job *j) {
  return vector_bytes(j) == CACHE_LINE ? fmax(multiply_cycles(j), 0.75) : 0.5;
}

static double load_factor(const job *j, bool misaligned) {
  return 1 + misaligned * vector_bytes(j) / CACHE_LINE;
}

/* An AMX multiply takes a cycle a row whatever its depth, and a tile load about twelve. */
static double amx_step_cycles(double rows, double vectors) {
  const double loads = 12 * (ceil(rows / 16) + vectors);
  return fmax(rows * vectors, loads) + (rows < 16 ? loads / 2 : 0); /* too short to hide them */
}

static double panel_cycles(const job *j, const gemm_kernels *gemm, int64_t width, int64_t tallest,
                           call_size size) {
  const double tiles = (double)ceil_div(size.m, tallest), rows = (double)size.m / tiles,
               vectors = (double)width;
  const double unit = multiply_cycles(j),
               steps = (double)ceil_div(size.depth * gemm->per_lane, gemm->depth_unit);
  double step = amx_step_cycles(rows, vectors);
  if (gemm->depth_unit == gemm->per_lane) {
    const double loads = rows + vectors * load_factor(j, size.misaligned);
    step = fmax(fmax(rows * vectors, loads) * unit,
                fmax(MULTIPLY_LATENCY, vectors * vector_bytes(j) / L2_BYTES_PER_CYCLE));
    /* Loads and traffic from L2 that fit beside the multiplies still get in their way. */
    const bool embedded = width == 1 && vector_bytes(j) == CACHE_LINE; /* broadcasts */
    step += (embedded ? 0.05 : 0.15) * loads * unit +
            0.025 * vectors * vector_bytes(j) / L2_BYTES_PER_CYCLE;
  }
  return tiles * ((double)size.count * (steps * step + 2 * ENTRY_CYCLES) + TILE_CYCLES +
                  2 * unit * rows * vectors);
}

double gemm_cycles(const job *j, const gemm_kernels *gemm, int vectors, call_size size) {
  const int64_t all = ceil_div(size.n, gemm->lanes), tallest = gemm->rows[min64(all, vectors)];
  double cycles =
      CALL_CYCLES + (double)(all / vectors) * panel_cycles(j, gemm, vectors, tallest, size);
  if (all % vectors) cycles += panel_cycles(j, gemm, all % vectors, tallest, size);
  return cycles;
}

double depthwise_cycles(const job *j, unsigned how, call_size size) {
  const double tiles = (double)ceil_div(size.m, j->vectors->depthwise_rows),
               rows = (double)size.m / tiles;
  const double unit = vector_cycles(j), depth = (double)size.depth;
  const double a_loads = how & SHARED_LOADS ? depth + ceil(depth / 4) * (rows - 1) : depth * rows;
  const double loads = a_loads * load_factor(j, size.misaligned) + depth;
  const double latency = depth * MULTIPLY_LATENCY / (how & LONG_SUMS ? 3 : 1);
  const double entry =
      fmax(fmax(rows * depth, loads) * unit + (how & PERMUTED ? 0.45 : 0.3) * loads * unit,
           latency) +
      ENTRY_CYCLES;
  return CALL_CYCLES + tiles * (double)ceil_div(size.n, j->vectors->lanes) *
                           ((double)size.count * entry + TILE_CYCLES + unit * rows);
}

double total_cycles(const job *j) { return 2 + 6 * vector_cycles(j); }

/* The share of an extent's shuffle networks or vectors that is of use. */
static double filled(const job *j, int64_t extent) {
  return (double)extent / (double)round_up(extent, j->vectors->lanes);
}

double move_cycles(const job *j, move_size size) {
  const double scalar = 1.2, lane = multiply_cycles(j) / j->vectors->lanes;
  const bool transposes = size.from_planar != size.to_planar && size.channels > 1;
  const bool interleaves = size.channels <= 4 && size.channels < j->vectors->lanes &&
                           !size.padded && size.step == 1 && j->type == j->sum_type &&
                           size.width >= j->vectors->lanes;
  double each;
  const bool sparse = size.step > 1 && (size.from_planar || size.channels == 1);
  if (sparse && (size.step > 2 || size.scatters)) each = scalar;
  else if (transposes && interleaves)
    each = 2 * (double)size.channels * lane + 0.5 * scalar * j->vectors->lanes / (double)size.width;
  else if (transposes)
    each = fmin(scalar, 7 * lane / filled(j, size.width) / filled(j, size.channels));
  else if (size.to_planar || (size.channels == 1 && !size.padded))
    each = 2.5 * lane + 4.0 / (double)size.width;
  else each = 2.5 * lane + (size.padded || size.step > 1 ? 6.0 / (double)size.channels : 0);
  if (sparse && each < scalar) each += 3 * lane + (transposes ? 4.0 / (double)size.width : 0);
  const double lines = transposes || sparse ? (double)size.pixels / (double)size.width : 0;
  return COPY_CYCLES + LINE_CYCLES * lines + each * (double)size.pixels * (double)size.channels;
}

double copy_setup_cycles(void) { return COPY_CYCLES; }

double far_cycles(double bytes) { return bytes / FAR_BYTES_PER_CYCLE; }

double pack_cycles(const job *j, double packed_elements, bool kept_in_cache) {
  if (j->traits & FILTER_FROZEN) return 0;
  const double bytes = packed_elements * (double)size_of(j->sum_type);
  const bool is_near = bytes > (double)this_cpu()->l2_bytes && bytes <= 8 * MIB;
  return 0.6 * (double)weights_of(j) + (kept_in_cache ? 0 : (is_near ? 1 : 2) * far_cycles(bytes));
}

int rank_tile_widths(const job *j, const gemm_kernels *gemm, int64_t rows, int64_t outputs,
                     int *widths, int capacity) {
  double cycles[MAX_VECTORS + 1];
  int count = 0;
  for (int v = 1; v <= min64(ceil_div(outputs, gemm->lanes), MAX_VECTORS) && gemm->rows[v]; v++) {
    cycles[v] = gemm_cycles(j, gemm, v, (call_size){rows, outputs, 1, 256, false});
    int place = count;
    for (; place && cycles[v] < cycles[widths[place - 1]]; place--) {
      if (place < capacity) widths[place] = widths[place - 1];
    }
    if (place < capacity) widths[place] = v;
    count += count < capacity;
  }
  return count;
}

double inside_share(const tap_axis *a) {
  const int64_t positions = positions_of(a), samples = min64(a->taps, 8);
  double inside = 0;
  for (int64_t i = 0; i < samples; i++) {
    const int64_t tap = (2 * i + 1) * a->taps / (2 * samples);
    inside += (double)positions_seeing(a, tap, 0, positions).count;
  }
  return fmax(inside / (double)(samples * positions), 0.1);
}

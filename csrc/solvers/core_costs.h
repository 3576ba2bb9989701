/* Every number of the cost model, in one table for each kind of core.
 *
 * Times are in cycles. A "factor" multiplies a time, and a "share" is the part of one that other
 * work does not hide. Each field is marked
 *
 *   [M] measured   by a loop that does nothing else, or given by the core's maker
 *   [G] guessed    then adjusted until plans ranked as their timings did, on Zen 3, 4 and 5 */
#pragma once

#include "platform/common.h"

typedef struct core_costs {
  struct {
    double multiply;            /* [M] cycles for one FMA, of up to 256 bits */
    double wide_multiply;       /* [M] of 512 bits */
    double wide_other;          /* [G] of 512 bits outside a GEMM, where loads set the pace */
    double latency;             /* [M] cycles from one FMA to the next on the same sum */
    double pair_latency;        /* [G] the same for `vdpbf16ps`; measured on Zen 5 */
    double embedded_load_share; /* [G] of a broadcast within a multiply of 512 bits */
    double amx_load;            /* [G] cycles for one tile */
    double l2_rate;             /* [G] bytes a cycle */
    double far_rate;            /* [G] bytes a cycle from beyond L2 */
    bool stores_past_caches;    /* [M] whether that is faster than storing through them */
    bool short_far_blocks;      /* [M] whether halved pixel blocks come faster from beyond L2 */
    bool slow_l3;               /* [M] whether a GEMM waits for a filter that streams in from L3 */
    bool drops_shared_lines;    /* [M] whether L2 soon loses a line that two cores read */
    bool spare_adders;          /* [M] whether additions of 512 bits are free beside the FMAs */
  } core;
  struct {
    double team;       /* [G] cycles to wake threads and wait for them */
    double thread;     /* [G] cycles of work that make one more worth waking */
    double brief_task; /* [G] cycles under which a task is not worth halving for a little balance */
    double stage;      /* [G] cycles of waiting at the end of a short stage */
    double ragged;     /* [G] share of a short last range's missing work that is lost */
  } threads;
  struct {                    /* [G] */
    double call, tile, entry; /* cycles around a call, a register tile and an entry of the batch */
    double load_share, l2_share; /* beside the multiplies */
    double store;                /* FMAs' worth for each accumulator */
    double add_steps;            /* steps' worth for adding a register tile to memory */
    double short_amx_share;      /* of the loads, where tiles have too few rows to hide them */
  } gemm;
  struct {
    double term;            /* [G] FMAs' worth for a vector of terms: 0.7 on a core of its own */
    double tile;            /* [G] cycles around a register tile */
    double sliver;          /* [G] cycles around balancing its rows of A */
    double row, column;     /* [G] FMAs' worth for balancing a vector of A, and of B */
    double planar_factor;   /* [G] it hides less of transposes, and of strided planes */
    double phase_share;     /* [G] for each other phase, whose chunks a phase walks through */
    double screened_weight; /* [G] cycles */
  } crossed;
  struct { /* [G] */
    double load_share, permuted_load_share;
    double masked_load_share;          /* permuted, where a mask takes an instruction of its own */
    double long_sum_chains;            /* independent sums that hide the latency */
    double total, total_vectors;       /* cycles and vector operations to sum a vector's lanes */
    double partial_store;              /* cycles for a part of a vector */
    double stencil_factor, row_factor; /* of the tap kernels */
    double wide_pixel_share; /* added to the second for each step, where L1 keeps little of a row */
    double lines_factor, broadcast_lines_factor; /* three lines of taps share each load of dy */
    double plane_row;                            /* cycles around a row of B, in `correlate` */
    double permute_share;                        /* of a permute there, beside the multiplies */
    double plane_move;       /* vector operations for a pixel that `correlate` packs or stores */
    double far_plane_factor; /* nothing hides its wait for memory */
    /* Of `correlate`, as the other kernels' estimates run low: most of all where they read a tensor
     * in place. */
    double plane_factor, copied_plane_factor;
    double unshared_factor;     /* each multiply waits for a load across cache lines */
    double many_planes_factor;  /* the planes of many inputs come from L2 */
    double many_outputs_factor; /* the planes of many outputs leave L1 before they are used */
    double reread_factor,
        long_reread_factor; /* each output passes over short or long pixels again */
  } depthwise;
  struct {              /* [G] */
    double setup, line; /* cycles to work out a copy's loops, and for a kernel call on one line */
    double scalar;      /* cycles for an element that moves alone */
    double straight, transposed, interleaved, gathered; /* FMAs' worth for a vector */
    double row_end, pixel_end; /* cycles at the end of a plane's row, and of a pixel's channels */
    double interleaved_end;    /* share of a vector that moves alone at the end of a row */
    double weight;             /* cycles to pack a weight */
    double gradient, bias; /* cycles to add or store a weight's gradient, and to add to a bias's */
    double flipped_factor; /* a task's columns of a flipped filter are pieces of long rows */
    double distant_factor; /* what goes to memory, or from one core's L2 to another's */
  } copy;
  struct {                          /* [G] */
    double tap_range, weight_block; /* cycles of loop nest around each */
    double far_filter_share;        /* of a filter beyond L2, which comes in for every block */
    double hidden_line;   /* cycles of multiplies for each line, from which a prefetch list pays */
    double planar_factor; /* rows far apart are prefetched less well than a panel */
    double planar_line;   /* cycles for a cache line of such a row */
    double loose_filter_factor, large_loose_filter_factor; /* unpacked, and no matrix */
    double trimmed_factor;      /* multiplies that it is worth adding, to pad nothing */
    double trimmed_copy_factor; /* the same, where the input is copied anyway */
  } nest;
  struct {                       /* [G] */
    double tile, vector;         /* cycles around a tile's transform, and each vector of it */
    double point, spilled_point; /* vector operations for a point: in registers, or not */
    double screened_pixel, screened_tile, screened_weight; /* cycles */
    double filter_factor, gradient_factor;          /* of their transforms, over the source's */
    double strided_factor, strided_gradient_factor; /* V is four times as large */
    double in_place_share;             /* of a copy, for the first reading of a tensor in place */
    double l2_fill, gradient_l2_fill;  /* how much of L2 stays there */
    double far_share, revisited_share; /* of V and M beyond that, and of M for each chunk */
    double far_filter_share, exposed_filter_share; /* of U: behind many tiles, or few */
    double distant_filter_factor;                  /* memory, over L3 */
  } winograd;
} core_costs;

/* This CPU's. */
const core_costs *costs(void);

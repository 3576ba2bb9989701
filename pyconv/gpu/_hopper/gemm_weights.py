"""Backward-weight as a matrix product on boxes.

    rows: k      columns: c      sum: pixels

A tile has the sums for one tap, or with strips those for one column of the filter. Where the sum
is split, a block makes one part of one tile. Where it is not, a block stays for several tiles.
"""

# mypy: disable-error-code="import, no-untyped-def, no-untyped-call, untyped-decorator, assignment"

import dataclasses
import math
from dataclasses import dataclass

import triton.language as tl

from .._config import Config
from .._gemm import Tiling, tiling_of
from .._gemm_weights import store_gradient
from .._interpreter import trip_count
from .._launch import Chip, Launch, Plan
from .._nest import Nest, Triple, largest_divisor
from .._phases import tap_at, taps_of
from .._split import Split, plan_sum, steps_of, workspace_filter
from .._view import below
from . import gluon
from .boxes import Cover, Descriptor, corners, descriptor_of, strip_origin, tap_stride
from .gluon import inline
from .pipeline import (
    finish_sums,
    load_step,
    new_ring,
    not_zero,
    own_zero,
    run_block,
    start_sums,
    store_sums,
)
from .shape import Pipeline, cut, weight_blocks, weight_split, with_merged_pixels


@dataclass(frozen=True)
class BoxCorrelation(Tiling):
    cover: Cover
    pipeline: Pipeline
    split: Split
    tap_blocks: int
    row_blocks: int
    column_blocks: int
    kernel: Triple
    parts: int  # tiles times splits
    blocks: int

    @property
    def patch_rows(self) -> int:
        """Two blocks that are all of a row had better share its dy, which is the larger box."""
        most = 4 if self.tap_blocks > 1 else 2 if self.column_blocks > 2 else 1
        return largest_divisor(self.row_blocks, most)


@inline
def _turns(p: tl.constexpr):
    """A constant if it can be, so that there is no loop to keep values in registers for."""
    if p.parts == p.blocks:
        return 1
    else:
        return trip_count(tl.cdiv(p.parts - tl.program_id(0), p.blocks))


@inline
def _locate(turn, p: tl.constexpr):
    """Blocks that read the same pixels run together. Neighbours take a patch of tiles a few rows
    high, so that between them they ask the L2 cache for few boxes."""
    block = tl.program_id(0) + turn * p.blocks
    row = block % p.patch_rows
    block //= p.patch_rows
    c = block % p.column_blocks * p.columns
    block //= p.column_blocks
    tap, shift = tap_at(block % p.tap_blocks, taps_of(block * 0, p.cover.window)[1], p.cover.window)
    block //= p.tap_blocks
    k = (block * p.patch_rows + row) % p.row_blocks * p.rows
    block //= p.row_blocks // p.patch_rows
    return block // p.bundles, block % p.bundles, k, c, tap, shift


@inline
def _inside_x(origin, shift, cover: tl.constexpr):
    """Moves a strip so that the boxes overhang dy at an edge where this tap meets no x."""
    moved = (origin[0],)
    for axis in tl.static_range(3):
        moved += (origin[axis + 1] - tl.where(shift[axis] > 0, 0, cover.overhangs[axis + 1]),)
    return moved


@inline
def _load(given, p: tl.constexpr):
    cover: tl.constexpr = p.cover
    ring, x, dy = given[0], given[1], given[2]
    loaded = 0
    for turn in range(_turns(p)):
        split, bundle, k, c, _tap, shift = _locate(turn, p)
        for step in range(trip_count(steps_of(split, p.split))):
            origin = _inside_x(strip_origin(split * p.split.steps + step, cover), shift, cover)
            lefts = ()
            for team in tl.static_range(p.pipeline.teams):
                first = bundle * p.k + k + 64 * team
                lefts += corners(cover.target, origin, (0, 0, 0), cover.pixels, first)
            rights = ()
            for part in tl.static_range(len(x)):
                first = bundle * p.c + c + part * p.pipeline.widths[0]
                rights += (corners(cover.source, origin, shift, cover.positions, first),)
            load_step(ring, loaded, dy, lefts, x, rights, p.pipeline)
            loaded += 1


@inline
def _store(sums, given, team, part, place, p: tl.constexpr):
    split, bundle, first_k, first_c, tap, _ = place
    first_k += 64 * team
    first_c += part * p.pipeline.widths[0]
    row, column = gluon.rows_and_columns(sums[0].shape[1])
    k, c = first_k + row, first_c + column
    mask = below(k, p.k, p.rows) & below(c, p.c, p.columns)
    for i in tl.static_range(len(sums)):
        if p.pipeline.staging_bytes:
            index = (tap[0] * p.kernel[1] + tap[1] + i) * p.kernel[2] + tap[2]
            corner = split * p.bundles + bundle, first_k, index, first_c
            store_sums(given[3], corner, given[4].index(team), sums[i], p.pipeline)
        else:
            at = tap[0], tap[1] + i, tap[2]
            store_gradient(given[3], split, bundle, k, at, c, mask, sums[i], p)


@inline
def _multiply(given, team: tl.constexpr, p: tl.constexpr):
    ring, first = given[0], own_zero(team)
    for turn in range(_turns(p)):
        place = _locate(turn, p)
        steps = not_zero(steps_of(place[0], p.split))
        sums = start_sums(ring, first, steps, team, p.pipeline)
        parts = finish_sums(ring, first, steps, sums, p.pipeline)
        for part in tl.static_range(len(parts)):
            _store(parts[part], given, team, part, place, p)
        first += steps
    if p.pipeline.staging_bytes:
        gluon.wait_for_stores()


@gluon.kernel
def tma_weight_gemm(dy, result, x, narrow_x, p: tl.constexpr):
    xs = (x,) if narrow_x is None else (x, narrow_x)
    given = new_ring(dy, xs, p.pipeline), xs, dy, result
    if p.pipeline.staging_bytes:
        given += (gluon.new_boxes(result, p.pipeline.teams),)
    run_block(_load, _multiply, given, p)


def _result_descriptor(given: Nest, split: Split, q: Pipeline) -> Descriptor:
    """Groups have an axis, so that a box is cut off at a group's last row."""
    nest = dataclasses.replace(given, weight=workspace_filter(given)) if split.size else given
    ((size, stride),) = nest.weight.outer
    row, box = stride * (size > 1), [1, 64, 1, q.staged]
    shape = [split.count * nest.groups, nest.k, nest.taps, nest.c]
    strides = [nest.k * row, row, tap_stride(nest) or 0, 1]
    return Descriptor(split.tensor, split.dtype, shape, strides, box)


def plan_tma_weight_gemm(given: Nest, config: Config, chip: Chip, whole: Nest) -> Plan:
    """`whole` has the filter's own taps, where `given` has windows. Their workspace is the same."""
    widened, config, parts = with_merged_pixels(given, config)
    nest, cover, q = cut(widened, config, chip)
    split = weight_split(nest, config, cover, chip)
    _, tap_blocks, row_blocks, column_blocks = counts = weight_blocks(nest, config, cover)
    tiles = math.prod(counts)
    p = BoxCorrelation(
        **vars(tiling_of(nest, config)),
        cover=cover,
        pipeline=q,
        split=split,
        tap_blocks=tap_blocks,
        row_blocks=row_blocks,
        column_blocks=column_blocks,
        kernel=nest.kernel,
        parts=tiles * split.count,
        blocks=tiles * split.count
        if split.count > 1
        else min(tiles, chip.multiprocessors * q.waves),
    )
    xs = [gluon.argument_of(descriptor_of(nest, "source", cover, width)) for width in q.widths]
    x, narrow_x = xs[0], xs[1] if len(xs) > 1 else None
    dy = gluon.argument_of(descriptor_of(nest, "target", cover, 64))
    result = (
        gluon.argument_of(_result_descriptor(nest, split, q)) if q.staging_bytes else split.tensor
    )
    launch = Launch(tma_weight_gemm, p.blocks, (dy, result, x, narrow_x), p, registers=q.registers)
    return Plan([launch]) + plan_sum(given if parts else whole, split, parts)

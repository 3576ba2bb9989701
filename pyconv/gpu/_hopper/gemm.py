"""Forward and backward-data as the implicit matrix product of `_gemm`, on boxes.

A block stays on its multiprocessor and takes every so-manieth tile. It makes all the stride phases
of a tile, since they differ in cost and read the same pixels.
"""

# mypy: disable-error-code="import, no-untyped-def, no-untyped-call, untyped-decorator, assignment"

from dataclasses import dataclass

import triton.language as tl

from .._config import Config
from .._epilogue import apply_epilogue
from .._gemm import Product, product_of, without_holes
from .._interpreter import trip_count
from .._launch import Chip, Launch, Plan
from .._nest import Nest, Triple, ceil_div
from .._pack import reorder_filter
from .._phases import tap_at, tap_count, taps_of
from .._view import below, load
from . import gluon
from .boxes import Cover, Descriptor, corners, descriptor_of, strip_origin, tap_stride
from .gluon import inline
from .pipeline import finish_sums, load_step, new_ring, run_block, start_sums, store_sums
from .shape import Pipeline, block_count, cut


@dataclass(frozen=True)
class BoxProduct:
    product: Product
    cover: Cover
    pipeline: Pipeline
    kernel: Triple
    tiles: int
    blocks: int

    @property
    def backwards(self) -> bool:
        """A pointwise layer waits for memory, and the end of its source, which the kernel before it
        wrote last, is still in the L2 cache."""
        return self.kernel == (1, 1, 1)


@inline
def _locate(tile, b: tl.constexpr):
    """The first target channel, the bundle and the first strip. Tiles that read the same pixels
    are made at the same time."""
    p: tl.constexpr = b.product
    if b.backwards:
        tile = b.tiles - 1 - tile
    rest = tile // p.column_blocks
    return (
        tile % p.column_blocks * p.columns,
        rest % p.bundles,
        rest // p.bundles * b.pipeline.sharers,
    )


@inline
def _filter_corners(tap, bundle, c, k, b: tl.constexpr):
    """For each filter row that meets a strip."""
    p: tl.constexpr = b.product
    found = ()
    for row in tl.static_range(b.pipeline.rights):
        index = (tap[0] * b.kernel[1] + tap[1] + row) * b.kernel[2] + tap[2]
        found += ((bundle * p.c + c, index, k) if p.transposed else (bundle * p.k + k, index, c),)
    return found


@inline
def _load(given, b: tl.constexpr):
    p: tl.constexpr = b.product
    cover: tl.constexpr = b.cover
    ring, source, weight = given[0], given[1][0], given[1][1]
    loaded = 0
    for tile in range(trip_count(tl.program_id(0)), b.tiles, b.blocks):
        k, bundle, strip = _locate(tile, b)
        for phase in range(cover.window.phase_count):
            _, taps = taps_of(tl.cast(phase, tl.int32), cover.window)
            for step in range(trip_count(tap_count(taps) * p.chunks)):
                tap, shift = tap_at(step // p.chunks, taps, cover.window)
                c = step % p.chunks * p.depth
                lefts = ()
                for share in tl.static_range(b.pipeline.sharers):
                    origin = strip_origin(strip + share, cover)
                    lefts += corners(cover.source, origin, shift, cover.positions, bundle * p.c + c)
                rights = _filter_corners(tap, bundle, c, k, b)
                load_step(ring, loaded, source, lefts, weight, rights, b.pipeline)
                loaded += 1


@inline
def _points(origin, row: tl.constexpr, lane, cover: tl.constexpr):
    """The outer indices of a box's pixels, and which of them exist."""
    point, live = 0, True
    for axis in tl.static_range(4):
        at = origin[axis] + row * (axis == 2) + lane // cover.pitches[axis] % cover.box[axis]
        point = point * cover.points[axis] + at
        live &= at < cover.points[axis]
    return point, live


@inline
def _store(sums, given, team, first_k, bundle, strip, phase, b: tl.constexpr):
    p: tl.constexpr = b.product
    cover: tl.constexpr = b.cover
    source, weight, bias, residual, target = given[2]
    boxes, staging = given[1][2], given[3].index(team)
    origin = strip_origin(strip, cover)
    shift, taps = taps_of(tl.cast(phase, tl.int32), p.window)
    lane, column = gluon.rows_and_columns(p.columns)
    k = first_k + column
    channel, has_k = bundle * p.k + k, below(k, p.k, p.columns)
    for row in tl.static_range(len(sums)):
        point, has_point = _points(origin, row, lane, cover)
        total, live = sums[row], (has_point, has_k)
        if p.has_holes:
            total = without_holes(total, source, weight, point * has_point, k, bundle, taps, p)
        total = apply_epilogue(total, bias, residual, p.finish, point, shift, channel, live)
        if p.finish.accumulate:
            total += load(target, p.finish.target, point, shift, channel, has_point & has_k)
        corner = corners(cover.target, origin, shift, cover.pixels, bundle * p.k + first_k)[row]
        store_sums(boxes, corner, staging, total, b.pipeline)


@inline
def _multiply(given, team: tl.constexpr, b: tl.constexpr):
    q: tl.constexpr = b.pipeline
    share: tl.constexpr = team % q.sharers
    ring, turns = given[0], given[4]
    first, turn = 0, 0
    for tile in range(trip_count(tl.program_id(0)), b.tiles, b.blocks):
        k, bundle, strip = _locate(tile, b)
        for phase in range(b.cover.window.phase_count):
            _, taps = taps_of(tl.cast(phase, tl.int32), b.cover.window)
            steps = tap_count(taps) * b.product.chunks
            if turn % (q.teams // q.sharers) == team - share:
                # A barrier tells only odd rounds of the ring from even, so no team may lap another.
                if q.teams > q.sharers:
                    gluon.wait(turns.index(team), (turn // q.teams + (team == 0)) % 2)
                sums = start_sums(ring, first, steps, share, q)
                if q.teams > q.sharers:
                    gluon.arrive(turns.index((team + 1) % q.teams))
                totals = finish_sums(ring, first, steps, sums, q)
                _store(totals, given, team, k, bundle, strip + share, phase, b)
            first += steps
            turn += 1
    gluon.wait_for_stores()


@gluon.kernel
def tma_gemm(x_boxes, w_boxes, y_boxes, source, weight, bias, residual, target, b: tl.constexpr):
    q: tl.constexpr = b.pipeline
    ring, staging = new_ring(x_boxes, w_boxes, q), gluon.new_boxes(y_boxes, q.teams)
    boxes, pointers = (x_boxes, w_boxes, y_boxes), (source, weight, bias, residual, target)
    run_block(_load, _multiply, (ring, boxes, pointers, staging, gluon.new_barriers(q.teams, 1)), b)


def _filter_descriptor(given: Nest, config: Config) -> tuple[Descriptor, Plan]:
    nest, packing = given, Plan()
    if config.merge > 1 or tap_stride(nest) is None:
        nest, packing = reorder_filter(given, "OTI", config.merge)
    (o, i), box = nest.filter_shape, [config.columns, 1, config.depth]
    strides = [nest.weight.outer[0][1], tap_stride(nest) or 0, 1]
    name = "packed" if packing.launches else "weight"
    sides = box[::-1] if nest.transposed else box
    return Descriptor(name, nest.dtype, [o, nest.taps, i], strides, sides), packing


def plan_tma_gemm(given: Nest, config: Config, chip: Chip) -> Plan:
    nest, cover, q = cut(given, config, chip)
    p = product_of(nest, nest, config._replace(rows=64), ())
    tiles = ceil_div(cover.strips, q.sharers) * p.bundles * p.column_blocks
    b = BoxProduct(p, cover, q, nest.kernel, tiles, min(block_count(nest, config, q, chip), tiles))
    weight, packing = _filter_descriptor(nest, config)
    source = descriptor_of(nest, "source", cover, config.depth)
    target = descriptor_of(nest, "target", cover, config.columns >> q.halvings)
    x, w, y = map(gluon.argument_of, (source, weight, target))
    arguments = x, w, y, "source", "weight", "bias", "residual", "target"
    return packing + Plan([Launch(tma_gemm, b.blocks, arguments, b, registers=q.registers)])

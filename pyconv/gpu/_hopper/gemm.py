"""Forward and backward-data as the implicit matrix product of `_gemm`, on boxes."""

# mypy: disable-error-code="import, no-untyped-def, no-untyped-call, untyped-decorator, assignment"

from dataclasses import dataclass

import triton.language as tl

from .._config import Config
from .._epilogue import apply_epilogue
from .._gemm import Product, product_of, without_holes
from .._interpreter import trip_count
from .._launch import Chip, Launch, Plan
from .._nest import Nest, Triple
from .._pack import reorder_filter
from .._phases import tap_by_place, tap_count, taps_of
from .._view import below, load
from . import gluon
from .boxes import Cover, Descriptor, corners, descriptor_of, tap_stride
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
from .schedule import Schedule, locate, schedule_of, taps_for
from .shape import Pipeline, cut, filter_alignment


@dataclass(frozen=True)
class BoxProduct:
    product: Product
    cover: Cover
    pipeline: Pipeline
    schedule: Schedule
    kernel: Triple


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
def _load_tap(given, step, tile, tap, shift, c, b: tl.constexpr):
    p: tl.constexpr = b.product
    source, filters, _ = given[1]
    column_block, bundle, origins, _ = tile
    lefts, rights = (), ()
    for i in tl.static_range(len(origins)):
        lefts += corners(b.cover.source, origins[i], shift, b.cover.positions, bundle * p.c + c)
    for part in tl.static_range(len(filters)):
        k = column_block * p.columns + part * b.pipeline.widths[0]
        rights += (_filter_corners(tap, bundle, c, k, b),)
    load_step(given[0], step, source, lefts, filters, rights, b.pipeline)


@inline
def _load(given, b: tl.constexpr):
    """The taps are innermost, since they read nearly the same pixels. Small tiles would wait for
    the divisions of a single loop."""
    p: tl.constexpr = b.product
    s: tl.constexpr = b.schedule
    step = 0
    for index in range(trip_count(tl.program_id(0)), s.tiles, s.blocks):
        tile = locate(index, b.cover, s)
        for phase in range(s.phases):
            taps = taps_for(tile[2], tile[3] + phase, b.cover, s)
            for chunk in range(p.chunks):
                for d in range(trip_count(taps[1][0])):
                    for h in range(trip_count(taps[1][1])):
                        for w in range(trip_count(taps[1][2])):
                            tap, shift = tap_by_place((d, h, w), taps, b.cover.window)
                            _load_tap(given, step, tile, tap, shift, chunk * p.depth, b)
                            step += 1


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
def _store(sums, given, team, first_k, bundle, origin, phase, b: tl.constexpr):
    p: tl.constexpr = b.product
    cover: tl.constexpr = b.cover
    source, weight, bias, residual, target = given[2]
    boxes, staging = given[1][2], given[3].index(team)
    shift, taps = taps_of(tl.cast(phase, tl.int32), p.window)
    lane, column = gluon.rows_and_columns(sums[0].shape[1])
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
    s: tl.constexpr = b.schedule
    share: tl.constexpr = team % q.sharers
    ring, turns = given[0], given[4]
    first, turn = own_zero(team), 0
    for index in range(trip_count(tl.program_id(0)), s.tiles, s.blocks):
        column_block, bundle, origins, first_phase = locate(index, b.cover, s)
        for later in range(s.phases):
            phase = first_phase + later
            steps = tap_count(taps_for(origins, phase, b.cover, s)) * b.product.chunks
            if not b.cover.window.has_empty_phases:
                steps = not_zero(steps)
            if turn % (q.teams // q.sharers) == team - share:
                # A barrier tells only odd rounds of the ring from even, so no team may lap another.
                if q.teams > q.sharers:
                    gluon.wait(turns.index(team), (turn // q.teams + (team == 0)) % 2)
                sums = start_sums(ring, first, steps, team, q)
                if q.teams > q.sharers:
                    gluon.arrive(turns.index((team + 1) % q.teams))
                parts = finish_sums(ring, first, steps, sums, q)
                for part in tl.static_range(len(parts)):
                    k = column_block * q.columns + part * q.widths[0]
                    _store(parts[part], given, team, k, bundle, origins[share], phase, b)
            first += steps
            turn += 1
    gluon.wait_for_stores()


@gluon.kernel
def tma_gemm(x, y, w, narrow_w, source, weight, bias, residual, target, b: tl.constexpr):
    """The first four are descriptors, and the others pointers."""
    q: tl.constexpr = b.pipeline
    filters = (w,) if narrow_w is None else (w, narrow_w)
    ring, staging = new_ring(x, filters, q), gluon.new_boxes(y, q.teams)
    boxes, pointers = (x, filters, y), (source, weight, bias, residual, target)
    run_block(_load, _multiply, (ring, boxes, pointers, staging, gluon.new_barriers(q.teams, 1)), b)


def _filter_descriptors(given: Nest, config: Config, q: Pipeline) -> tuple[list[Descriptor], Plan]:
    nest, packing = given, Plan()
    if alignment := filter_alignment(given, config, q):
        nest, packing = reorder_filter(given, "OTI", config.merge, alignment)
    o, i = nest.filter_shape
    strides = [nest.weight.outer[0][1], tap_stride(nest) or 0, 1]
    name = "packed" if packing.launches else "weight"
    boxes = ([q.depth, 1, each] if nest.transposed else [each, 1, q.depth] for each in q.widths)
    return [Descriptor(name, nest.dtype, [o, nest.taps, i], strides, box) for box in boxes], packing


def plan_tma_gemm(given: Nest, config: Config, chip: Chip) -> Plan:
    nest, cover, q = cut(given, config, chip)
    p = product_of(nest, nest, config._replace(rows=64), ())
    b = BoxProduct(p, cover, q, schedule_of(nest, config, cover, q, chip), nest.kernel)
    filters, packing = _filter_descriptors(nest, config, q)
    source = descriptor_of(nest, "source", cover, config.depth)
    target = descriptor_of(nest, "target", cover, q.staged)
    x, y, w = map(gluon.argument_of, (source, target, filters[0]))
    narrow_w = gluon.argument_of(filters[1]) if len(filters) > 1 else None
    arguments = x, y, w, narrow_w, "source", "weight", "bias", "residual", "target"
    launch = Launch(tma_gemm, b.schedule.blocks, arguments, b, registers=q.registers)
    return packing + Plan([launch])

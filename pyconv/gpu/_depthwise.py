"""Depthwise convolution, on the vector units: it has no sum over channels for the matrix units.

A thread owns a strip of target pixels along the width, for a few channels. For each row of the
filter it loads the source pixels under the strip once, and every tap reuses them from registers:

    source   x0  x1  x2  x3  x4  x5
    strip        y0  y1  y2  y3         y[j] += x[j + t] * w[t]: 9 loads for 12 products

Which pixel meets which tap is listed when the kernel is compiled. So stride, dilation and the
stride phases along the width cost nothing when it runs.
"""

# mypy: disable-error-code="import, no-untyped-def, no-untyped-call, untyped-decorator, assignment"

import dataclasses
from dataclasses import dataclass

import triton
import triton.language as tl

from ._config import Config
from ._epilogue import Finish, apply_epilogue, finish_of
from ._interpreter import inline, trip_count
from ._launch import Chip, Launch, Plan
from ._nest import Axis, Nest, ceil_div
from ._pack import reorder_filter
from ._phases import (
    PhasedAxis,
    Window,
    phased,
    point_count,
    source_walk,
    spread_walk,
    tap_at,
    tap_count,
    taps_of,
    target_walk,
)
from ._split import Split, plan_sum, split_of
from ._view import (
    INT32_LIMIT,
    View,
    Walk,
    address,
    below,
    filter_view,
    inside,
    store,
    view_of,
    widen,
)

MAX_PIECE = 32  # taps of a filter row that fit in registers beside a strip

Pairs = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Strips:
    source: View
    window: Window  # whose taps along the width are whole pieces of a filter row
    count: int
    channels: int
    rows: int
    columns: int
    length: int
    piece: int
    positions: tuple[int, ...]  # of the source pixels under a strip
    by_pixel: tuple[Pairs, ...]  # the products, as (tap, index of the position)
    by_tap: tuple[Pairs, ...]  # and as (pixel of the strip, index of the position)
    wide: bool

    @property
    def column_blocks(self) -> int:
        return ceil_div(self.channels, self.columns)

    @property
    def pixels(self) -> tuple[int, ...]:
        return tuple(range(self.length))

    @property
    def taps(self) -> tuple[int, ...]:
        return tuple(range(self.piece))


@dataclass(frozen=True)
class Filtering:
    strips: Strips
    weight: View
    finish: Finish
    unroll: int


@dataclass(frozen=True)
class Correlation:
    strips: Strips
    dy: View
    split: Split
    pieces: int  # that one block has sums for
    piece_blocks: int


@inline
def _load_run(base, view: tl.constexpr, outer, shift, channel, mask, positions: tl.constexpr):
    """One address serves all: each constant position becomes part of a load instruction."""
    first, mask = tl.broadcast(address(base, view, outer, shift, channel), mask)
    values = ()
    for i in tl.static_range(len(positions)):
        live = inside(view, outer, (shift[0], shift[1], shift[2] + positions[i]), mask)
        values += (tl.load(first + positions[i] * view.strides[2], live, 0.0).to(tl.float32),)
    return values


@inline
def _add_products(sums, first: tl.constexpr, a, b, pairs: tl.constexpr):
    """sums[first + i] + a[p] * b[q] + ..., over the (p, q) of pairs[i], for each i."""
    results = ()
    for i in tl.static_range(len(pairs)):
        total = sums[first + i]
        for j in tl.static_range(len(pairs[i])):
            total += a[pairs[i][j][0]] * b[pairs[i][j][1]]
        results += (total,)
    return results


@inline
def _zeros(count: tl.constexpr, s: tl.constexpr):
    sums = ()
    for _ in tl.static_range(count):
        sums += (tl.zeros((s.rows, s.columns), tl.float32),)
    return sums


@triton.jit
def depthwise(source, weight, bias, residual, target, f: tl.constexpr):
    s: tl.constexpr = f.strips
    block = widen(tl.program_id(0), s.wide)
    channel = block % s.column_blocks * s.columns + tl.arange(0, s.columns)[None, :]
    block //= s.column_blocks
    phase, taps = taps_of(block % s.window.phase_count, s.window)
    strip = block // s.window.phase_count * s.rows + tl.arange(0, s.rows)[:, None]
    live = below(strip, s.count, s.rows), below(channel, s.channels, s.columns)
    mask = live[0] & live[1]

    sums = _zeros(s.length, s)
    for index in tl.range(trip_count(tap_count(taps)), loop_unroll_factor=f.unroll):
        piece, shift = tap_at(index, taps, s.window)
        tap = piece[0], piece[1], piece[2] * s.piece
        w = _load_run(weight, f.weight, channel, tap, 0, mask, s.taps)
        x = _load_run(source, s.source, strip, shift, channel, mask, s.positions)
        sums = _add_products(sums, 0, w, x, s.by_pixel)
    for j in tl.static_range(s.length):
        at = phase[0], phase[1], j
        value = apply_epilogue(sums[j], bias, residual, f.finish, strip, at, channel, live)
        store(target, f.finish.target, strip, at, channel, mask, value, f.finish.accumulate)


@triton.jit
def depthwise_weights(x, dy, result, c: tl.constexpr):
    s: tl.constexpr = c.strips
    block = widen(tl.program_id(0), s.wide)
    lane = block % s.column_blocks * s.columns + tl.arange(0, s.columns)
    block //= s.column_blocks
    first, split = block % c.piece_blocks * c.pieces, block // c.piece_blocks
    has_lane = below(lane, s.channels, s.columns)
    origin, taps = taps_of(block * 0, s.window)

    sums = _zeros(c.pieces * s.piece, s)
    for step in range(c.split.steps):
        strip = (split * c.split.steps + step) * s.rows + tl.arange(0, s.rows)[:, None]
        mask = (strip < s.count) & has_lane[None, :]
        gradients = _load_run(dy, c.dy, strip, origin, lane[None, :], mask, s.pixels)
        updated = ()
        for i in tl.static_range(c.pieces):
            shift = tap_at(first + i, taps, s.window)[1]
            inputs = _load_run(x, s.source, strip, shift, lane[None, :], mask, s.positions)
            updated += _add_products(sums, i * s.piece, gradients, inputs, s.by_tap)
        sums = updated

    result += split * c.split.size
    for i in tl.static_range(c.pieces * s.piece):
        piece = tap_at(first + i // s.piece, taps, s.window)[0]
        tap = piece[0], piece[1], piece[2] * s.piece + i % s.piece
        store(result, c.split.view, lane, tap, 0, has_lane, tl.sum(sums[i], 0), c.split.accumulate)


def largest_divisor(number: int, limit: int) -> int:
    return max(each for each in range(1, max(limit, 1) + 1) if number % each == 0)


def piece_of(nest: Nest) -> int:
    return largest_divisor(nest.axes[2].taps, MAX_PIECE)


def _meetings(axis: Axis, transposed: bool, length: int, piece: int) -> list[tuple[int, int, int]]:
    """(pixel of the strip, tap, source position) for each product."""
    pairs = [
        (j, tap, tap * axis.dilation - axis.pad) for j in range(length) for tap in range(piece)
    ]
    if not transposed:
        return [(j, tap, j * axis.stride + shift) for j, tap, shift in pairs]
    return [
        (j, tap, (j - shift) // axis.stride)
        for j, tap, shift in pairs
        if (j - shift) % axis.stride == 0
    ]


def _strips(nest: Nest, config: Config) -> tuple[Strips, list[Walk]]:
    """Also the walks over the target. If transposed, a strip is a whole number of strides, and a
    filter row that has several pieces has stride 1."""
    *upper, width = nest.axes
    length, piece, transposed = config.depth, piece_of(nest), nest.transposed
    meetings = _meetings(width, transposed, length, piece)
    positions = sorted({position for _, _, position in meetings})
    products = [(j, tap, positions.index(position)) for j, tap, position in meetings]
    pieces = PhasedAxis(False, width.taps // piece, 0, piece * width.dilation * (-1) ** transposed)
    reach = (pieces.taps - 1) * pieces.dilation
    targets = [
        *(target_walk(axis, transposed) for axis in upper),
        spread_walk(width.target, length),
    ]
    step = length // width.stride if transposed else length * width.stride
    across = Walk(width.source, targets[2].points, step)
    low, high = positions[0] + min(reach, 0), positions[-1] + max(reach, 0)
    walks = [source_walk(axis, transposed) for axis in upper]
    source = view_of(nest.source, [*walks, dataclasses.replace(across, low=low, high=high)])
    count = point_count(nest.n, targets)
    strips = Strips(
        source=source,
        window=Window((*(phased(axis, transposed) for axis in upper), pieces)),
        count=count,
        channels=nest.groups,
        rows=config.rows,
        columns=config.columns,
        length=length,
        piece=piece,
        positions=tuple(positions),
        by_pixel=tuple(tuple((t, at) for j, t, at in products if j == i) for i in range(length)),
        by_tap=tuple(tuple((j, at) for j, t, at in products if t == i) for i in range(piece)),
        wide=source.wide or max(2 * count, nest.groups) >= INT32_LIMIT,
    )
    return strips, targets


def plan_depthwise(nest: Nest, config: Config) -> Plan:
    packing = Plan()
    if config.columns > 1 and nest.weight.outer[-1][1] != 1:
        nest, packing = reorder_filter(nest, "TIO")
    s, targets = _strips(nest, config)
    weight = filter_view(nest.weight, nest.kernel)
    filtering = Filtering(s, weight, finish_of(nest, targets), config.stages)
    blocks = ceil_div(s.count, s.rows) * s.window.phase_count * s.column_blocks
    arguments = ("source", "packed" if packing.launches else "weight", "bias", "residual", "target")
    return packing + Plan([Launch(depthwise, blocks, arguments, filtering, config.warps)])


def plan_depthwise_weights(nest: Nest, config: Config, chip: Chip) -> Plan:
    s, targets = _strips(nest, config)
    pieces = largest_divisor(nest.taps // s.piece, config.stages)
    piece_blocks = nest.taps // s.piece // pieces
    tiles = s.column_blocks * piece_blocks
    split = split_of(nest, chip, tiles, ceil_div(s.count, s.rows), config.waves, direct=True)
    correlation = Correlation(s, view_of(nest.target, targets), split, pieces, piece_blocks)
    arguments = ("source", "target", split.tensor)
    launch = Launch(depthwise_weights, tiles * split.count, arguments, correlation, config.warps)
    return Plan([launch]) + plan_sum(nest, split)

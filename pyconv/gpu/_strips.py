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

import triton.language as tl

from ._config import Config
from ._interpreter import inline
from ._nest import Axis, Nest, ceil_div, largest_divisor
from ._phases import PhasedAxis, Window, phased, point_count, source_walk, spread_walk, target_walk
from ._view import INT32_LIMIT, View, Walk, address, inside, view_of

MAX_PIECE = 32  # taps of a filter row that fit in registers beside a strip

Pairs = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Meetings:
    """The products of a strip of target pixels with a piece of the filter, along one axis."""

    length: int
    piece: int
    positions: tuple[int, ...]  # of the source pixels under the strip
    by_pixel: tuple[Pairs, ...]  # the products, as (tap, index of the position)
    by_tap: tuple[Pairs, ...]  # and as (pixel of the strip, index of the position)

    @property
    def pixels(self) -> tuple[int, ...]:
        return tuple(range(self.length))

    @property
    def taps(self) -> tuple[int, ...]:
        return tuple(range(self.piece))


@dataclass(frozen=True)
class Strips(Meetings):
    source: View
    window: Window  # whose taps along the width are whole pieces of a filter row
    count: int
    channels: int
    rows: int
    columns: int
    wide: bool

    @property
    def column_blocks(self) -> int:
        return ceil_div(self.channels, self.columns)


@inline
def load_run(base, view: tl.constexpr, outer, shift, channel, mask, positions: tl.constexpr):
    """One address serves all: each constant position becomes part of a load instruction."""
    first, mask = tl.broadcast(address(base, view, outer, shift, channel), mask)
    values = ()
    for i in tl.static_range(len(positions)):
        live = inside(view, outer, (shift[0], shift[1], shift[2] + positions[i]), mask)
        values += (tl.load(first + positions[i] * view.strides[2], live, 0.0).to(tl.float32),)
    return values


@inline
def add_products(sums, first: tl.constexpr, a, b, pairs: tl.constexpr):
    """sums[first + i] + a[p] * b[q] + ..., over the (p, q) of pairs[i], for each i."""
    results = ()
    for i in tl.static_range(len(pairs)):
        total = sums[first + i]
        for j in tl.static_range(len(pairs[i])):
            total += a[pairs[i][j][0]] * b[pairs[i][j][1]]
        results += (total,)
    return results


@inline
def zero_sums(count: tl.constexpr, s: tl.constexpr):
    sums = ()
    for _ in tl.static_range(count):
        sums += (tl.zeros((s.rows, s.columns), tl.float32),)
    return sums


def piece_of(nest: Nest) -> int:
    return largest_divisor(nest.axes[2].taps, MAX_PIECE)


def _products(axis: Axis, transposed: bool, length: int, piece: int) -> list[tuple[int, int, int]]:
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


def meetings_of(axis: Axis, transposed: bool, length: int, piece: int) -> Meetings:
    products = _products(axis, transposed, length, piece)
    positions = tuple(sorted({position for _, _, position in products}))
    products = [(j, tap, positions.index(position)) for j, tap, position in products]
    by_pixel = tuple(tuple((t, at) for j, t, at in products if j == i) for i in range(length))
    by_tap = tuple(tuple((j, at) for j, t, at in products if t == i) for i in range(piece))
    return Meetings(length, piece, positions, by_pixel, by_tap)


def strips_of(nest: Nest, config: Config) -> tuple[Strips, list[Walk]]:
    """Also the walks over the target. If transposed, a strip is a whole number of strides, and a
    filter row that has several pieces has stride 1."""
    *upper, width = nest.axes
    length, piece, transposed = config.depth, piece_of(nest), nest.transposed
    meetings = meetings_of(width, transposed, length, piece)
    pieces = PhasedAxis(False, width.taps // piece, 0, piece * width.dilation * (-1) ** transposed)
    reach = (pieces.taps - 1) * pieces.dilation
    targets = [
        *(target_walk(axis, transposed) for axis in upper),
        spread_walk(width.target, length),
    ]
    step = length // width.stride if transposed else length * width.stride
    across = Walk(width.source, targets[2].points, step)
    low, high = meetings.positions[0] + min(reach, 0), meetings.positions[-1] + max(reach, 0)
    walks = [source_walk(axis, transposed) for axis in upper]
    source = view_of(nest.source, [*walks, dataclasses.replace(across, low=low, high=high)])
    count = point_count(nest.n, targets)
    strips = Strips(
        **vars(meetings),
        source=source,
        window=Window((*(phased(axis, transposed) for axis in upper), pieces)),
        count=count,
        channels=nest.groups,
        rows=config.rows,
        columns=config.columns,
        wide=source.wide or max(2 * count, nest.groups) >= INT32_LIMIT,
    )
    return strips, targets

"""Stride phases: which taps reach a target pixel, and from where.

A transposed convolution of stride s falls apart into s dense ones, one for each value of
target % s. With 3 taps, stride 2 and padding 1:

    target   0   1   2   3   4   5      phase 0: tap 1       from source i
    tap      1  0,2  1  0,2  1  0,2     phase 1: taps 0, 2   from sources i + 1, i

So no product is with an inserted zero, and each result has one writer. A phase with no taps
makes no products. A forward convolution has a single phase, which has all the taps.
"""

# mypy: disable-error-code="import, no-untyped-def, no-untyped-call, untyped-decorator, assignment"

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import triton.language as tl

from ._interpreter import inline
from ._nest import Axis, Triple, ceil_div
from ._view import Walk, digits


@dataclass(frozen=True)
class PhasedAxis:
    transposed: bool
    taps: int
    pad: int
    dilation: int
    phases: int = 1
    common: int = 1  # divides stride and dilation; only every such phase has taps
    period: int = 1  # between the taps of a phase
    inverse: int = 0  # of dilation / common, modulo the period

    @property
    def longest(self) -> int:
        """The phase of tap 0. None has more taps, so it comes first."""
        return -self.pad % self.phases

    @property
    def shifts(self) -> list[list[int]]:
        """For each phase in turn, where its taps read the source, from a point of the lattice."""
        if not self.transposed:
            return [[tap * self.dilation - self.pad for tap in range(self.taps)]]
        phases = ((self.longest + turn) % self.phases for turn in range(self.phases))
        spans = ([at + self.pad - tap * self.dilation for tap in range(self.taps)] for at in phases)
        return [[span // self.phases for span in each if span % self.phases == 0] for each in spans]

    @property
    def reach(self) -> int:
        """How far the source moves from one tap of a phase to the next."""
        return -self.dilation // self.common if self.transposed else self.dilation


@dataclass(frozen=True)
class Window:
    axes: tuple[PhasedAxis, ...]

    @property
    def phases(self) -> Triple:
        return tuple(axis.phases for axis in self.axes)

    @property
    def phase_count(self) -> int:
        return math.prod(self.phases)

    @property
    def has_empty_phases(self) -> bool:
        return any(axis.common > 1 or axis.taps < axis.period for axis in self.axes)


def phased(axis: Axis, transposed: bool) -> PhasedAxis:
    if not transposed:
        return PhasedAxis(False, axis.taps, axis.pad, axis.dilation)
    common = math.gcd(axis.stride, axis.dilation)
    period = axis.stride // common
    inverse = pow(axis.dilation // common, -1, period)
    return PhasedAxis(
        True, axis.taps, axis.pad, axis.dilation, axis.stride, common, period, inverse
    )


def source_walk(axis: Axis, transposed: bool) -> Walk:
    span = (axis.taps - 1) * axis.dilation
    if not transposed:
        return Walk(axis.source, axis.target, axis.stride, -axis.pad, span - axis.pad)
    low = ceil_div(axis.pad - span, axis.stride)
    high = ceil_div(axis.pad, axis.stride)
    return Walk(axis.source, ceil_div(axis.target, axis.stride), 1, low, high)


def spread_walk(size: int, step: int) -> Walk:
    """Covers a target in runs of `step` pixels."""
    return Walk(size, ceil_div(size, step), step, 0, step - 1)


def target_walk(axis: Axis, transposed: bool) -> Walk:
    return spread_walk(axis.target, axis.stride if transposed else 1)


@functools.lru_cache(maxsize=256)
def share_met(axis: Axis, transposed: bool, side: int = 1) -> float:
    """How often a tap meets any of the source, and not only padding, under so many points."""
    walk, shifts = source_walk(axis, transposed), phased(axis, transposed).shifts
    runs, run, met = ceil_div(walk.points, side), side * walk.step, []
    for shift in itertools.chain(*shifts):
        first = max(ceil_div(walk.step - run - shift, run), 0)
        met.append(max(min(ceil_div(walk.size - shift, run), runs) - first, 0))
    return max(sum(met), 1) / (len(met) * runs)


def point_count(n: int, walks: Sequence[Walk]) -> int:
    return n * math.prod(walk.points for walk in walks)


@inline
def _axis_taps(turn, axis: tl.constexpr):
    phase = (turn + axis.longest) % axis.phases
    if axis.transposed:
        padded = phase + axis.pad
        first = (padded // axis.common % axis.period).to(tl.int64) * axis.inverse % axis.period
        first = first.to(padded.dtype)
        count = tl.where(padded % axis.common == 0, tl.cdiv(axis.taps - first, axis.period), 0)
        origin = (padded - first * axis.dilation) // axis.phases
    else:
        first, count, origin = phase, phase + axis.taps, phase - axis.pad
    return phase, first, count, origin


@inline
def taps_of(phase, window: tl.constexpr):
    """A phase's shift in the target, and its taps: the first, how many, and the first's shift in
    the source. Each is a triple."""
    turn = digits(phase, window.phases)
    d = _axis_taps(turn[0], window.axes[0])
    h = _axis_taps(turn[1], window.axes[1])
    w = _axis_taps(turn[2], window.axes[2])
    return (d[0], h[0], w[0]), ((d[1], h[1], w[1]), (d[2], h[2], w[2]), (d[3], h[3], w[3]))


@inline
def tap_count(taps):
    return taps[1][0] * taps[1][1] * taps[1][2]


@inline
def tap_at(index, taps, window: tl.constexpr):
    """A phase's index-th tap: its place in the filter, and its shift in the source."""
    count = taps[1]
    place = digits(index, (count[0], tl.maximum(count[1], 1), tl.maximum(count[2], 1)))
    return tap_by_place(place, taps, window)


@inline
def tap_by_place(place, taps, window: tl.constexpr):
    first, _, origin = taps
    tap, shift = (), ()
    for axis in tl.static_range(3):
        tap += (first[axis] + place[axis] * window.axes[axis].period,)
        shift += (origin[axis] + place[axis] * window.axes[axis].reach,)
    return tap, shift

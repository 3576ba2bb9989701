"""Addressing. A kernel reaches every tensor by (outer index, spatial shift, channel).

The outer index of x or y counts the points of a lattice over batch and space. Its offset is a sum
of `index // divisor * factor`, where a term makes up for the jump at the end of a row, plane or
image. A dense tensor has no such jumps and costs one product. Only the axes on which some shift
leaves the tensor are checked. All of this is known when a kernel is compiled.
"""

# mypy: disable-error-code="import, no-untyped-def, no-untyped-call, untyped-decorator, assignment"

import math
from collections.abc import Sequence
from dataclasses import dataclass

import triton.language as tl

from ._interpreter import inline
from ._nest import Digits, Operand, Triple

Terms = tuple[tuple[int, int], ...]  # (divisor, factor)

# Leaves room for the part of a last tile that is masked off.
INT32_LIMIT = 2**31 - 2**20


@dataclass(frozen=True)
class Walk:
    """A lattice along one axis: coordinate = point * step + shift, for low <= shift <= high."""

    size: int
    points: int
    step: int = 1
    low: int = 0
    high: int = 0

    @property
    def leaves(self) -> bool:
        return self.low < 0 or (self.points - 1) * self.step + self.high >= self.size

    @property
    def span(self) -> int:
        return self.points * self.step + max(-self.low, self.high, 0)


@dataclass(frozen=True)
class Bound:
    axis: int
    divisor: int
    points: int
    step: int
    size: int


@dataclass(frozen=True)
class View:
    outer: Terms
    channels: Terms
    strides: Triple
    bounds: tuple[Bound, ...]
    wide: bool  # needs 64-bit offsets


def _terms(digits: Digits) -> Terms:
    terms, divisor, reached = [], 1, 0
    for size, stride in reversed(digits):
        if size > 1:
            terms.append((divisor, stride - reached))
            divisor, reached = divisor * size, size * stride
    return tuple(term for term in terms if term[1])


def view_of(operand: Operand, walks: Sequence[Walk] = (Walk(1, 1),) * 3) -> View:
    pairs = list(zip(walks, operand.strides, strict=True))
    outer = (*operand.outer, *((walk.points, walk.step * stride) for walk, stride in pairs))
    bounds = tuple(
        Bound(
            axis, math.prod(w.points for w in walks[axis + 1 :]), each.points, each.step, each.size
        )
        for axis, each in enumerate(walks)
        if each.leaves
    )
    extent = sum((size - 1) * stride for size, stride in (*operand.outer, *operand.channels))
    extent += sum(walk.span * max(stride, 1) for walk, stride in pairs)
    wide = extent >= INT32_LIMIT
    return View(_terms(outer), _terms(operand.channels), operand.strides, bounds, wide)


def filter_view(operand: Operand, kernel: Triple) -> View:
    """The outer index is O, the shift is the tap, and the channel is I."""
    return view_of(operand, [Walk(taps, 1, high=taps - 1) for taps in kernel])


@inline
def widen(index, wide: tl.constexpr):
    return tl.cast(index, tl.int64) if wide else index


@inline
def digits(index, sizes):
    """An index as (depth, height, width). It must be under the product of the sizes."""
    return index // sizes[2] // sizes[1], index // sizes[2] % sizes[1], index % sizes[2]


@inline
def below(index, limit: tl.constexpr, block: tl.constexpr):
    """index < limit, at no cost where whole blocks reach the limit exactly."""
    return index == index if limit % block == 0 else index < limit


@inline
def _offset(index, terms: tl.constexpr, wide: tl.constexpr):
    index = widen(index, wide)
    offset = index * 0
    for i in tl.static_range(len(terms)):
        offset += index // terms[i][0] * terms[i][1]
    return offset


@inline
def address(base, view: tl.constexpr, outer, shift, channel):
    within = _offset(channel, view.channels, view.wide)
    for axis in tl.static_range(3):
        if view.strides[axis] != 0:
            within += widen(shift[axis], view.wide) * view.strides[axis]
    return base + (_offset(outer, view.outer, view.wide) + within)


@inline
def inside(view: tl.constexpr, outer, shift, mask):
    for i in tl.static_range(len(view.bounds)):
        mask &= _inside_axis(view.bounds[i], widen(outer, view.wide), shift)
    return mask


@inline
def _inside_axis(bound: tl.constexpr, outer, shift):
    coordinate = outer // bound.divisor % bound.points * bound.step + shift[bound.axis]
    return (coordinate >= 0) & (coordinate < bound.size)


@inline
def load(base, view: tl.constexpr, outer, shift, channel, mask):
    """Zero outside the tensor or the mask."""
    mask = inside(view, outer, shift, mask)
    pointer, mask = tl.broadcast(address(base, view, outer, shift, channel), mask)
    return tl.load(pointer, mask, 0.0)


@inline
def store(base, view: tl.constexpr, outer, shift, channel, mask, value, accumulate: tl.constexpr):
    """Rounds float32 values to the tensor's type, once."""
    if accumulate:
        value += load(base, view, outer, shift, channel, mask).to(tl.float32)
    pointer = address(base, view, outer, shift, channel)
    tl.store(pointer, value.to(base.dtype.element_ty), inside(view, outer, shift, mask))

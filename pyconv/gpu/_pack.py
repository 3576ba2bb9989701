"""Copies of the filter: in the order that a kernel loads it, or folded.

A transposed convolution onto few channels, such as a stem's backward-data, would leave most
columns of a matrix product empty. Folding makes a run of target pixels on each axis into further
channels of one pixel. That is a forward convolution, with a filter that has holes. With 3 taps,
stride 2, padding 1 and a run of 4:

                 target 4i   4i+1   4i+2   4i+3
    source 2i        w1       w2     .      .
           2i+1      .        w0     w1     w2
           2i+2      .        .      .      w0
"""

# mypy: disable-error-code="import, no-untyped-def, no-untyped-call, untyped-decorator, assignment"

import dataclasses
import math
from dataclasses import dataclass

import triton
import triton.language as tl

from ._interpreter import inline
from ._launch import Launch, Plan, follow_previous
from ._nest import Axis, Nest, Triple, ceil_div, dense_filter
from ._view import INT32_LIMIT, View, digits, filter_view, load, store, widen


@dataclass(frozen=True)
class Packing:
    given: View
    packed: View
    size: int
    inner: int  # the packed filter's I
    kernel: Triple  # and its taps
    merge: int = 1  # groups in one block-diagonal filter
    outer: int = 1  # a group's share of O
    runs: Triple = ()  # this and the following are for folding
    axes: tuple[Axis, ...] = ()
    pads: Triple = ()
    k: int = 1

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def block(self) -> int:
        """Whole vectors for each thread, once there are blocks enough."""
        return 1024 if self.size >= 2**17 else 256

    @property
    def run_size(self) -> int:
        return math.prod(self.runs)

    @property
    def wide(self) -> bool:
        return self.size >= INT32_LIMIT


@inline
def is_hole(weights):
    """Holes are -0, and no weight of a folded filter is."""
    return weights.to(tl.float32).to(tl.uint32, bitcast=True) == 0x80000000


@inline
def _folded_weight(weight, o, place, i, live, p: tl.constexpr):
    pixel = digits(o // p.k % p.run_size, p.runs)
    tap = ()
    for axis in tl.static_range(3):
        source = (place[axis] - p.pads[axis]) * p.axes[axis].stride
        distance = pixel[axis] + p.axes[axis].pad - source
        tap += (tl.abs(distance) // p.axes[axis].dilation,)
        live &= (tap[axis] * p.axes[axis].dilation == distance) & (tap[axis] < p.axes[axis].taps)
    group = o // (p.k * p.run_size)
    value = load(weight, p.given, group * p.inner + i, tap, o % p.k, live).to(tl.float32)
    hole = tl.full((1,), 0x80000000, tl.uint32).to(tl.float32, bitcast=True)
    return tl.where(live, tl.where(value == 0, 0.0, value), hole)


@triton.jit
def pack_filter(weight, packed, p: tl.constexpr):
    follow_previous()
    index = widen(tl.program_id(0), p.wide) * p.block + tl.arange(0, p.block)
    o, i, live = index // (p.inner * p.taps), index % p.inner, index < p.size
    tap = digits(index // p.inner % p.taps, p.kernel)
    if len(p.runs) > 0:
        value = _folded_weight(weight, o, tap, i, live, p)
    else:
        width: tl.constexpr = p.inner // p.merge
        value = load(
            weight, p.given, o, tap, i % width, live & (i // width == o // p.outer % p.merge)
        )
    store(packed, p.packed, o, tap, i, live, value, False)


def _with_packed(given: Nest, nest: Nest, order: str, row: int = 0) -> tuple[Nest, Packing]:
    o, i = nest.filter_shape
    packed = dense_filter(o, i, nest.kernel, order, row)
    views = filter_view(given.weight, given.kernel), filter_view(packed, nest.kernel)
    packing = Packing(*views, o * i * nest.taps, i, nest.kernel)
    return dataclasses.replace(nest, weight=packed), packing


def _plan(nest: Nest, packing: Packing, row: int = 0) -> Plan:
    blocks = ceil_div(packing.size, packing.block)
    launch = Launch(pack_filter, blocks, ("weight", "packed"), packing)
    size = packing.size // packing.inner * (row or packing.inner)
    return Plan([launch], {"packed": (size, nest.dtype)})


def reorder_filter(nest: Nest, order: str, merge: int = 1, lanes: int = 8) -> tuple[Nest, Plan]:
    """The nest that reads the tensor "packed", and the plan that makes it. Rows along I start on
    multiples of `lanes`."""
    merged = dataclasses.replace(
        nest, groups=nest.groups // merge, c=nest.c * merge, k=nest.k * merge
    )
    row = ceil_div(merged.filter_shape[1], lanes) * lanes if order[-1] == "I" else 0
    packed, packing = _with_packed(nest, merged, order, row)
    outer = nest.filter_shape[0] // nest.groups
    return packed, _plan(nest, dataclasses.replace(packing, merge=merge, outer=outer), row)


def runs_of(nest: Nest, fold: int) -> Triple:
    """Longer runs share more loads, so an axis whose windows do not overlap gains nothing."""
    return tuple(axis.stride * (fold if axis.taps > axis.stride else 1) for axis in nest.axes)


def folded_axis(axis: Axis, run: int) -> Axis:
    first = ceil_div(axis.pad - (axis.taps - 1) * axis.dilation, axis.stride)
    last = max((run - 1 + axis.pad) // axis.stride, first)
    points = ceil_div(axis.target, run)
    return Axis(axis.source, points, last - first + 1, run // axis.stride, 1, -first)


def fold_filter(nest: Nest, runs: Triple) -> tuple[Nest, Plan]:
    """Likewise. The new nest's target channels are (group, pixel of the run, k)."""
    axes = tuple(map(folded_axis, nest.axes, runs))
    forward = dataclasses.replace(nest, axes=axes, k=nest.k * math.prod(runs), transposed=False)
    packed, packing = _with_packed(nest, forward, "OTI")
    pads = tuple(axis.pad for axis in axes)
    folding = dataclasses.replace(packing, runs=runs, axes=nest.axes, pads=pads, k=nest.k)
    return packed, _plan(nest, folding)

"""Addressing by boxes, which the tensor memory accelerator (TMA) copies to shared memory.

One thread asks for a whole box by its corner, and what lies outside the tensor arrives as zeros.
So a step of a sum needs no addresses and no masks, and padding is a corner outside the image.

A tile's pixels are a box over batch, depth, height and width, whose sides are powers of two: 64
pixels of 28 x 28 images are 4 x 4 pixels of 4 images. A box cannot skip pixels, so it is one pixel
thick along an axis with a stride. The exception is a width that the stride divides, which becomes
two axes:

    pixel    0 1 2 3 4 5       phase 0   0 2 4
                               phase 1   1 3 5

Boxes may be stacked along the height into a strip. As in the depthwise kernels, each source box
under a strip is then loaded once for all the filter rows that meet it.
"""

# mypy: disable-error-code="import, no-untyped-def, no-untyped-call, untyped-decorator, assignment"

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import torch
import triton.language as tl

from .._interpreter import inline
from .._nest import Axis, Nest, Operand, ceil_div, largest_divisor
from .._phases import PhasedAxis, Window, phased, share_met, source_walk, target_walk
from .._strips import Meetings, meetings_of
from .._view import INT32_LIMIT, Walk

Quad = tuple[int, ...]  # batch, depth, height, width

MAX_SIDE = 256  # of a box
_LINE_BYTES = 128
_MAX_RUN = 8  # with more, a pixel may leave the L2 cache before its neighbours need it


class Descriptor(NamedTuple):
    """What the accelerator knows of a plan's tensor."""

    name: str
    dtype: torch.dtype
    shape: list[int]
    strides: list[int]
    box: list[int]


@dataclass(frozen=True)
class Boxes:
    """A tensor as a descriptor has it: batch, some spatial axes, and channels."""

    axes: tuple[int, ...]
    steps: tuple[int, ...]  # along those, from one point of the lattice to the next
    phases: int  # into which the width is split
    pitch: int  # if they have no axis: a phase's channels, which follow those of the one before


@dataclass(frozen=True)
class Cover(Meetings):
    """The strips of boxes that cover the pixels of one stride phase. It meets the filter along
    the height."""

    source: Boxes
    target: Boxes
    points: Quad
    box: Quad
    window: Window  # the taps that are left for the steps of the sum
    run: int  # consecutive strips that differ only in their images

    @property
    def sides(self) -> Quad:
        """Of a strip."""
        n, d, h, w = self.box
        return n, d, h * self.length, w

    @property
    def counts(self) -> Quad:
        return tuple(map(ceil_div, self.points, self.sides))

    @property
    def strips(self) -> int:
        return math.prod(self.counts)

    @property
    def excess(self) -> float:
        """The strips' pixels for each point."""
        return self.strips * math.prod(self.sides) / math.prod(self.points)

    @property
    def overhangs(self) -> Quad:
        """How far the last strip reaches past the last point."""
        edges = zip(self.counts, self.sides, self.points, strict=True)
        return tuple(count * side - points for count, side, points in edges)

    @property
    def pitches(self) -> Quad:
        """Between neighbours in a box."""
        return tuple(math.prod(self.box[axis + 1 :]) for axis in range(4))


@inline
def strip_origin(index, cover: tl.constexpr):
    """A strip past the last lies beyond the batch."""
    origin, within, index = (), index % cover.run, index // cover.run
    for axis in tl.static_range(3, 0, -1):
        origin = (index % cover.counts[axis] * cover.sides[axis],) + origin  # noqa: RUF005
        index = index // cover.counts[axis]
    return ((index * cover.run + within) * cover.sides[0],) + origin  # noqa: RUF005


@inline
def corners(boxes: tl.constexpr, origin, shift, rows: tl.constexpr, channel):
    """Of the boxes that lie `shift` from a point of the lattice, and further down by each row."""
    found = ()
    for row in tl.static_range(len(rows)):
        at, first = (origin[0],), channel
        for i in tl.static_range(len(boxes.axes)):
            moved = shift[boxes.axes[i]] + rows[row] * (boxes.axes[i] == 1)
            if boxes.axes[i] == 2 and boxes.phases > 1:
                phase = (moved % boxes.phases + boxes.phases) % boxes.phases
                at += (origin[3] + (moved - phase) // boxes.phases,)
                if boxes.pitch:
                    first += phase * boxes.pitch
                else:
                    at += (phase,)
            else:
                at += (origin[boxes.axes[i] + 1] * boxes.steps[i] + moved,)
        found += (at + (first,),)  # noqa: RUF005
    return found


def has_vectors(operand: Operand) -> bool:
    """Whether the channels of each pixel or tap lie side by side, from a multiple of 16 bytes."""
    if len(operand.outer) > 1 or len(operand.channels) > 1 or not operand.channels_last:
        return False
    ((size, stride),) = operand.outer
    return operand.aligned and not any(step % 8 for step in (stride * (size > 1), *operand.strides))


def tap_stride(nest: Nest) -> int | None:
    """If the filter has vectors and evenly spaced taps, and so has boxes too."""
    step = next((stride for stride in reversed(nest.weight.strides) if stride), 0)
    _, height, width = nest.kernel
    even = zip(nest.weight.strides, (height * width, width, 1), nest.kernel, strict=True)
    is_even = all(stride == step * count for stride, count, taps in even if taps > 1)
    return step if is_even and has_vectors(nest.weight) else None


def has_boxes(nest: Nest) -> bool:
    reach = max(axis.source + axis.target + axis.taps * axis.dilation for axis in nest.axes)
    is_small = max(2 * nest.pixels, reach, nest.groups * max(nest.c, nest.k)) < INT32_LIMIT
    return (
        nest.dtype.itemsize == 2
        and has_vectors(nest.source)
        and has_vectors(nest.target)
        and is_small
    )


def flattened(nest: Nest) -> Nest:
    """A pointwise layer on evenly spaced pixels is a plain matrix product: all pixels are batch."""
    if any(axis != Axis(axis.source, axis.source, dilation=axis.dilation) for axis in nest.axes):
        return nest
    sizes = nest.n, *(axis.source for axis in nest.axes)
    operands = {}
    for role in ("source", "target", "residual"):
        if operand := getattr(nest, role):
            strides = operand.outer[-1][1], *operand.strides
            steps = [pair for pair in zip(sizes, strides, strict=True) if pair[0] > 1] or [(1, 0)]
            jumps = (a[1] != b[0] * b[1] for a, b in itertools.pairwise(steps))
            if len(operand.outer) > 1 or any(jumps):
                return nest
            outer = ((nest.pixels, steps[-1][1]),)
            operands[role] = dataclasses.replace(operand, outer=outer, strides=(0, 0, 0))
    return dataclasses.replace(nest, n=nest.pixels, axes=(Axis(),) * 3, **operands)


def upright(nest: Nest) -> Nest:
    """Strips are vertical. So under a filter of one row, the height changes places with an axis
    that has taps."""
    _, height, width = nest.axes
    if height.taps > 1 or height.stride > 1:
        return nest
    swap = itemgetter(0, 2, 1) if width.taps > 1 else itemgetter(1, 0, 2)
    operands: dict[str, Any] = {}
    for role in ("source", "weight", "target", "residual"):
        if operand := getattr(nest, role):
            operands[role] = dataclasses.replace(operand, strides=swap(operand.strides))
    return dataclasses.replace(nest, axes=swap(nest.axes), **operands)


def _walks(nest: Nest) -> list[list[Walk]]:
    return [
        [walk(axis, nest.transposed) for axis in nest.axes] for walk in (source_walk, target_walk)
    ]


def channels_of(nest: Nest, role: str) -> int:
    return nest.groups * (nest.c if role == "source" else nest.k)


def _boxes(nest: Nest, role: str, walks: Sequence[Walk]) -> Boxes:
    axes = tuple(i for i, walk in enumerate(walks) if walk.size > 1 or walk.leaves)
    steps, width, channels = tuple(walks[i].step for i in axes), walks[2], channels_of(nest, role)
    phases = width.step if width.size % width.step == 0 else 1
    if len(axes) < 3 or phases == 1:
        return Boxes(axes, steps, phases, 0)
    # A descriptor has five axes at most. Whole boxes must fit between a phase and the next.
    fits = getattr(nest, role).strides[2] == channels and (
        channels in (16, 32) or not channels % 64
    )
    return Boxes(axes, steps, phases, channels) if fits else Boxes(axes, steps, 1, 0)


def _least_boxes(points: Quad, limits: Quad, pixels: int, slack: float) -> list[Quad]:
    """All within `slack` whose sides divide their limits, from the fewest images to the most."""
    powers = [1 << bit for bit in range(pixels.bit_length())]
    sides = itertools.product(*([side for side in powers if limit % side == 0] for limit in limits))
    boxes = (box for box in sides if math.prod(box) == pixels)
    counts = {box: math.prod(map(ceil_div, points, box)) for box in boxes}
    enough = min(counts.values()) * slack
    return [box for box, count in counts.items() if count <= enough]


def share_inside(nest: Nest, sides: Quad = (1, 1, 1, 1)) -> float:
    """How often a tap meets more than padding, under a pixel or under a box."""
    axes = zip(nest.axes, sides[1:], strict=True)
    return math.prod(share_met(axis, nest.transposed, side) for axis, side in axes)


def _may_overhang(axis: Axis) -> bool:
    """Past an edge of dy, its zeros would carry a NaN in x to taps that never meet that pixel. So
    the boxes of a weight gradient overhang only where each tap has an edge with no x beyond it."""
    return axis.stride == 1 and axis.source <= axis.target + 1


@functools.lru_cache(maxsize=16)  # the choice asks for each config
def cover_of(nest: Nest, pixels: int, length: int, by_images: bool = False) -> Cover:
    """With boxes of so many pixels, which lie close together or else `by_images`. If `length` is 0,
    there are no strips."""
    walks = _walks(nest)
    source, target = _boxes(nest, "source", walks[0]), _boxes(nest, "target", walks[1])
    free = [
        all(
            axis in boxes.axes and each[axis].step == (boxes.phases if axis == 2 else 1)
            for boxes, each in zip((source, target), walks, strict=True)
        )
        for axis in range(3)
    ]
    axes, height = [phased(axis, nest.transposed) for axis in nest.axes], Axis()
    if length:
        free[1], axes[1], height = False, PhasedAxis(False, 1, 0, 1), nest.axes[1]
    points = nest.n, *(walk.points for walk in walks[1])
    meetings = meetings_of(height, nest.transposed, length or 1, height.taps)
    is_strict = nest.pass_ == "backward_weight"
    widest = (
        each.target if is_strict and not _may_overhang(each) else pixels for each in nest.axes
    )
    limits = (limit if is_free else 1 for limit, is_free in zip(widest, free, strict=True))
    # Pixels that are parts of a cache line come far faster side by side.
    is_narrow = 2 * nest.groups * min(nest.c, nest.k) < _LINE_BYTES
    boxes = _least_boxes(points, (pixels, *limits), pixels, 1.05 if is_narrow else 1)
    box = boxes[0]
    if by_images and not is_narrow:
        box = min(reversed(boxes), key=lambda sides: share_inside(nest, sides))
    return Cover(
        **vars(meetings),
        source=source,
        target=target,
        points=points,
        box=box,
        window=Window(tuple(axes)),
        run=largest_divisor(ceil_div(nest.n, box[0]), _MAX_RUN) if by_images else 1,
    )


def descriptor_of(nest: Nest, role: str, cover: Cover, channels: int) -> Descriptor:
    """For boxes of so many channels from the source or the target."""
    operand, boxes = getattr(nest, role), getattr(cover, role)
    ((_, stride),) = operand.outer
    axes = [(nest.n, stride * (nest.n > 1), cover.box[0])]
    for i in boxes.axes:
        axes.append((getattr(nest.axes[i], role), operand.strides[i], cover.box[i + 1]))
    if boxes.phases > 1:
        size, stride, side = axes.pop()
        axes.append((size // boxes.phases, stride * boxes.phases, side))
        axes += [] if boxes.pitch else [(boxes.phases, stride, 1)]
    axes.append((boxes.pitch * boxes.phases or channels_of(nest, role), 1, channels))
    dtype = nest.dtype if role == "source" or nest.pass_ == "backward_weight" else nest.result_dtype
    return Descriptor(role, dtype, *map(list, zip(*axes, strict=True)))

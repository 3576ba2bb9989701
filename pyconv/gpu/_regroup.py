"""Backward-weight from an x of few channels, which would be loaded one element at a time.

A channels-last row of x is instead read as 16-byte vectors, whatever pixels they hold, and a run
of dy's pixels as further channels of one pixel. With 3 channels of 2 bytes and stride 2:

    x    |r g b r g b r g|b r g b r g b r|g b r g b r g b|     3 pixels of 8 channels
    dy   |     0     |     1     |     2     |     3     |     1 pixel of 4 k channels

That convolution's gradient holds a shifted part of the true one for each pixel of the run, and
the sum over the splits adds those up too.

In the same way, two pixels of 32 channels fill a tile of the matrix units that one would not.
"""

import dataclasses
import math

from ._nest import Axis, Nest, Operand, ceil_div
from ._split import Parts, workspace_filter


def _vector_lanes(nest: Nest) -> int:
    return 16 // nest.dtype.itemsize


def _run(nest: Nest, lanes: int) -> int:
    return lanes // math.gcd(lanes, nest.axes[2].stride * nest.c)


def _has_dense_rows(operand: Operand, channels: int) -> bool:
    unblocked = len(operand.channels) == 1
    return unblocked and (channels == 1 or operand.channels_last) and operand.strides[2] == channels


def can_regroup(nest: Nest, lanes: int = 0) -> bool:
    """A run adds products that are thrown away, so it must be short beside the filter row."""
    lanes = lanes or _vector_lanes(nest)
    width, run = nest.axes[2], _run(nest, lanes)
    dense = _has_dense_rows(nest.source, nest.c) and _has_dense_rows(nest.target, nest.k)
    whole = width.source * nest.c % lanes == 0 and width.target % run == 0
    few = nest.groups == 1 and nest.c < lanes and (run - 1) * width.stride <= 3 * width.taps
    return dense and whole and few and width.dilation == 1


def _widened(operand: Operand, channels: int) -> Operand:
    return Operand(operand.outer, ((channels, 1),), (*operand.strides[:2], channels))


def regroup(nest: Nest, lanes: int = 0) -> tuple[Nest, Parts]:
    """With so many channels in a pixel of x, or by default with one vector."""
    lanes = lanes or _vector_lanes(nest)
    width, run = nest.axes[2], _run(nest, lanes)
    step = width.stride * nest.c  # in elements of x, from one pixel of dy to the next
    pad = ceil_div(width.pad * nest.c, lanes)
    start = pad * lanes - width.pad * nest.c
    taps = ceil_div(start + (run - 1) * step + width.taps * nest.c, lanes)
    across = Axis(
        width.source * nest.c // lanes, width.target // run, taps, run * step // lanes, 1, pad
    )
    regrouped = dataclasses.replace(
        nest,
        c=lanes,
        k=run * nest.k,
        axes=(*nest.axes[:2], across),
        source=_widened(nest.source, lanes),
        target=_widened(nest.target, run * nest.k),
        regrouped=True,
    )
    whole = workspace_filter(regrouped)
    k_stride = whole.outer[0][1]
    part = Operand(((nest.k, k_stride),), ((nest.c, 1),), (*whole.strides[:2], nest.c))
    return regrouped, Parts(part, start, run, nest.k * k_stride + step)

"""The one form in which kernels see a problem: three spatial axes, and tensors as strides.

    pass              source   target   along an axis
    forward           x        y        source = target * stride + tap * dilation - pad
    backward_data     dy       dx       target = source * stride + tap * dilation - pad
    backward_weight   x        dy       as forward; the weight is the result

The second relation is the transposed one, and serves `conv_transpose` too. The gradients of that
have the first, with dy as their source.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._core.geometry import Geometry
from .._core.layout import Layout

Triple = tuple[int, ...]  # depth, height, width
Digits = tuple[tuple[int, int], ...]  # of a mixed-radix index: (size, stride), outermost first


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def padded_row(channels: int) -> int:
    """In whole vectors of 16 bytes, in half precision."""
    return ceil_div(channels, 8) * 8


def largest_divisor(number: int, limit: int) -> int:
    return max(each for each in range(1, max(limit, 1) + 1) if number % each == 0)


@dataclass(frozen=True)
class Axis:
    source: int = 1
    target: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    pad: int = 0


@dataclass(frozen=True)
class Operand:
    """Where a tensor's elements lie. An index has several digits where its axis is blocked."""

    outer: Digits  # the batch, or a filter's O
    channels: Digits  # or a filter's I
    strides: Triple
    aligned: bool = True  # its first element, to 16 bytes

    @property
    def channels_last(self) -> bool:
        return self.channels[-1][1] == 1


@dataclass(frozen=True)
class Epilogue:
    activation: str | None = None
    negative_slope: float = 0.0
    accumulate: bool = False


@dataclass(frozen=True)
class Nest:
    pass_: str
    dtype: torch.dtype
    result_dtype: torch.dtype
    tf32: bool
    n: int
    groups: int
    c: int  # source channels of one group
    k: int  # target channels of one group
    axes: tuple[Axis, ...]
    transposed: bool
    source: Operand
    weight: Operand
    target: Operand
    epilogue: Epilogue
    bias: Operand | None = None
    residual: Operand | None = None
    matrix: Operand | None = None
    float32_matrix: bool = False
    room: int = 120 << 20  # bytes for copies of the source and the target
    regrouped: bool = False  # its gradient is a workspace's alone, and holds parts of `weight`

    @property
    def uses_matrix_units(self) -> bool:
        return self.tf32 or (self.dtype != torch.float32 and not self.float32_matrix)

    @property
    def kernel(self) -> Triple:
        return tuple(axis.taps for axis in self.axes)

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def pixels(self) -> int:
        return self.n * math.prod(axis.target for axis in self.axes)

    @property
    def products(self) -> int:
        points = math.prod(axis.source if self.transposed else axis.target for axis in self.axes)
        return self.n * points * self.taps * self.groups * self.c * self.k

    @property
    def filter_shape(self) -> tuple[int, int]:
        """The sizes of O and I."""
        whole, grouped = (self.c, self.k) if self.transposed else (self.k, self.c)
        return self.groups * whole, grouped

    def loads_vectors(self, c: int) -> bool:
        """Whether c source channels are whole 16-byte loads, which bypass the registers."""
        return self.source.channels_last and c * self.dtype.itemsize % 16 == 0


def operand_of(
    layout: Layout, shape: Sequence[int], strides: Sequence[int], aligned: bool
) -> Operand:
    def digits(letter: str) -> Digits:
        axes = [layout.axes.find(letter), *layout.block_axes(letter)]
        return tuple((shape[axis], strides[axis]) if axis >= 0 else (1, 0) for axis in axes)

    outer, channels, *space = map(digits, layout.logical)
    # An axis of one element may have any stride, and an odd one would hide the alignment of loads.
    steps = (stride if size > 1 else 0 for ((size, stride),) in space)
    return Operand(outer, channels, (0, 0, 0, *steps)[-3:], aligned)


def dense_filter(o: int, i: int, kernel: Triple, order: str, row: int = 0) -> Operand:
    """`order` has O, I and T, for the taps, from outermost to innermost. I is padded to `row`."""
    sizes = {"O": o, "I": row or i, "T": math.prod(kernel)}
    step = {key: math.prod(sizes[each] for each in order.partition(key)[2]) for key in order}
    taps = tuple(step["T"] * math.prod(kernel[axis + 1 :]) for axis in range(3))
    return Operand(((o, step["O"]),), ((i, step["I"]),), taps)


def nest_of(
    g: Geometry,
    pass_: str,
    dtype: torch.dtype,
    result_dtype: torch.dtype,
    matrix_dtype: torch.dtype | None,
    tf32: bool,
    accumulate: bool,
    operands: Mapping[str, Any],
) -> Nest:
    backward = pass_ == "backward_data" or (pass_ == "backward_weight" and g.transposed)
    c, k = (g.k, g.c) if backward else (g.c, g.k)
    sizes = (g.output, g.input) if backward else (g.input, g.output)
    pads = [before for before, _ in g.padding]
    axes = map(Axis, *sizes, g.kernel, g.stride, g.dilation, pads)
    return Nest(
        pass_=pass_,
        dtype=dtype,
        result_dtype=result_dtype,
        tf32=tf32,
        n=g.n,
        groups=g.groups,
        c=c // g.groups,
        k=k // g.groups,
        axes=(Axis(), Axis(), *axes)[-3:],
        transposed=backward != g.transposed,
        epilogue=Epilogue(g.activation, g.negative_slope, accumulate),
        float32_matrix=matrix_dtype == torch.float32,
        **operands,
    )

"""Split-K. A weight gradient has few results and a long sum, so blocks share out the pixels.

Each split writes a whole gradient in float32, and a second kernel adds the splits in a fixed
order and rounds once. There are no atomics, so the bits repeat.
"""

# mypy: disable-error-code="import, no-untyped-def, no-untyped-call, untyped-decorator, assignment"

import math
from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from ._launch import Chip, Launch, Plan
from ._nest import Nest, Operand, Triple, ceil_div, dense_filter
from ._view import View, address, digits, filter_view, load, store, view_of

WORKSPACE_BYTES = 128 << 20
_SUM_TILE = 2048  # 16 floats for each of 128 threads


@dataclass(frozen=True)
class Split:
    """Where the first kernel writes: to the workspace, or with one split to the gradient."""

    count: int
    steps: int  # of the sum, in each split
    size: int  # of one split in the workspace
    view: View
    accumulate: bool

    @property
    def tensor(self) -> str:
        return "workspace" if self.size else "weight"


@dataclass(frozen=True)
class Parts:
    """Where the terms of the gradient lie in one split: `count` filters, `stride` apart."""

    filter: Operand
    start: int = 0
    count: int = 1
    stride: int = 0


@dataclass(frozen=True)
class Sum:
    parts: View
    count: int
    start: int
    part: View
    gradient: View
    accumulate: bool
    size: int
    c: int
    kernel: Triple
    rows: int
    columns: int

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)


@triton.jit
def sum_splits(workspace, gradient, s: tl.constexpr):
    index = tl.program_id(0) * s.columns + tl.arange(0, s.columns)
    k, tap, c = index // (s.c * s.taps), digits(index // s.c % s.taps, s.kernel), index % s.c
    elements, live = address(workspace + s.start, s.part, k, tap, c)[None, :], index < s.size
    sums = tl.zeros((s.rows, s.columns), tl.float32)
    for first in range(0, s.count, s.rows):
        part = first + tl.arange(0, s.rows)[:, None]
        sums += load(elements, s.parts, part, (0, 0, 0), 0, live[None, :] & (part < s.count))
    store(gradient, s.gradient, k, tap, c, live, tl.sum(sums, 0), s.accumulate)


def split_of(nest: Nest, chip: Chip, tiles: int, steps: int, waves: int, *, direct: bool) -> Split:
    """As many splits as fit `waves` blocks on each multiprocessor. If `direct`, a single one
    may write to the gradient."""
    size = math.prod(nest.filter_shape) * nest.taps
    wanted = min(chip.multiprocessors * waves // tiles, WORKSPACE_BYTES // (4 * size))
    each = ceil_div(steps, max(wanted, 1))
    count = ceil_div(steps, each)
    # From the matrix units' registers, scattered stores are slower than the way round.
    in_order = nest.taps == 1 or nest.c == 1 or nest.weight.channels_last
    if direct and count == 1 and (in_order or 4 * size > WORKSPACE_BYTES):
        return Split(1, each, 0, filter_view(nest.weight, nest.kernel), nest.epilogue.accumulate)
    return Split(count, each, size, filter_view(workspace_filter(nest), nest.kernel), False)


def workspace_filter(nest: Nest) -> Operand:
    return dense_filter(*nest.filter_shape, nest.kernel, "OTI")


def plan_sum(nest: Nest, split: Split, parts: Parts | None = None) -> Plan:
    if not split.size:
        return Plan()
    parts = parts or Parts(workspace_filter(nest))
    count, size = split.count * parts.count, math.prod(nest.filter_shape) * nest.taps
    # A small gradient has many splits, and then the threads of a block share those too.
    rows = min(triton.next_power_of_2(ceil_div(count, 4)), 64)
    total = Sum(
        parts=view_of(
            Operand(((split.count, split.size), (parts.count, parts.stride)), (), (0,) * 3)
        ),
        count=count,
        start=parts.start,
        part=filter_view(parts.filter, nest.kernel),
        gradient=filter_view(nest.weight, nest.kernel),
        accumulate=nest.epilogue.accumulate,
        size=size,
        c=nest.c,
        kernel=nest.kernel,
        rows=rows,
        columns=min(_SUM_TILE // rows, 1024),
    )
    launch = Launch(sum_splits, ceil_div(size, total.columns), ("workspace", "weight"), total)
    return Plan([launch], {"workspace": (split.count * split.size, torch.float32)})

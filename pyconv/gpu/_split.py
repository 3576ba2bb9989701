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

from ._interpreter import inline
from ._launch import Chip, Launch, Plan, follow_previous
from ._nest import Nest, Operand, Triple, ceil_div, dense_filter
from ._view import View, address, digits, filter_view, load, store, view_of

WORKSPACE_BYTES = 128 << 20
_BLOCK_STEPS = 6  # what it costs to start a block and to write its tile
_SUM_TILE = 2048  # 16 floats for each of 128 threads
_LEAST_TURNED = 2**18  # weights
_TURNED_BYTES = 512  # of one tap, in a block of `sum_and_turn`


@dataclass(frozen=True)
class Split:
    """Where the first kernel writes: to the workspace, or with one split to the gradient."""

    count: int
    steps: int  # of the sum, in each split but the last
    total: int  # and in all
    size: int  # of one split in the workspace
    view: View
    dtype: torch.dtype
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

    @property
    def slots(self) -> int:
        return int(triton.next_power_of_2(self.taps)) * self.columns


@inline
def steps_of(index, split: tl.constexpr):
    return tl.minimum(split.total - index * split.steps, split.steps)


@inline
def _total(workspace, k, tap, c, live, s: tl.constexpr):
    elements = address(workspace + s.start, s.part, k, tap, c)[None, :]
    sums = tl.zeros((s.rows, c.shape[0]), tl.float32)
    for first in tl.range(0, s.count, s.rows, loop_unroll_factor=4):
        part = first + tl.arange(0, s.rows)[:, None]
        mask = live[None, :] & (part < s.count)
        sums += load(elements, s.parts, part, (0, 0, 0), 0, mask).to(tl.float32)
    return tl.sum(sums, 0)


@triton.jit
def sum_splits(workspace, gradient, s: tl.constexpr):
    follow_previous()
    index = tl.program_id(0) * s.columns + tl.arange(0, s.columns)
    k, tap, c = index // (s.c * s.taps), digits(index // s.c % s.taps, s.kernel), index % s.c
    live = index < s.size
    store(
        gradient, s.gradient, k, tap, c, live, _total(workspace, k, tap, c, live, s), s.accumulate
    )


@triton.jit
def sum_and_turn(workspace, gradient, s: tl.constexpr):
    """For a dense gradient with its taps innermost. A block has all the taps of some channels, and
    turns them in shared memory, so that it stores whole vectors."""
    follow_previous()
    slot = tl.arange(0, s.slots)
    pair, used = tl.program_id(0) * s.columns + slot % s.columns, slot < s.columns * s.taps
    live = used & (pair < s.size // s.taps)
    total = _total(workspace, pair // s.c, digits(slot // s.columns, s.kernel), pair % s.c, live, s)
    total = tl.gather(total, tl.where(used, slot % s.taps * s.columns + slot // s.taps, 0), 0)
    index = tl.program_id(0) * s.columns * s.taps + slot
    store(gradient, s.gradient, index, (0, 0, 0), 0, used & (index < s.size), total, s.accumulate)


def _is_in_order(nest: Nest) -> bool:
    """Whether the gradient has its channels innermost, as the workspace does."""
    is_matrix = nest.taps == 1 and len(nest.weight.channels) == 1
    return is_matrix or nest.c == 1 or nest.weight.channels_last


def _steps_in_a_split(slots: int, tiles: int, steps: int, toll: int) -> int:
    """Where whole splits leave many slots idle, those take the tiles of a short last split in turn:

    slot     0     1     2     3     4
    tiles    a     b     c     a     b        three tiles on five slots
             a     b     c     c
    """
    whole, spare = divmod(slots, tiles)
    even = ceil_div(steps, max(whole, 1))
    if not (whole and spare):
        return even
    turns = ceil_div(tiles, spare)
    uneven = ceil_div(steps * turns + (turns - 1) * _BLOCK_STEPS, whole * turns + 1)
    return uneven if uneven + _BLOCK_STEPS + toll * (whole == 1) < even else even


def split_of(nest: Nest, chip: Chip, tiles: int, steps: int, waves: int, toll: int = 0) -> Split:
    """As many splits as fit `waves` blocks on each multiprocessor. Each costs `toll` steps in
    the workspace, but a single one is rounded at once, and may go straight to the gradient."""
    size = math.prod(nest.filter_shape) * nest.taps
    # From the matrix units' registers, scattered stores are slower than the way round.
    direct = not nest.regrouped and (_is_in_order(nest) or 4 * size > WORKSPACE_BYTES)
    each = _steps_in_a_split(chip.multiprocessors * waves, tiles, steps, toll * (1 + direct))
    each = max(each, ceil_div(steps, max(WORKSPACE_BYTES // (4 * size), 1)))
    count = ceil_div(steps, each)
    if direct and count == 1:
        view = filter_view(nest.weight, nest.kernel)
        return Split(1, each, steps, 0, view, nest.result_dtype, nest.epilogue.accumulate)
    is_final = count == 1 and not (nest.regrouped or nest.epilogue.accumulate)
    view = filter_view(workspace_filter(nest), nest.kernel)
    dtype = nest.result_dtype if is_final else torch.float32
    return Split(count, each, steps, size, view, dtype, False)


def workspace_filter(nest: Nest) -> Operand:
    return dense_filter(*nest.filter_shape, nest.kernel, "OTI")


def _has_taps_innermost(nest: Nest) -> bool:
    dense = dense_filter(*nest.filter_shape, nest.kernel, "OIT")
    steps = (step * (taps > 1) for step, taps in zip(dense.strides, nest.kernel, strict=True))
    return nest.weight == Operand(dense.outer, dense.channels, tuple(steps), nest.weight.aligned)


def plan_sum(nest: Nest, split: Split, parts: Parts | None = None) -> Plan:
    if not split.size:
        return Plan()
    parts = parts or Parts(workspace_filter(nest))
    count, size = split.count * parts.count, math.prod(nest.filter_shape) * nest.taps
    if 1 < nest.taps <= 32 and nest.c > 1 and size >= _LEAST_TURNED and _has_taps_innermost(nest):
        kernel, rows, columns = sum_and_turn, 1, _TURNED_BYTES // split.dtype.itemsize
        each, gradient = columns * nest.taps, view_of(Operand(((size, 1),), (), (0,) * 3))
    else:
        # A small gradient has many splits, and then the threads of a block share those too.
        kernel, rows = sum_splits, min(triton.next_power_of_2(ceil_div(count, 4)), 64)
        columns = each = min(_SUM_TILE // rows, 1024)
        gradient = filter_view(nest.weight, nest.kernel)
    total = Sum(
        parts=view_of(
            Operand(((split.count, split.size), (parts.count, parts.stride)), (), (0,) * 3)
        ),
        count=count,
        start=parts.start,
        part=filter_view(parts.filter, nest.kernel),
        gradient=gradient,
        accumulate=nest.epilogue.accumulate,
        size=size,
        c=nest.c,
        kernel=nest.kernel,
        rows=rows,
        columns=columns,
    )
    launch = Launch(kernel, ceil_div(size, each), ("workspace", "weight"), total)
    return Plan([launch], {"workspace": (split.count * split.size, split.dtype)})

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


@dataclass(frozen=True)
class Split:
    """Where the first kernel writes: to the workspace, or with one split to the gradient."""

    count: int
    steps: int  # of the sum, in each split but the last
    total: int  # and in all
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
    run: int  # taps that lie side by side in the gradient, but not in the workspace

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def lanes(self) -> int:
        return int(triton.next_power_of_2(self.run))


@inline
def steps_of(index, split: tl.constexpr):
    return tl.minimum(split.total - index * split.steps, split.steps)


@triton.jit
def sum_splits(workspace, gradient, s: tl.constexpr):
    follow_previous()
    index = tl.program_id(0) * s.columns + tl.arange(0, s.columns)[None, :]
    lane = tl.arange(0, s.lanes)[:, None]  # Triton gives neighbouring threads the first axis
    runs: tl.constexpr = s.taps // s.run
    k, c, live = index // (s.c * runs), index % s.c, (index < s.size) & (lane < s.run)
    tap = digits(index // s.c % runs * s.run + lane, s.kernel)
    elements = address(workspace + s.start, s.part, k, tap, c)[None, :, :]
    sums = tl.zeros((s.rows, s.lanes, s.columns), tl.float32)
    for first in tl.range(0, s.count, s.rows, loop_unroll_factor=4):
        part = first + tl.arange(0, s.rows)[:, None, None]
        sums += load(elements, s.parts, part, (0, 0, 0), 0, live[None, :, :] & (part < s.count))
    store(gradient, s.gradient, k, tap, c, live, tl.sum(sums, 0), s.accumulate)


def _is_in_order(nest: Nest) -> bool:
    """Whether the gradient has its channels innermost, as the workspace does."""
    return nest.taps == 1 or nest.c == 1 or nest.weight.channels_last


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
    """As many splits as fit `waves` blocks on each multiprocessor. A single one may write to the
    gradient, and so spare a way through the workspace that takes as long as `toll` steps."""
    size = math.prod(nest.filter_shape) * nest.taps
    # From the matrix units' registers, scattered stores are slower than the way round.
    direct = not nest.regrouped and (_is_in_order(nest) or 4 * size > WORKSPACE_BYTES)
    each = _steps_in_a_split(chip.multiprocessors * waves, tiles, steps, toll * direct)
    each = max(each, ceil_div(steps, max(WORKSPACE_BYTES // (4 * size), 1)))
    count = ceil_div(steps, each)
    if direct and count == 1:
        return Split(
            1, each, steps, 0, filter_view(nest.weight, nest.kernel), nest.epilogue.accumulate
        )
    return Split(count, each, steps, size, filter_view(workspace_filter(nest), nest.kernel), False)


def workspace_filter(nest: Nest) -> Operand:
    return dense_filter(*nest.filter_shape, nest.kernel, "OTI")


def plan_sum(nest: Nest, split: Split, parts: Parts | None = None) -> Plan:
    if not split.size:
        return Plan()
    parts = parts or Parts(workspace_filter(nest))
    count, size = split.count * parts.count, math.prod(nest.filter_shape) * nest.taps
    # A small gradient has many splits, and then the threads of a block share those too.
    rows = min(triton.next_power_of_2(ceil_div(count, 4)), 64)
    run = 1 if _is_in_order(nest) or nest.taps > 32 or size < 2**18 else nest.taps
    total = Sum(
        parts=view_of(
            Operand(((split.count, split.size), (parts.count, parts.stride)), (), (0,) * 3)
        ),
        count=count,
        start=parts.start,
        part=filter_view(parts.filter, nest.kernel),
        gradient=filter_view(nest.weight, nest.kernel),
        accumulate=nest.epilogue.accumulate,
        size=size // run,
        c=nest.c,
        kernel=nest.kernel,
        rows=rows if run == 1 else 1,
        columns=min(_SUM_TILE // rows, 1024) if run == 1 else 128,
        run=run,
    )
    launch = Launch(sum_splits, ceil_div(total.size, total.columns), ("workspace", "weight"), total)
    return Plan([launch], {"workspace": (split.count * split.size, torch.float32)})

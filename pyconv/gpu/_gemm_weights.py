"""Backward-weight as an implicit matrix product.

    rows: k      columns: taps and c, so that few channels still fill a tile      sum: pixels

Of a bundle of merged groups, only the blocks on the diagonal are kept.
"""

# mypy: disable-error-code="import, no-untyped-def, no-untyped-call, untyped-decorator, assignment"

import math
from dataclasses import dataclass

import triton
import triton.language as tl

from ._config import Config
from ._gemm import Tiling, multiply_add, tiling_of
from ._interpreter import inline, trip_count
from ._launch import Chip, Launch, Plan, follow_previous
from ._nest import Nest, Triple, ceil_div
from ._phases import source_walk, target_walk
from ._regroup import regroup
from ._split import Split, plan_sum, split_of, steps_of
from ._view import INT32_LIMIT, View, below, digits, load, store, view_of, widen


@dataclass(frozen=True)
class WeightProduct(Tiling):
    x: View
    dy: View
    split: Split
    kernel: Triple
    dilation: Triple
    pad: Triple
    pixels: int
    along_pixels: bool  # x is loaded one element at a time: a thread then locates few pixels
    wide: bool

    @property
    def width(self) -> int:
        return math.prod(self.kernel) * self.c


@inline
def _sum_over_pixels(x, dy, k, c, shift, live, split, p: tl.constexpr):
    total = tl.zeros((p.rows, p.columns), tl.float32)
    for step in range(trip_count(steps_of(split, p.split))):
        pixel = (split * p.split.steps + step) * p.depth + tl.arange(0, p.depth)
        has_pixel = below(pixel, p.pixels, p.depth)
        a = load(dy, p.dy, pixel[None, :], (0, 0, 0), k, live[0] & has_pixel[None, :])
        if p.along_pixels:
            down = shift[0].T, shift[1].T, shift[2].T
            b = load(x, p.x, pixel[None, :], down, c.T, live[1].T & has_pixel[None, :]).T
        else:
            b = load(x, p.x, pixel[:, None], shift, c, live[1] & has_pixel[:, None])
        total = multiply_add(a, b, total, p.tf32)
    return total


@inline
def store_gradient(result, split, bundle, k, tap, c, mask, total, p: tl.constexpr):
    if p.merge > 1:
        mask &= k // (p.k // p.merge) == c // (p.c // p.merge)
        c %= p.c // p.merge
    result += split * p.split.size
    store(result, p.split.view, bundle * p.k + k, tap, c, mask, total, p.split.accumulate)


@triton.jit
def weight_gemm(x, dy, result, p: tl.constexpr):
    follow_previous()
    # Blocks that read the same pixels run together.
    block = widen(tl.program_id(0), p.wide)
    row_blocks, column_blocks = tl.cdiv(p.k, p.rows), tl.cdiv(p.width, p.columns)
    column = block % column_blocks * p.columns + tl.arange(0, p.columns)[None, :]
    block //= column_blocks
    k = block % row_blocks * p.rows + tl.arange(0, p.rows)[:, None]
    block //= row_blocks
    bundle, split = block % p.bundles, block // p.bundles

    tap, c = digits(column // p.c, p.kernel), column % p.c
    shift = ()
    for axis in tl.static_range(3):
        shift += (tap[axis] * p.dilation[axis] - p.pad[axis],)
    live = below(k, p.k, p.rows), below(column, p.width, p.columns)
    total = _sum_over_pixels(x, dy, bundle * p.k + k, bundle * p.c + c, shift, live, split, p)
    store_gradient(result, split, bundle, k, tap, c, live[0] & live[1], total, p)


def plan_weight_gemm(given: Nest, config: Config, chip: Chip) -> Plan:
    nest, parts = regroup(given) if config.fold else (given, None)
    tiling = tiling_of(nest, config)
    c, k, bundles = tiling.c, tiling.k, tiling.bundles
    tiles = bundles * ceil_div(k, config.rows) * ceil_div(c * nest.taps, config.columns)
    steps = ceil_div(nest.pixels, config.depth)
    split = split_of(nest, chip, tiles, steps, config.waves)
    x = view_of(nest.source, [source_walk(axis, False) for axis in nest.axes])
    largest = max(2 * nest.pixels, c * nest.taps, max(c, k) * bundles)
    product = WeightProduct(
        **vars(tiling),
        x=x,
        dy=view_of(nest.target, [target_walk(axis, False) for axis in nest.axes]),
        split=split,
        kernel=nest.kernel,
        dilation=tuple(axis.dilation for axis in nest.axes),
        pad=tuple(axis.pad for axis in nest.axes),
        pixels=nest.pixels,
        along_pixels=not nest.loads_vectors(c),
        wide=x.wide or largest >= INT32_LIMIT,
    )
    arguments = ("source", "target", split.tensor)
    blocks = tiles * split.count
    launch = Launch(weight_gemm, blocks, arguments, product, config.warps, config.stages)
    return Plan([launch]) + plan_sum(given, split, parts)

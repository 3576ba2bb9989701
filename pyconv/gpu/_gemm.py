"""Forward and backward-data as an implicit matrix product.

    rows: the pixels of one stride phase     columns: target channels     sum: taps and channels

The left matrix never exists: each step gathers its tile from the source. Groups too narrow for
the matrix units are merged into a bundle, whose right matrix is block-diagonal.
"""

# mypy: disable-error-code="import, no-untyped-def, no-untyped-call, untyped-decorator, assignment"

from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from ._config import Config
from ._epilogue import Finish, apply_epilogue, finish_of
from ._interpreter import factor, inline, trip_count
from ._launch import Launch, Plan, follow_previous
from ._nest import Nest, Triple, ceil_div
from ._pack import fold_filter, is_hole, reorder_filter, runs_of
from ._phases import (
    Window,
    phased,
    point_count,
    source_walk,
    spread_walk,
    tap_at,
    tap_count,
    taps_of,
    target_walk,
)
from ._view import INT32_LIMIT, View, below, digits, filter_view, load, store, view_of, widen


@dataclass(frozen=True)
class Tiling:
    """What this product shares with the weight gradient's."""

    bundles: int
    merge: int
    c: int  # of one bundle
    k: int
    rows: int
    columns: int
    depth: int
    tf32: bool


def tiling_of(nest: Nest, config: Config) -> Tiling:
    merge, tile = config.merge, (config.rows, config.columns, config.depth)
    return Tiling(nest.groups // merge, merge, nest.c * merge, nest.k * merge, *tile, nest.tf32)


@dataclass(frozen=True)
class Product(Tiling):
    source: View
    weight: View
    finish: Finish
    window: Window
    transposed: bool
    points: int
    flat: bool  # a step of the sum runs on from one tap's channels into the next's
    along_pixels: bool  # neighbouring threads load neighbouring pixels, not channels
    wide: bool
    runs: Triple  # of a folded filter
    run_k: int  # channels of each pixel in a run

    @property
    def column_blocks(self) -> int:
        return ceil_div(self.k, self.columns)

    @property
    def chunks(self) -> int:
        return ceil_div(self.c, self.depth)

    @property
    def has_holes(self) -> bool:
        return self.merge > 1 or bool(self.runs)


@dataclass(frozen=True)
class Chain:
    product: Product
    matrix: View
    outputs: int
    columns: int


@inline
def multiply_add(a, b, total, tf32: tl.constexpr):
    return tl.dot(factor(a), factor(b), total, input_precision=None if tf32 else "ieee")


@inline
def _term(step, lane, taps, p: tl.constexpr, depth: tl.constexpr, flat: tl.constexpr):
    """For the lanes of a step: the tap, its shift in the source, the channel, and the mask."""
    if flat:
        term = widen(step, p.wide) * depth + lane
        index, c = term // p.c, term % p.c
        live = index < tap_count(taps)
    else:
        index, c = step // p.chunks, widen(step % p.chunks, p.wide) * depth + lane
        live = below(c, p.c, depth)
    tap, shift = tap_at(index, taps, p.window)
    return tap, shift, c, live


@inline
def _source_tile(source, point, bundle, term, p: tl.constexpr):
    _, shift, c, live = term
    live &= below(point, p.points, p.rows)
    return load(source, p.source, point, shift, bundle * p.c + c, live)


@inline
def _weight_tile(weight, k, bundle, term, p: tl.constexpr):
    tap, _, c, live = term
    live &= below(k, p.k, p.columns)
    if p.merge > 1:
        live &= c // (p.c // p.merge) == k // (p.k // p.merge)
    if p.transposed:
        o, i = bundle * p.c + c, k % (p.k // p.merge) if p.merge > 1 else k
    else:
        o, i = bundle * p.k + k, c % (p.c // p.merge) if p.merge > 1 else c
    return load(weight, p.weight, o, tap, i, live), live


@inline
def without_holes(total, source, weight, point, k, bundle, taps, p: tl.constexpr):
    """Zero times NaN carries a NaN through a hole, to where no window does. So a tile that has one
    is made anew, term by term."""
    if tl.max(tl.max((total != total).to(tl.int32), 1), 0) > 0:
        total = tl.where(total == total, 0.0, 0.0)  # zeros in the same layout, for Gluon
        for step in tl.range(trip_count(tap_count(taps) * p.c), num_stages=1):
            term = _term(step, bundle * 0, taps, p, 1, True)
            a = _source_tile(source, point, bundle, term, p)
            b, live = _weight_tile(weight, k, bundle, term, p)
            if len(p.runs) > 0:
                live &= ~is_hole(b)
            total += tl.where(live, a.to(tl.float32) * b.to(tl.float32), 0.0)
    return total


@inline
def _tile(source, weight, point, k, bundle, taps, p: tl.constexpr):
    lane = tl.arange(0, p.depth)
    total = tl.zeros((p.rows, p.columns), tl.float32)
    steps = tl.cdiv(tap_count(taps) * p.c, p.depth) if p.flat else tap_count(taps) * p.chunks
    for step in range(trip_count(steps)):
        across = _term(step, lane[None, :], taps, p, p.depth, p.flat)
        down = _term(step, lane[:, None], taps, p, p.depth, p.flat)
        if p.along_pixels:
            a = _source_tile(source, point.T, bundle, down, p).T
        else:
            a = _source_tile(source, point, bundle, across, p)
        b, _ = _weight_tile(weight, k, bundle, down, p)
        total = multiply_add(a, b, total, p.tf32)
    if p.has_holes:
        total = without_holes(total, source, weight, point, k, bundle, taps, p)
    return total


@triton.jit
def implicit_gemm(source, weight, bias, residual, target, p: tl.constexpr):
    follow_previous()
    # Blocks that read the same pixels run together.
    block = widen(tl.program_id(0), p.wide)
    k = block % p.column_blocks * p.columns + tl.arange(0, p.columns)[None, :]
    block //= p.column_blocks
    bundle = block % p.bundles
    block //= p.bundles
    shift, taps = taps_of(block % p.window.phase_count, p.window)
    point = block // p.window.phase_count * p.rows + tl.arange(0, p.rows)[:, None]

    total = _tile(source, weight, point, k, bundle, taps, p)
    live = below(point, p.points, p.rows), below(k, p.k, p.columns)
    if len(p.runs) > 0:
        shift, channel = digits(k // p.run_k, p.runs), bundle * p.run_k + k % p.run_k
    else:
        channel = bundle * p.k + k
    total = apply_epilogue(total, bias, residual, p.finish, point, shift, channel, live)
    mask = live[0] & live[1]
    store(target, p.finish.target, point, shift, channel, mask, total, p.finish.accumulate)


@triton.jit
def chained_gemm(source, weight, bias, residual, matrix, target, chain: tl.constexpr):
    """Each finished tile of the convolution is at once a step of the product with the matrix."""
    follow_previous()
    p: tl.constexpr = chain.product
    block = widen(tl.program_id(0), p.wide)
    blocks = tl.cdiv(chain.outputs, chain.columns)
    output = block % blocks * chain.columns + tl.arange(0, chain.columns)[None, :]
    point = block // blocks * p.rows + tl.arange(0, p.rows)[:, None]
    has_point, has_output = below(point, p.points, p.rows), output < chain.outputs
    shift, taps = taps_of(block * 0, p.window)

    total = tl.zeros((p.rows, chain.columns), tl.float32)
    for step in range(p.bundles * p.column_blocks):
        bundle = step // p.column_blocks
        k = step % p.column_blocks * p.columns + tl.arange(0, p.columns)
        channel, has_k = bundle * p.k + k, below(k, p.k, p.columns)
        a = _tile(source, weight, point, k[None, :], bundle, taps, p)
        live = has_point, has_k[None, :]
        a = apply_epilogue(a, bias, residual, p.finish, point, shift, channel[None, :], live)
        b = load(matrix, chain.matrix, channel[:, None], shift, output, has_k[:, None] & has_output)
        total = multiply_add(tl.where(live[1], a, 0.0).to(b.dtype), b, total, p.tf32)
    mask = has_point & has_output
    store(target, p.finish.target, point, shift, output, mask, total, p.finish.accumulate)


def product_of(given: Nest, nest: Nest, config: Config, runs: Triple) -> Product:
    """`nest` is `given` after its filter has been packed."""
    walks = [source_walk(axis, nest.transposed) for axis in nest.axes]
    if runs:
        targets = [
            spread_walk(axis.target, run) for axis, run in zip(given.axes, runs, strict=True)
        ]
    else:
        targets = [target_walk(axis, nest.transposed) for axis in nest.axes]
    source, points = view_of(nest.source, walks), point_count(nest.n, walks)
    tiling = tiling_of(nest, config)
    c, k = tiling.c, tiling.k
    padded = ceil_div(c, config.depth) * config.depth
    return Product(
        **vars(tiling),
        source=source,
        weight=filter_view(nest.weight, nest.kernel),
        finish=finish_of(nest, targets),
        window=Window(tuple(phased(axis, nest.transposed) for axis in nest.axes)),
        transposed=nest.transposed,
        points=points,
        flat=nest.taps > 1 and 8 * padded > 9 * c,
        along_pixels=not nest.source.channels_last and walks[2].step == 1,
        wide=source.wide or max(points, c * nest.taps, max(c, k) * nest.groups) >= INT32_LIMIT,
        runs=runs,
        run_k=given.k,
    )


def _prepare_filter(nest: Nest, runs: Triple) -> tuple[Nest, Plan]:
    if runs:
        return fold_filter(nest, runs)
    # Tiles load fast along O or I. The matrix units take TF32 only along the sum.
    along_o, along_i = nest.weight.outer[-1][1] == 1, nest.weight.channels_last
    if nest.tf32 and nest.dtype == torch.float32 and nest.transposed and not along_o:
        return reorder_filter(nest, "ITO")
    return (nest, Plan()) if along_o or along_i else reorder_filter(nest, "OTI")


def plan_gemm(given: Nest, config: Config) -> Plan:
    runs = runs_of(given, config.fold) if config.fold else ()
    nest, packing = _prepare_filter(given, runs)
    p = product_of(given, nest, config, runs)
    inputs = ("source", "packed" if packing.launches else "weight", "bias", "residual")
    row_blocks, threads = ceil_div(p.points, p.rows), (config.warps, config.stages)
    if nest.matrix is None:
        blocks = row_blocks * p.window.phase_count * p.bundles * p.column_blocks
        return packing + Plan([Launch(implicit_gemm, blocks, (*inputs, "target"), p, *threads)])
    outputs = nest.matrix.channels[0][0]
    # Every further block of outputs repeats the convolution, so it is as wide as registers allow.
    columns = min(max(triton.next_power_of_2(outputs), 16), 64 if nest.float32_matrix else 256)
    chain = Chain(p, view_of(nest.matrix), outputs, columns)
    blocks = row_blocks * ceil_div(outputs, columns)
    launch = Launch(chained_gemm, blocks, (*inputs, "matrix", "target"), chain, *threads)
    return packing + Plan([launch])

"""Which tiles a block of `gemm` makes, and which taps go into each.

A block stays on its multiprocessor and takes every so-manieth tile. It makes all the stride phases
of a tile, since they differ in cost and read the same pixels. Only where that would leave
multiprocessors idle is each phase a tile of its own.

Padding is slower to load than pixels. So where there is much of it, a tile takes the same few
pixels of many images, and skips the taps that meet nothing else.
"""

# mypy: disable-error-code="import, no-untyped-def, no-untyped-call, untyped-decorator, assignment"

import itertools
import math
from dataclasses import dataclass

import triton.language as tl

from .._config import Config
from .._interpreter import inline
from .._launch import Chip
from .._nest import Nest, ceil_div
from .._phases import source_walk, taps_of
from .._view import Walk
from .boxes import Cover, strip_origin
from .shape import Pipeline, block_count, filter_parts, skips_taps

_MOST_ROUNDS_APART = 4  # with more, the source has left the L2 cache before the next phase
_LEAST_GAIN_APART = 1.08  # since the source is read more often


@dataclass(frozen=True)
class Schedule:
    tiles: int
    blocks: int
    column_blocks: int
    bundles: int
    sharers: int
    phases: int  # of one tile
    phase_tiles: int  # that start at the same phase
    load: float  # of the busiest block, in sums over the whole filter
    skipping: tuple[Walk | None, ...]  # through the source, along the axes that skip taps
    # A pointwise layer waits for memory, and the end of its source, which the kernel before it
    # wrote last, is still in the L2 cache.
    backwards: bool


def _load_apart(tiles: int, blocks: int, cover: Cover) -> float:
    """The first phases have the most taps, so the first block is the busiest."""
    counts = (map(len, axis.shifts) for axis in cover.window.axes)
    taps = [math.prod(each) for each in itertools.product(*counts)]
    return sum(taps[tile // tiles] for tile in range(0, tiles * len(taps), blocks)) / sum(taps)


def schedule_of(nest: Nest, config: Config, cover: Cover, q: Pipeline, chip: Chip) -> Schedule:
    parts, bundles = filter_parts(nest, config), nest.groups // config.merge
    tiles, slots = ceil_div(cover.strips, q.sharers) * parts, block_count(nest, config, q, chip)
    load, phases, times = ceil_div(tiles, slots), cover.window.phase_count, 1
    if not q.kept and load <= _MOST_ROUNDS_APART:
        apart = _load_apart(tiles, slots, cover)
        if apart * _LEAST_GAIN_APART < load:
            load, phases, times = apart, 1, phases
    walks = (source_walk(axis, nest.transposed) for axis in nest.axes)
    skipping = (
        walk if skips_taps(nest, q) and walk.leaves and axis.taps > 1 else None
        for walk, axis in zip(walks, cover.window.axes, strict=True)
    )
    return Schedule(
        tiles=tiles * times,
        blocks=min(slots, tiles * times),
        column_blocks=parts // bundles,
        bundles=bundles,
        sharers=q.sharers,
        phases=phases,
        phase_tiles=tiles,
        load=load,
        skipping=tuple(skipping),
        backwards=nest.taps == 1,
    )


@inline
def locate(tile, cover: tl.constexpr, s: tl.constexpr):
    """The column block, the bundle, the origins of the strips and the first phase. Tiles that read
    the same pixels are made at the same time."""
    phase, origins = 0, ()
    if s.tiles > s.phase_tiles:
        phase, tile = tile // s.phase_tiles, tile % s.phase_tiles
    if s.backwards:
        tile = s.phase_tiles - 1 - tile
    rest = tile // s.column_blocks
    for share in tl.static_range(s.sharers):
        origins += (strip_origin(rest // s.bundles * s.sharers + share, cover),)
    return tile % s.column_blocks, rest % s.bundles, origins, phase


@inline
def _reached(origins, axis: tl.constexpr, side: tl.constexpr, step: tl.constexpr):
    low, high = origins[0][axis], origins[0][axis]
    for share in tl.static_range(1, len(origins)):
        low, high = tl.minimum(low, origins[share][axis]), tl.maximum(high, origins[share][axis])
    return low * step, (high + side - 1) * step


@inline
def _meeting(low, high, count, walk: tl.constexpr, reach: tl.constexpr):
    """The range of the taps that meet the source, if the first reads it from `low` to `high`.
    One tap is left even if none does, so that a sum has steps."""
    if reach < 0:
        low, high = walk.size - 1 - high, walk.size - 1 - low
    step: tl.constexpr = max(reach, -reach)
    stop = tl.minimum(tl.cdiv(tl.maximum(walk.size - low, 1), step), count)
    return tl.minimum(tl.cdiv(tl.maximum(-high, 0), step), tl.maximum(stop - 1, 0)), stop


@inline
def taps_for(origins, phase, cover: tl.constexpr, s: tl.constexpr):
    """The taps of `taps_of`, without those that a tile skips."""
    window: tl.constexpr = cover.window
    _, taps = taps_of(tl.cast(phase, tl.int32), window)
    first, count, origin = (), (), ()
    for i in tl.static_range(3):
        start, stop, at = 0, taps[1][i], taps[2][i]
        if s.skipping[i] is not None:
            low, high = _reached(origins, i + 1, cover.sides[i + 1], s.skipping[i].step)
            start, stop = _meeting(low + at, high + at, stop, s.skipping[i], window.axes[i].reach)
        first += (taps[0][i] + start * window.axes[i].period,)
        count += (stop - start,)
        origin += (at + start * window.axes[i].reach,)
    return first, count, origin

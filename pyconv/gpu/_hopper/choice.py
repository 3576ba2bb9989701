"""Choosing among the few tiles that do well on this pipeline, by an estimate of their time.

Times are in cycles of a multiprocessor, and the constants were fitted on an H100.
"""

import itertools
import math
from collections.abc import Iterator

from .._config import Config
from .._launch import Chip
from .._nest import Nest, ceil_div, largest_divisor
from .._split import split_of
from .shape import applies, can_run, cut

_PRODUCTS_A_CYCLE = 2048
_BYTES_A_CYCLE = 72  # from the L2 cache
_MEMORY_BYTES_A_CYCLE = 1700  # for the whole chip
_WORKSPACE_BYTES_A_CYCLE = 700  # likewise: written, read again and summed
_TILE_CYCLES = 600  # to start a tile and to store it
_MAX_STAGES = 8
_MAX_PADDING = 1.25  # beyond it, the portable kernels win: they pad no pixels


def _tile(rows: int, columns: int, depth: int = 64, **rest: int) -> Config:
    return Config("tma", rows, columns, depth, rest.pop("warps", rows // 16), 2, **rest)


def _products(nest: Nest) -> Iterator[Config]:
    merge = largest_divisor(nest.groups, 32 // max(nest.c, nest.k))
    c, k = nest.c * merge, nest.k * merge
    if c % 32 or k % 32:
        return
    if c % 64 == 0:
        for rows, columns in (192, 128), (128, 256), (128, 128), (192, 64), (64, 128), (64, 64):
            yield _tile(rows, columns)
    columns = 32 if k % 64 else 64
    for length in range(2, min(256 // columns, 8) + 1):
        yield _tile(64, columns, 32, warps=8, merge=merge, fold=length)


def _weight_products(nest: Nest) -> Iterator[Config]:
    merge = largest_divisor(nest.groups, 64 // max(nest.c, nest.k))
    c, k = nest.c * merge, nest.k * merge
    if any(size % 64 and size != 32 for size in (c, k)):
        return
    # Narrower tiles need fewer splits, but often lose more than that in the L2 cache.
    heights = [128] + [64] * (k % 128 > 0)
    for rows, columns in itertools.product(heights, [128, 256] + [64] * (c % 128 > 0)):
        yield _tile(rows, columns, merge=merge)
    length, waves = 2 - nest.axes[1].target % 2, 1 + (nest.groups > 1)
    for rows in heights:
        yield _tile(
            rows, 64, 64 // length, merge=merge, fold=length, waves=waves if rows == 64 else 1
        )


def _cycles(given: Nest, config: Config, chip: Chip) -> float:
    nest, cover, q = cut(given, config)
    c, k, bundles = nest.c * config.merge, nest.k * config.merge, nest.groups // config.merge
    # Narrow products wait for their operands from shared memory.
    products = q.products * config.rows * max(q.columns, 36 + q.columns // 2) * q.depth
    step = max(products / _PRODUCTS_A_CYCLE, q.stage_bytes / _BYTES_A_CYCLE) * q.waves
    slots, taps = chip.multiprocessors * q.waves, nest.taps // cover.piece
    if nest.pass_ != "backward_weight":
        tiles = ceil_div(cover.strips, q.sharers) * bundles * ceil_div(k, q.columns)
        return ceil_div(tiles, slots) * (taps * ceil_div(c, q.depth) * step + _TILE_CYCLES)
    tiles = bundles * taps * ceil_div(k, config.rows) * ceil_div(c, q.columns)
    split = split_of(nest, chip, tiles, cover.strips, q.waves, direct=True)
    multiplying = ceil_div(tiles, slots) * (split.steps * step + _TILE_CYCLES)
    x_pixels = nest.n * math.prod(min(each.source, each.target * each.taps) for each in nest.axes)
    reading = 2 * bundles * (x_pixels * c + nest.pixels * k) / _MEMORY_BYTES_A_CYCLE
    summing = 4 * split.size * split.count / _WORKSPACE_BYTES_A_CYCLE
    return max(multiplying, reading) + min(multiplying, reading) / 8 + summing


def _pads_little(given: Nest, config: Config) -> bool:
    _, cover, _ = cut(given, config)
    return cover.strips * math.prod(cover.sides) <= _MAX_PADDING * math.prod(cover.points)


def configs_of(nest: Nest, chip: Chip) -> list[Config]:
    """The fastest first. There are none where the portable kernels do better."""
    configs = []
    for tile in (_weight_products if nest.pass_ == "backward_weight" else _products)(nest):
        if chip.has_tma and applies(nest, tile) and _pads_little(nest, tile):
            stages = cut(nest, tile)[2].stages_that_fit(chip)
            configs.append(tile._replace(stages=min(stages, _MAX_STAGES)))
    configs = [config for config in configs if can_run(nest, config, chip)]
    return sorted(configs, key=lambda config: _cycles(nest, config, chip))

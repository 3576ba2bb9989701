"""The tiles that may do well on this pipeline, in the order of their estimated times."""

import dataclasses
import itertools
import math
from collections.abc import Iterator

from .._config import Config
from .._launch import Chip
from .._nest import Nest, ceil_div, largest_divisor
from .._regroup import regroup
from .boxes import upright
from .copies import has_room, on_copies
from .cost import cycles_of
from .shape import TEAM_ROWS, applies, can_merge_pixels, can_run, cut
from .windows import by_windows

_MAX_STAGES = 8
_MAX_PADDING = 1.25  # beyond it, the portable kernels win: they pad no pixels
_LEAST_CHANNELS = 16  # below it too: they fill a step with several taps


def _tile(rows: int, columns: int, depth: int = 64, **rest: int) -> Config:
    return Config("tma", rows, columns, depth, rest.pop("warps", rows // 16), 2, **rest)


def _sides(size: int, *sides: int) -> list[int]:
    """Those that are more than half used, or else the least."""
    return [side for side in sides if side < 2 * size] or [min(sides)]


def _padded(size: int, side: int) -> int:
    return ceil_div(size, side) * side


def _depths(c: int, *sides: int) -> list[int]:
    """A shorter step must spare an eighth of the padded sum."""
    depths = _sides(c, *sides)[:1]
    for side in sides:
        if 8 * _padded(c, side) <= 7 * _padded(c, depths[-1]):
            depths.append(side)
    return depths


def _widths(size: int, *sides: int) -> list[int]:
    return _sides(size, *sides) if size > 32 else _sides(size, 32, 16)[:1]


def _double_widths(size: int) -> list[int]:
    """Of two products. A narrow second one is slow, and worth only the padding that it spares."""
    if size <= 128:
        return [side for side in (80, 96) if 64 < size <= side]
    return [*[320] * (size > 256), 192, *[160] * (_padded(size, 160) < _padded(size, 64))]


def _products(nest: Nest, c: int, k: int) -> Iterator[Config]:
    widths = _widths(k, 256, 128, 64) + _double_widths(k)
    for columns, depth in itertools.product(widths, _depths(c, 64, 32, 16)):
        yield from (_tile(192, columns, depth), _tile(128, columns, depth))
        yield _tile(64, columns, depth, warps=8)
    widths = _widths(k, 128, 64, *[32] * (0 < k % 64 <= 32)) + _double_widths(k)
    for columns, depth, rows in itertools.product(widths, _depths(c, 32, 16), (64, 128)):
        for length in range(2, min(256 // columns, 8) + 1):
            yield _tile(rows, columns, depth, warps=8, fold=length)


def _weight_products(nest: Nest, c: int, k: int) -> Iterator[Config]:
    """A longer strip has smaller boxes, so that its steps are as large."""
    height = upright(nest).axes[1].target
    even = math.gcd(height, 4 if c <= 32 else 2)
    length = even if even > 1 else largest_divisor(height, 7)
    depth = 64 if length == 1 else 32 if length <= 5 else 16
    widths = _widths(c, 256, 128, 64) + _double_widths(c)
    for rows, columns in itertools.product(_sides(k, 192, 128, 64), widths):
        if nest.taps == 1 or c >= 64:  # dy is loaded anew for each tap
            yield _tile(rows, columns)
        yield _tile(rows, columns, depth, fold=length, waves=1 + (rows == 64))
        if length > even:
            yield _tile(rows, columns, fold=1, waves=1 + (rows == 64))


def _with_stages(nest: Nest, tile: Config, chip: Chip) -> list[Config]:
    """The longest ring beside a filter that is kept, and the longest of all. A stage is given back
    a step late, so two would leave no load under way."""
    _, cover, q = cut(nest, tile, chip)
    if cover.excess > _MAX_PADDING:
        return []
    keeping, passing = (each.stages_that_fit(chip) for each in (q, dataclasses.replace(q, kept=0)))
    counts = dict.fromkeys(min(count, _MAX_STAGES) for count in (keeping, max(keeping, passing)))
    return [tile._replace(stages=count) for count in counts if count * tile.waves > 2]


def _timed_configs(nest: Nest, chip: Chip) -> dict[Config, float]:
    tiles, width = (_weight_products, 64) if nest.pass_ == "backward_weight" else (_products, 32)
    merge = largest_divisor(nest.groups, width // max(nest.c, nest.k))
    c, k = nest.c * merge, nest.k * merge
    is_reloaded = nest.pass_ == "backward_weight" and nest.taps > 1 and c >= TEAM_ROWS
    if not chip.has_tma or (min(c, k) < _LEAST_CHANNELS and not is_reloaded):
        return {}
    merged = (tile._replace(merge=merge) for tile in tiles(nest, c, k))
    return {
        config: cycles_of(nest, config, chip)
        for tile in merged
        if applies(nest, tile)
        for config in _with_stages(nest, tile, chip)
        if can_run(nest, config, chip)
    }


def configs_of(given: Nest, chip: Chip) -> list[Config]:
    """The fastest first. There are none where the portable kernels do better."""
    if not has_room(windowed := by_windows(given)):
        return []
    nest = on_copies(windowed)
    cycles = _timed_configs(nest, chip)
    for pixels in 2, 4:
        if pixels * nest.c <= TEAM_ROWS and can_merge_pixels(nest, pixels):
            widened = _timed_configs(regroup(nest, pixels * nest.c)[0], chip)
            cycles |= {config._replace(merge=pixels): each for config, each in widened.items()}
    return sorted(cycles, key=cycles.__getitem__)

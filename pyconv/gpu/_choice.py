"""Choosing a config: least padding, then enough blocks to fill the chip.

Depths, warps and stages are those that did best on Hopper for each kind of product.
"""

import math
from collections.abc import Iterable

from ._config import Config
from ._hopper.choice import configs_of
from ._hopper.copies import is_worth_copies
from ._hopper.windows import by_windows
from ._launch import Chip
from ._nest import Nest, ceil_div, largest_divisor
from ._pack import runs_of
from ._planner import can_fold, can_run, is_depthwise
from ._regroup import regroup
from ._strips import piece_of

_SIDES = (16, 32, 64, 128)


def _least_padding(size: int, sides: Iterable[int]) -> int:
    """The largest side whose padding is within an eighth of the least."""
    padded = {side: ceil_div(size, side) * side for side in sides}
    return max(side for side, total in padded.items() if 8 * total <= 9 * min(padded.values()))


def _side(size: int, limit: int = 128) -> int:
    """Each further tile loads the other matrix again, which costs as much as 32 of padding."""
    sides = [side for side in _SIDES if side <= limit]
    return min(sides, key=lambda side: ceil_div(size, side) * (side + 32))


def _merge(nest: Nest, width: int) -> int:
    return largest_divisor(nest.groups, width // max(nest.c, nest.k))


def _strip_length(nest: Nest) -> int:
    """A longer strip reuses more of a long filter row, and needs more registers."""
    width = nest.axes[2]
    step = width.stride if nest.transposed else 1
    short = 7 if nest.pass_ == "backward_weight" else 8  # its sums take registers too
    longest = short if width.taps <= 3 else 14 if width.taps < 16 else 20
    return min(
        range(step, longest + 1, step),
        key=lambda length: ceil_div(width.target, length) * (length + piece_of(nest) // 2 + 1),
    )


def _depthwise(nest: Nest) -> Config:
    """A thread has four channels under a short filter row, and two under a long one."""
    length, piece = _strip_length(nest), piece_of(nest)
    lanes = 128 * (4 if piece <= 3 else 2)
    if nest.source.channels_last and nest.groups > 1:
        # A weight gradient with fewer channels in a block has fewer splits to add up.
        widest = 32 if nest.pass_ == "backward_weight" else lanes // 8
        columns = min(_least_padding(nest.groups, (2, 4, 8, 16, 32, 64)), widest)
    else:
        lanes, columns = 128, 1
    config = Config("depthwise", lanes // columns, columns, length, stages=1)
    if nest.pass_ != "backward_weight":
        return config
    # Sums for all the filter rows spare loads, but each ends in a sum across the block.
    busy = nest.pixels * nest.groups >= 2**24 or piece <= 3
    rows = max(49 // piece, 1) if busy else 1
    is_strided = piece <= 3 and nest.axes[2].stride > 1  # and so has twice the loads in flight
    waves = 2 if is_strided and nest.source.channels_last else 4 if piece <= 7 else 3
    return config._replace(stages=min(rows, nest.axes[1].taps), waves=waves)


def _product(nest: Nest, chip: Chip) -> Config:
    merge, fold, k = _merge(nest, 32), 0, nest.k
    if can_fold(nest) and k * merge < 16:
        merge, fold = 1, 2 if k * math.prod(runs_of(nest, 2)) <= 64 else 1
        k *= math.prod(runs_of(nest, fold))
    c, k = nest.c * merge, k * merge
    config = Config("gemm", 128, _side(k), 16, merge=merge, fold=fold)
    if not nest.uses_matrix_units:
        config = config._replace(rows=64, columns=_side(k, 64))
    elif nest.matrix:
        depth = _side(c, 128 // nest.dtype.itemsize if nest.loads_vectors(c) else 16)
        config = config._replace(depth=depth, warps=8)
    elif nest.loads_vectors(c):
        # Little shared memory lets several blocks overlap a short sum with their stores.
        short = c * nest.taps <= 256 and config.columns == 128
        depth = _side(c, 128 // nest.dtype.itemsize // (1 + short))
        has_phases = nest.transposed and any(1 < axis.stride < axis.taps for axis in nest.axes)
        warps = 8 if config.columns == 128 and not short and not has_phases else 4
        config = config._replace(depth=depth, warps=warps)
    elif not nest.source.channels_last and c >= 32 and not fold:
        config = config._replace(depth=32)
    return _fill_chip(config, nest, k, chip)


def _fill_chip(config: Config, nest: Nest, k: int, chip: Chip) -> Config:
    pixels = nest.pixels // math.prod(runs_of(nest, config.fold) if config.fold else ())
    tiles = 1 if nest.matrix else nest.groups // config.merge * ceil_div(k, config.columns)
    blocks = ceil_div(pixels, config.rows) * tiles
    if config.warps == 4 or nest.matrix or blocks >= 2 * chip.multiprocessors:
        return config._replace(rows=64, warps=4) if blocks < chip.multiprocessors else config
    # Some multiprocessors would get two blocks and some one. Make it one each, or halve them.
    if k % 256 == 0 and nest.dtype.itemsize == 2 and 3 * blocks >= 4 * chip.multiprocessors:
        return config._replace(columns=256)
    columns = 64 if 2 * blocks < chip.multiprocessors else config.columns
    return config._replace(rows=64, columns=columns, warps=4)


def _weight_product(nest: Nest, chip: Chip) -> Config:
    if can_fold(nest) and nest.dtype.itemsize == 2:
        return _weight_product(regroup(nest)[0], chip)._replace(fold=1)
    merge = _merge(nest, 64 if nest.uses_matrix_units else 16)
    c, k = nest.c * merge, nest.k * merge
    width, depth = c * nest.taps, 128 // nest.dtype.itemsize
    config = Config("gemm", _side(k), _side(width), depth, merge=merge)
    if not nest.uses_matrix_units:
        return config._replace(rows=_side(k, 64), columns=_side(width, 64), depth=16, waves=4)
    if nest.tf32:  # its warp-group instruction would have both tiles transposed in shared memory
        return config._replace(rows=_side(k, 32), columns=_side(width), waves=3)
    if not nest.loads_vectors(c):
        return config._replace(columns=_side(width, 32), waves=6)
    if min(config.rows, config.columns) < 128:
        return config._replace(rows=_side(k, 64), columns=_side(width, 64), stages=4, waves=3)
    if nest.taps == 1:
        return config._replace(warps=8, stages=5)
    # A second block has the matrix units while the first works out addresses. With more tiles
    # than multiprocessors, smaller blocks even out the last wave.
    tiles = nest.groups // merge * ceil_div(k, 128) * ceil_div(width, 128)
    return config._replace(waves=2 if tiles <= chip.multiprocessors else 4)


def _fit_shared_memory(config: Config, nest: Nest, chip: Chip) -> Config:
    stage = (config.rows + config.columns) * config.depth * nest.dtype.itemsize
    fitting = max(chip.shared_bytes // stage, 1)
    return config._replace(stages=min(config.stages, fitting))


def default_config(nest: Nest, chip: Chip) -> Config:
    if is_depthwise(nest):
        return _depthwise(nest)
    boxed = configs_of(nest, chip) if is_worth_copies(by_windows(nest)) else []
    return boxed[0] if boxed else _portable(nest, chip)


def _portable(nest: Nest, chip: Chip) -> Config:
    choose = _weight_product if nest.pass_ == "backward_weight" else _product
    return _fit_shared_memory(choose(nest, chip), nest, chip)


def candidates(nest: Nest, chip: Chip) -> list[Config]:
    """The default first, and then other tiles of boxes, or neighbours of the portable choice."""
    best = default_config(nest, chip)
    if best.solver == "tma":
        return [*configs_of(nest, chip)[:10], _portable(nest, chip)]
    rows, columns, depth = best.rows, best.columns, best.depth
    changes: list[dict[str, int]] = [
        {},
        {"rows": rows // 2},
        {"rows": rows * 2},
        {"rows": rows * 2, "columns": columns // 2},
        {"rows": rows // 2, "columns": columns * 2},
        {"depth": depth // 2},
        {"warps": 12 - best.warps},
    ]
    if best.solver == "gemm":
        changes += [{"depth": depth * 2}, {"columns": columns * 2, "warps": 8}]
    else:
        changes += [{"stages": 1}, {"stages": nest.axes[1].taps}]
    if nest.pass_ == "backward_weight":
        changes += [{"waves": best.waves // 2}, {"waves": best.waves * 2}]
    configs = dict.fromkeys(best._replace(**change) for change in changes)  # type: ignore[arg-type]
    boxed = [] if is_depthwise(nest) else configs_of(nest, chip)[:2]
    return [*(config for config in configs if can_run(nest, config, chip)), *boxed]

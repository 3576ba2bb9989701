"""An estimate of a config's time, in cycles of a multiprocessor. It serves only to rank them.

The constants were fitted to some 2000 timings of 70 layers on an H200.
"""

import math

from .._config import Config
from .._launch import Chip
from .._nest import Nest, ceil_div
from .boxes import Cover
from .shape import TEAM_ROWS, Pipeline, block_count, cut, filter_parts, weight_blocks, weight_split

_PRODUCTS_A_CYCLE = 2048
_LOADED_BYTES_A_CYCLE = 70  # from the L2 cache
_STORED_BYTES_A_CYCLE = 24
_MEMORY_BYTES_A_CYCLE = 2300  # for the whole chip
_WORKSPACE_BYTES_A_CYCLE = 1150  # likewise: written, read again and summed
_LATENCY_CYCLES = 1800  # until a box lands
_ROW_CYCLES = 1.4  # at least, for the channels of one pixel in a box
_CUT_ROW_CYCLES = 2.2  # more, where the tensor's channels end inside the box
_RAGGED_FILTER_CYCLES = 0.03  # more for each weight, where rows straddle the L2 cache's lines
_STAGED_SUM_CYCLES = 0.1  # that a team takes to store a sum by way of a box
_DIRECT_SUM_CYCLES = 0.25  # and from its registers


def _overlapped(*times: float) -> float:
    """A little more than the longest, since none hides the others entirely."""
    return math.pow(sum(time**4 for time in times), 1 / 4)


def _row_cycles(width: int, channels: int) -> float:
    """The mean over the boxes of that width which cover the channels."""
    cut_off = _CUT_ROW_CYCLES * (channels % width > 0) / ceil_div(channels, width)
    return max(2 * width / _LOADED_BYTES_A_CYCLE, _ROW_CYCLES) + cut_off


def _multiplying(q: Pipeline) -> float:
    """For one step. Narrow products wait for their operands from shared memory."""
    columns = max(q.columns, 32 + q.columns // 2)
    return q.products * q.sharers * TEAM_ROWS * columns * q.depth / _PRODUCTS_A_CYCLE


def _waiting(q: Pipeline) -> float:
    return _LATENCY_CYCLES / (q.stages - 1)


def _product_cycles(nest: Nest, config: Config, cover: Cover, q: Pipeline, chip: Chip) -> float:
    c, k = nest.c * config.merge, nest.k * config.merge
    steps, row = nest.taps // cover.piece * ceil_div(c, q.depth), _row_cycles(q.depth, c)
    loading = config.rows * q.lefts * row
    if not q.kept:
        ragged = _RAGGED_FILTER_CYCLES * q.depth if c % 32 or k % 32 else 0
        loading += q.rights * q.columns * (row + ragged)
    sums = len(q.pairs) * TEAM_ROWS * q.columns * cover.window.phase_count  # of one team
    team = steps * _overlapped(_multiplying(q), _waiting(q)) + sums * _STAGED_SUM_CYCLES
    tiles = ceil_div(cover.strips, q.sharers) * filter_parts(nest, config)
    rounds = ceil_div(tiles, block_count(nest, config, q, chip))
    turns = ceil_div(rounds * q.sharers, q.teams)  # of the busiest team
    tile = _overlapped(
        max(steps * _multiplying(q), team * turns / rounds),
        steps * loading + 2 * sums * q.sharers / _STORED_BYTES_A_CYCLE,
        steps * _waiting(q),
    )
    return _overlapped(rounds * tile, _moving(nest))


def _weight_cycles(nest: Nest, config: Config, cover: Cover, q: Pipeline, chip: Chip) -> float:
    c, k = nest.c * config.merge, nest.k * config.merge
    pixel = q.lefts * q.sharers * _row_cycles(TEAM_ROWS, k) + q.rights * _row_cycles(q.columns, c)
    step = q.waves * _overlapped(_multiplying(q), q.depth * pixel, _waiting(q) / q.waves)
    tiles = math.prod(weight_blocks(nest, config, cover))
    split = weight_split(nest, config, cover, chip)
    storing = (
        TEAM_ROWS * _STAGED_SUM_CYCLES if q.staging_bytes else config.rows * _DIRECT_SUM_CYCLES
    )
    block = split.steps * step + len(q.pairs) * q.columns * storing
    summing = split.dtype.itemsize * split.size * split.count / _WORKSPACE_BYTES_A_CYCLE
    rounds = ceil_div(tiles, chip.multiprocessors * q.waves)
    return _overlapped(rounds * block, _moving(nest)) + summing


def _moving(nest: Nest) -> float:
    """The source and the target, once through memory."""
    read = nest.n * math.prod(min(each.source, each.target * each.taps) for each in nest.axes)
    return 2 * nest.groups * (read * nest.c + nest.pixels * nest.k) / _MEMORY_BYTES_A_CYCLE


def cycles_of(given: Nest, config: Config, chip: Chip) -> float:
    nest, cover, q = cut(given, config, chip)
    cycles = _weight_cycles if nest.pass_ == "backward_weight" else _product_cycles
    return cycles(nest, config, cover, q, chip)

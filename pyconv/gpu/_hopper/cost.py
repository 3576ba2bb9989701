"""An estimate of a config's time, in cycles of a multiprocessor. It serves only to rank them.

The constants were fitted to some 2500 timings of 140 layers on an H100. Fitted to two thirds of
the layers, they pick configs for the others that take 2% longer than the best, on average.
"""

import math

from .._config import Config
from .._launch import Chip
from .._nest import Nest, ceil_div, padded_row
from .boxes import Cover
from .shape import TEAM_ROWS, Pipeline, block_count, cut, filter_parts, weight_blocks, weight_split

_LINE = 64  # channels in a line of the L2 cache
_PRODUCTS_A_CYCLE = 2048
_LOADED_BYTES_A_CYCLE = 75  # from the L2 cache, while all multiprocessors load
_CROWDING = 0.57  # the time of a load goes with this power of how many do
_COLD_FILTER_BYTES = 8e6  # a filter this large comes from memory, and slows all loads
_COLD_SLOWDOWN = 0.42
_STORED_BYTES_A_CYCLE = 22.6
_MEMORY_BYTES_A_CYCLE = 2150  # for the whole chip
_WORKSPACE_BYTES_A_CYCLE = 890  # likewise: written, read again and summed
_LATENCY_CYCLES = 1780  # until a box lands
_ROW_CYCLES = 1.63  # at least, for the channels of one pixel in a box, up to a line of them
_STRADDLE_CYCLES = 1.43  # more, if they lie across two lines
_HALF_SECTOR_CYCLES = 2.2  # more, if rows start on odd multiples of 16 bytes
_CUT_ROW_CYCLES = 1.5  # more, where the tensor's channels end inside the box
_STAGED_SUM_CYCLES = 0.092  # that a team takes to store a sum by way of a box
_DIRECT_SUM_CYCLES = 0.069  # that a block takes, from its registers


def _overlapped(*times: float) -> float:
    """A little more than the longest, since none hides the others entirely."""
    return math.pow(sum(time**4 for time in times), 1 / 4)


def _row_cycles(width: int, channels: int, groups: int = 1) -> float:
    """The mean over the boxes of that width which cover a group's channels."""
    piece, alignment = min(width, _LINE), math.gcd(padded_row(channels * groups), _LINE)
    each = max(2 * piece / _LOADED_BYTES_A_CYCLE, _ROW_CYCLES)
    each += _STRADDLE_CYCLES * max(piece - alignment, 0) / _LINE
    each += _HALF_SECTOR_CYCLES * (alignment == 8)
    cut_off = _CUT_ROW_CYCLES * (channels % width > 0) / ceil_div(channels, width)
    return width / piece * each + cut_off


def _crowding(blocks: float, chip: Chip) -> float:
    return math.pow(min(blocks / chip.multiprocessors, 1), _CROWDING)


def _multiplying(q: Pipeline) -> float:
    """For one step. Narrow products wait for their operands from shared memory."""
    columns = max(q.columns, 32 + q.columns // 2)
    return q.products * q.sharers * TEAM_ROWS * columns * q.depth / _PRODUCTS_A_CYCLE


def _waiting(q: Pipeline) -> float:
    return _LATENCY_CYCLES / (q.stages - 1)


def _product_loading(nest: Nest, config: Config, q: Pipeline) -> float:
    """For one step."""
    c, k = nest.c * config.merge, nest.k * config.merge
    cycles = config.rows * q.lefts * _row_cycles(q.depth, c, nest.groups // config.merge)
    if not q.kept:
        rows, row = (q.depth, (q.columns, k)) if nest.transposed else (q.columns, (q.depth, c))
        cycles += q.rights * rows * _row_cycles(*row)
    coldness = 2 * math.prod(nest.filter_shape) * nest.taps / _COLD_FILTER_BYTES
    return cycles * (1 + _COLD_SLOWDOWN * min(coldness, 1) ** 2)


def _product_cycles(nest: Nest, config: Config, cover: Cover, q: Pipeline, chip: Chip) -> float:
    steps = nest.taps // cover.piece * ceil_div(nest.c * config.merge, q.depth)
    tiles = ceil_div(cover.strips, q.sharers) * filter_parts(nest, config)
    rounds = ceil_div(tiles, block_count(nest, config, q, chip))
    turns = ceil_div(rounds * q.sharers, q.teams)  # of the busiest team
    loading = _product_loading(nest, config, q) * _crowding(tiles / rounds, chip)
    sums = len(q.pairs) * TEAM_ROWS * q.columns * cover.window.phase_count  # of one team
    team = steps * _overlapped(_multiplying(q), _waiting(q)) + sums * _STAGED_SUM_CYCLES
    tile = _overlapped(
        max(steps * _multiplying(q), team * turns / rounds),
        steps * loading + 2 * sums * q.sharers / _STORED_BYTES_A_CYCLE,
        steps * _waiting(q),
    )
    return _overlapped(rounds * tile, _moving(nest))


def _weight_cycles(nest: Nest, config: Config, cover: Cover, q: Pipeline, chip: Chip) -> float:
    c, k, bundles = nest.c * config.merge, nest.k * config.merge, nest.groups // config.merge
    tiles, slots = math.prod(weight_blocks(nest, config, cover)), chip.multiprocessors * q.waves
    split = weight_split(nest, config, cover, chip)
    pixel = q.lefts * q.sharers * _row_cycles(TEAM_ROWS, k, bundles)
    pixel += q.rights * _row_cycles(q.columns, c, bundles)
    loading = q.depth * pixel * _crowding(tiles * split.count / q.waves, chip)
    step = q.waves * _overlapped(_multiplying(q), loading, _waiting(q) / q.waves)
    column = TEAM_ROWS * _STAGED_SUM_CYCLES if q.staging_bytes else config.rows * _DIRECT_SUM_CYCLES
    storing = len(q.pairs) * q.columns * column
    # The slots that the other splits leave take the tiles of the last one in turn.
    whole = split.count - 1
    turns = ceil_div(tiles, max(slots - whole * tiles, 1))
    last = turns * ((split.total - whole * split.steps) * step + storing)
    summing = split.dtype.itemsize * split.size * split.count / _WORKSPACE_BYTES_A_CYCLE
    return _overlapped(max(split.steps * step + storing, last), _moving(nest)) + summing


def _moving(nest: Nest) -> float:
    """The source and the target, once through memory."""
    read = nest.n * math.prod(min(each.source, each.target * each.taps) for each in nest.axes)
    return 2 * nest.groups * (read * nest.c + nest.pixels * nest.k) / _MEMORY_BYTES_A_CYCLE


def cycles_of(given: Nest, config: Config, chip: Chip) -> float:
    nest, cover, q = cut(given, config, chip)
    cycles = _weight_cycles if nest.pass_ == "backward_weight" else _product_cycles
    return cycles(nest, config, cover, q, chip)

"""An estimate of a config's time, in cycles of a multiprocessor. It serves only to rank them.

The constants were fitted to some 2500 timings of 140 layers on an H100. Fitted to two thirds of
the layers, they pick configs for the others that take 2% longer than the best, on average.
"""

import math

from .._config import Config
from .._launch import Chip
from .._nest import Nest, ceil_div
from .._phases import share_met
from .boxes import Cover
from .schedule import Schedule, schedule_of
from .shape import (
    TEAM_ROWS,
    Pipeline,
    cut,
    filter_alignment,
    share_inside,
    weight_blocks,
    weight_split,
)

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
_PADDING_ROW_CYCLES = 5.0  # more, for a line of padding
_UNLUCKY_TILES = 0.8
_STAGED_SUM_CYCLES = 0.07  # that a team takes to store a sum by way of a box
_STAGED_ROW_CYCLES = 2.0  # and for each row of the box
_DIRECT_SUM_CYCLES = 0.069  # that a block takes, from its registers


def _overlapped(*times: float) -> float:
    """A little more than the longest, since none hides the others entirely."""
    return math.pow(sum(time**4 for time in times), 1 / 4)


def _row_cycles(width: int, channels: int, groups: int = 1, lanes: int = 8) -> float:
    """The mean over the boxes of that width which cover a group's channels."""
    piece = min(width, _LINE)
    alignment = math.gcd(ceil_div(channels * groups, lanes) * lanes, _LINE)
    each = max(2 * piece / _LOADED_BYTES_A_CYCLE, _ROW_CYCLES)
    each += _STRADDLE_CYCLES * max(piece - alignment, 0) / _LINE
    each += _HALF_SECTOR_CYCLES * (alignment == 8)
    cut_off = _CUT_ROW_CYCLES * (channels % width > 0) / ceil_div(channels, width)
    return width / piece * each + cut_off


def _crowding(blocks: float, chip: Chip) -> float:
    return math.pow(min(blocks / chip.multiprocessors, 1), _CROWDING)


def _multiplying(q: Pipeline) -> float:
    """For one step. Narrow products wait for their operands from shared memory."""
    columns = sum(max(width, 32 + width // 2) for width in q.widths)
    return q.products * q.sharers * TEAM_ROWS * columns * q.depth / _PRODUCTS_A_CYCLE


def _waiting(q: Pipeline) -> float:
    return _LATENCY_CYCLES / (q.stages - 1)


def _padding_cycles(width: int, share: float) -> float:
    """For the mean row of a box, of which so much is padding."""
    return share * _PADDING_ROW_CYCLES * width / _LINE


def _share_taken(nest: Nest, cover: Cover, s: Schedule) -> float:
    """Of the steps, those that tiles do not skip. A tile's runs of strips lie side by side."""
    sides = *cover.sides[1:3], cover.sides[3] * ceil_div(s.sharers, cover.run)
    axes = zip(nest.axes, sides, s.skipping, strict=True)
    return math.prod(share_met(axis, nest.transposed, side) for axis, side, walk in axes if walk)


def _product_loading(nest: Nest, config: Config, q: Pipeline, taken: float) -> float:
    """For one step."""
    c, k = nest.c * config.merge, nest.k * config.merge
    row = _row_cycles(q.depth, c, nest.groups // config.merge)
    cycles = (
        config.rows * q.lefts * (row + _padding_cycles(q.depth, 1 - share_inside(nest) / taken))
    )
    lanes = filter_alignment(nest, config, q) or 8
    for width in () if q.kept else q.widths:
        rows, across, channels = (q.depth, width, k) if nest.transposed else (width, q.depth, c)
        cycles += q.rights * rows * _row_cycles(across, channels, lanes=lanes)
    coldness = 2 * math.prod(nest.filter_shape) * nest.taps / _COLD_FILTER_BYTES
    return cycles * (1 + _COLD_SLOWDOWN * min(coldness, 1) ** 2)


def _product_cycles(nest: Nest, config: Config, cover: Cover, q: Pipeline, chip: Chip) -> float:
    s = schedule_of(nest, config, cover, q, chip)
    taken, rounds = _share_taken(nest, cover, s), ceil_div(s.tiles, s.blocks)
    # The busiest block is likely to have a tile that skips nothing.
    load = s.load / rounds * (taken + (1 - taken) * _UNLUCKY_TILES / rounds)
    steps = load * nest.taps / cover.piece * ceil_div(nest.c * config.merge, q.depth)
    turns = ceil_div(rounds * q.sharers, q.teams)  # of the busiest team
    loading = _product_loading(nest, config, q, taken) * _crowding(s.tiles / rounds, chip)
    sums = len(q.pairs) * TEAM_ROWS * q.columns * s.phases  # of one team
    storing = sums * (_STAGED_SUM_CYCLES + _STAGED_ROW_CYCLES / q.staged)
    team = steps * _overlapped(_multiplying(q), _waiting(q)) + storing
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
    pixel += q.rights * sum(_row_cycles(width, c, bundles) for width in q.widths)
    pixel += q.rights * _padding_cycles(q.columns, 1 - share_inside(nest))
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

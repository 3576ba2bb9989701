"""An estimate of a config's time, in cycles of a multiprocessor. It serves only to rank them.

The constants were fitted to some 2500 timings of 140 layers on an H100. For those layers, they
pick configs that take 2% longer than the best that was timed, on average.
"""

import math

from .._config import Config
from .._launch import Chip
from .._nest import Nest, ceil_div
from .._phases import share_met
from .boxes import Cover, share_inside
from .schedule import Schedule, schedule_of
from .shape import TEAM_ROWS, Pipeline, cut, filter_alignment, weight_blocks, weight_split

_LINE = 64  # channels in a line of the L2 cache
_PRODUCTS_A_CYCLE = 1860  # of 2048
_LOADED_BYTES_A_CYCLE = 72  # from the L2 cache, while all multiprocessors load
_CROWDING = 0.58  # the time of a load goes with this power of how many do
_COLD_FILTER_BYTES = 8e6  # a filter this large comes from memory, and slows all loads
_COLD_SLOWDOWN = 0.3
_CACHED_BYTES = 2e7  # that all multiprocessors can share
_MEMORY_BYTES_A_CYCLE = 1620  # for the whole chip
_WORKSPACE_BYTES_A_CYCLE = 800  # likewise: written, read again and summed
_LATENCY_CYCLES = 1650  # until a box lands
_ROW_CYCLES = 1.5  # at least, for the channels of one pixel in a box, up to a line of them
_STRADDLE_CYCLES = 1.1  # more, if they lie across two lines
_HALF_SECTOR_CYCLES = 1.1  # more, if rows start on odd multiples of 16 bytes
_CUT_ROW_CYCLES = 1.25  # more, where the tensor's channels end inside the box
_STUB_CYCLES = 1.5  # more, for the short rows of a tile's narrow part
_FILLED_CYCLES = 0.03  # more, for each element outside the tensor
_EDGE_TAP = 1.8  # meets so many times the padding that the mean tap does
_STORED_ROWS = 1.8  # loaded rows take as long as one that is stored
_SUM_CYCLES = 0.075  # that a team takes to store a sum


def _overlapped(*times: float, power: int = 6) -> float:
    """A little more than the longest, since none hides the others entirely."""
    return math.pow(sum(time**power for time in times), 1 / power)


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


def _share_taken(nest: Nest, cover: Cover, s: Schedule) -> float:
    """Of the steps, those that tiles do not skip. A tile's runs of strips lie side by side."""
    sides = *cover.sides[1:3], cover.sides[3] * ceil_div(s.sharers, cover.run)
    axes = zip(nest.axes, sides, s.skipping, strict=True)
    return math.prod(share_met(axis, nest.transposed, side) for axis, side, walk in axes if walk)


def _product_loading(nest: Nest, config: Config, q: Pipeline, outside: float) -> float:
    """For one step, if so many of the source's pixels lie outside it."""
    c, k = nest.c * config.merge, nest.k * config.merge
    row = _row_cycles(q.depth, c, nest.groups // config.merge)
    cycles = config.rows * q.lefts * (row + outside * q.depth * _FILLED_CYCLES)
    if not q.kept:
        lanes = filter_alignment(nest, config, q) or 8
        for width in q.widths:
            rows, across, channels = (q.depth, width, k) if nest.transposed else (width, q.depth, c)
            cycles += q.rights * rows * _row_cycles(across, channels, lanes=lanes)
        has_stub = nest.transposed and q.columns > _LINE > q.widths[-1]
        cycles += q.rights * q.depth * (-k % q.columns * _FILLED_CYCLES + has_stub * _STUB_CYCLES)
    coldness = 2 * math.prod(nest.filter_shape) * nest.taps / _COLD_FILTER_BYTES
    return cycles * (1 + _COLD_SLOWDOWN * min(coldness, 1) ** 2)


def _product_cycles(nest: Nest, config: Config, cover: Cover, q: Pipeline, chip: Chip) -> float:
    s = schedule_of(nest, config, cover, q, chip)
    taken, rounds = _share_taken(nest, cover, s), ceil_div(s.tiles, s.blocks)
    taps = s.load / rounds * taken * nest.taps  # of one tile in the busiest block
    steps = taps / cover.piece * ceil_div(nest.c * config.merge, q.depth)
    turns = ceil_div(rounds * q.sharers, q.teams)  # of the busiest team
    outside = 1 - share_inside(nest) / taken / cover.excess
    loading = _product_loading(nest, config, q, outside) * _crowding(s.tiles / rounds, chip)
    sums = len(q.pairs) * TEAM_ROWS * q.columns * s.phases  # of one team
    stored_row = _STORED_ROWS * _row_cycles(q.staged, nest.k * config.merge)
    team = steps * _overlapped(_multiplying(q), _waiting(q)) + sums * _SUM_CYCLES
    tile = _overlapped(
        max(steps * _multiplying(q), team * turns / rounds),
        steps * loading + q.sharers * sums / q.staged * stored_row,
        steps * _waiting(q),
    )
    return _overlapped(rounds * tile, _moving(nest))


def _weight_loading(nest: Nest, config: Config, q: Pipeline) -> float:
    """For one step of the slowest block, whose tile has the last channels."""
    c, k, bundles = nest.c * config.merge, nest.k * config.merge, nest.groups // config.merge
    left = q.sharers * _row_cycles(TEAM_ROWS, k, bundles) + -k % config.rows * _FILLED_CYCLES
    right = sum(_row_cycles(width, c, bundles) for width in q.widths)
    right += (-c % q.columns + _EDGE_TAP * (1 - share_inside(nest)) * q.columns) * _FILLED_CYCLES
    return q.depth * (q.lefts * left + q.rights * right)


def _weight_cycles(nest: Nest, config: Config, cover: Cover, q: Pipeline, chip: Chip) -> float:
    tiles, slots = math.prod(weight_blocks(nest, config, cover)), chip.multiprocessors * q.waves
    split = weight_split(nest, config, cover, chip)
    loading = _weight_loading(nest, config, q) * _crowding(tiles * split.count / q.waves, chip)
    step = q.waves * _overlapped(_multiplying(q), loading, _waiting(q) / q.waves)
    storing = len(q.pairs) * TEAM_ROWS * q.columns * _SUM_CYCLES
    # The slots that the other splits leave take the tiles of the last one in turn.
    whole = split.count - 1
    turns = ceil_div(tiles, max(slots - whole * tiles, 1))
    last = turns * ((split.total - whole * split.steps) * step + storing)
    summing = split.dtype.itemsize * split.size * split.count / _WORKSPACE_BYTES_A_CYCLE
    # Taps along the depth read a frame one after another. In between, the cache may lose it.
    depth, *plane = nest.axes
    frame = 2 * nest.groups * nest.c * math.prod(axis.source for axis in plane)
    moving = _moving(nest, depth.taps / depth.stride if frame * split.count > _CACHED_BYTES else 1)
    return _overlapped(max(split.steps * step + storing, last), moving, power=3) + summing


def _moving(nest: Nest, readings: float = 1) -> float:
    """Through memory: the source so many times, and the target once."""
    read = nest.n * math.prod(min(each.source, each.target * each.taps) for each in nest.axes)
    elements = nest.groups * (max(readings, 1) * read * nest.c + nest.pixels * nest.k)
    return 2 * elements / _MEMORY_BYTES_A_CYCLE


def cycles_of(given: Nest, config: Config, chip: Chip) -> float:
    nest, cover, q = cut(given, config, chip)
    cycles = _weight_cycles if nest.pass_ == "backward_weight" else _product_cycles
    return cycles(nest, config, cover, q, chip)

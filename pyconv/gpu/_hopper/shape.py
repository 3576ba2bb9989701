"""The shape of a block's pipeline, and whether a config gives one that the chip can hold."""

import dataclasses
import math
from dataclasses import dataclass
from typing import ClassVar

import torch

from .._config import Config
from .._launch import Chip
from .._nest import Nest, ceil_div, padded_row
from .._regroup import can_regroup, regroup
from .._split import Parts, Split, split_of
from .._strips import Pairs
from .boxes import (
    MAX_SIDE,
    Cover,
    cover_of,
    flattened,
    has_boxes,
    share_inside,
    tap_stride,
    upright,
)

TEAM_ROWS = 64  # of the matrix units' instruction
_REGISTERS = 512  # of a multiprocessor, for each of a team's 128 threads
_STAGING_BYTES = 16 << 10  # for each team's stores: more would cost the ring a stage
_TOLL_PIXELS = 7  # of the sum, for each tile, take as long as one split's way through the workspace
_MUCH_PADDING = 0.05  # of the products
_PRODUCTS_FOR_A_COPY = 6e9  # of the filter
_SPARE_BYTES = 1 << 10  # for barriers and sums across a team; the driver takes as much for a block


def widths_of(columns: int) -> tuple[int, ...]:
    """Gluon's tiles are powers of two wide, so 192 columns are two products: 128 and 64."""
    wide = 1 << max(columns.bit_length() - 1, 0)
    return (wide, columns - wide) if columns > wide else (columns,)


@dataclass(frozen=True)
class Pipeline:
    LOADER_REGISTERS: ClassVar[int] = 32

    teams: int
    sharers: int  # teams that work on one tile: all, or one
    stages: int
    waves: int  # blocks on a multiprocessor
    columns: int
    depth: int
    lefts: int  # boxes of a step, for each sharer
    rights: int
    pairs: tuple[Pairs, ...]  # for each of a team's sums, its products as (left, right)
    left_transposed: bool
    right_transposed: bool
    staged: int = 0  # columns of a team's staging box
    staging_bytes: int = 0
    kept: int = 0  # steps of a tile, if their right boxes stay in shared memory for the next tiles

    @property
    def widths(self) -> tuple[int, ...]:
        return widths_of(self.columns)

    @property
    def products(self) -> int:
        return sum(map(len, self.pairs))

    @property
    def left_bytes(self) -> int:
        return 2 * self.depth * TEAM_ROWS * self.lefts * self.sharers

    @property
    def right_bytes(self) -> int:
        return 2 * self.depth * self.columns * self.rights

    @property
    def right_stages(self) -> int:
        return self.kept or self.stages

    @property
    def stage_bytes(self) -> int:
        return self.left_bytes + (0 if self.kept else self.right_bytes)

    @property
    def registers(self) -> int:
        """For each thread at the launch, when the loader counts as a team. It gives most back."""
        return min(_REGISTERS // self.waves // (self.teams + 1) // 8 * 8, 248)

    @property
    def team_registers(self) -> int:
        spare = self.registers * (self.teams + 1) - self.LOADER_REGISTERS
        return min(spare // self.teams // 8 * 8, 232)

    def stages_that_fit(self, chip: Chip) -> int:
        room = (chip.shared_bytes + _SPARE_BYTES) // self.waves - 2 * _SPARE_BYTES
        room -= self.teams * self.staging_bytes + self.kept * self.right_bytes
        return room // self.stage_bytes


def filter_parts(nest: Nest, config: Config) -> int:
    """Tiles of the same pixels, each with its own part of the filter."""
    return nest.groups // config.merge * ceil_div(nest.k * config.merge, config.columns)


def block_count(nest: Nest, config: Config, q: Pipeline, chip: Chip) -> int:
    """Blocks take tiles in turn, so a multiple of the parts leaves each block with one of them."""
    slots = chip.multiprocessors * q.waves
    return slots - slots % filter_parts(nest, config) if q.kept else slots


def _keeping_filter(nest: Nest, config: Config, q: Pipeline, chip: Chip) -> Pipeline:
    """All blocks would ask the same few lines of the L2 cache for a small filter, again and again,
    and wait for each other there. So it stays, if it fits beside the ring and few slots idle."""
    steps = nest.taps // q.rights * ceil_div(nest.c * config.merge, q.depth)
    keeping = dataclasses.replace(q, kept=steps)
    is_busy = 16 * block_count(nest, config, keeping, chip) >= 15 * chip.multiprocessors * q.waves
    return keeping if is_busy and keeping.stages_that_fit(chip) >= q.stages else q


def skips_taps(nest: Nest, q: Pipeline) -> bool:
    """See `schedule`. A filter that is kept has a place for every step."""
    return not q.kept and share_inside(nest) < 1 - _MUCH_PADDING


def filter_alignment(nest: Nest, config: Config, q: Pipeline) -> int:
    """The channels at which the rows of the filter's copy start, or 0 if it needs none. Rows that
    lie across lines of the cache load slowly, which a large layer has time to mend."""
    row = nest.filter_shape[1] * config.merge
    is_slow = row % 32 and not q.kept and nest.products > _PRODUCTS_FOR_A_COPY
    needs_copy = config.merge > 1 or tap_stride(nest) is None or is_slow
    return min(1 << (padded_row(row) - 1).bit_length(), 64) if needs_copy else 0


def can_merge_pixels(nest: Nest, count: int) -> bool:
    """For a dense weight gradient, `merge` counts pixels of a row: see `_regroup`."""
    is_sum = nest.pass_ == "backward_weight" and nest.axes[1].taps > 1
    return is_sum and has_boxes(nest) and can_regroup(nest, count * nest.c)


def with_merged_pixels(nest: Nest, config: Config) -> tuple[Nest, Config, Parts | None]:
    if not can_merge_pixels(nest, config.merge):
        return nest, config, None
    widened, parts = regroup(nest, config.merge * nest.c)
    return widened, config._replace(merge=1), parts


def weight_blocks(nest: Nest, config: Config, cover: Cover) -> tuple[int, int, int, int]:
    """The tiles of a weight gradient: over bundles, taps, rows and columns."""
    c, k = nest.c * config.merge, nest.k * config.merge
    sides = ceil_div(k, config.rows), ceil_div(c, config.columns)
    return nest.groups // config.merge, nest.taps // cover.piece, *sides


def weight_split(nest: Nest, config: Config, cover: Cover, chip: Chip) -> Split:
    tiles = math.prod(weight_blocks(nest, config, cover))
    toll = _TOLL_PIXELS * tiles // math.prod(cover.sides)
    return split_of(nest, chip, tiles, cover.strips, config.waves, toll)


def _stores_boxes(nest: Nest, config: Config, split: Split) -> bool:
    """Of a weight gradient. From registers, half precision would be stored 16 bytes at a time. The
    float32 of several splits gains as much from boxes as the ring loses by their room."""
    has_place = split.size or (tap_stride(nest) is not None and not split.accumulate)
    return bool(has_place) and config.merge == 1 and nest.c % 8 == 0 and split.count == 1


def _staging(config: Config, dtype: torch.dtype) -> tuple[int, int]:
    column = TEAM_ROWS * dtype.itemsize
    columns = min(*widths_of(config.columns), _STAGING_BYTES // column)
    return columns, columns * column


def cut(given: Nest, config: Config, chip: Chip) -> tuple[Nest, Cover, Pipeline]:
    nest = upright(given) if config.fold else flattened(given)
    teams, sharers = config.warps // 4, config.rows // TEAM_ROWS
    common = teams, sharers, config.stages, config.waves, config.columns, config.depth
    if nest.pass_ == "backward_weight":
        cover = cover_of(nest, config.depth, config.fold)
        sides = cover.length, len(cover.positions), cover.by_tap, True, False
        split = weight_split(nest, config, cover, chip)
        staging = _staging(config, split.dtype) if _stores_boxes(nest, config, split) else (0, 0)
        return nest, cover, Pipeline(*common, *sides, *staging)
    cover = cover_of(nest, TEAM_ROWS, config.fold)
    pairs = tuple(tuple((at, tap) for tap, at in each) for each in cover.by_pixel)
    sides = len(cover.positions), cover.piece, pairs, False, not nest.transposed
    q = Pipeline(*common, *sides, *_staging(config, nest.result_dtype))
    q = _keeping_filter(nest, config, q, chip)
    return nest, cover_of(nest, TEAM_ROWS, config.fold, skips_taps(nest, q)), q


def applies(nest: Nest, config: Config) -> bool:
    height, c, k = upright(nest).axes[1], nest.c * config.merge, nest.k * config.merge
    if nest.matrix or not has_boxes(nest) or nest.groups % config.merge:
        return False
    if nest.groups > config.merge and (c % 8 or k % 8):
        return False
    if config.fold and (height.stride > 1 or not 1 < height.taps <= 7 or config.fold > 8):
        return False
    if nest.pass_ == "backward_weight":
        return height.target % (config.fold or 1) == 0  # see cover_of
    if config.fold > 1 and height.target == 1:
        return False  # its descriptor has no height, at which to cut a strip off
    # A box is cut off at the tensor's last channel, but not at a group's or a stride phase's.
    cover, is_grouped = cover_of(nest, TEAM_ROWS, 0), nest.groups > config.merge
    overreads = (is_grouped or cover.source.pitch) and c % config.depth
    return not (overreads or ((is_grouped or cover.target.pitch) and k % config.columns))


def can_run(given: Nest, tile: Config, chip: Chip) -> bool:
    nest, config, _ = with_merged_pixels(given, tile)
    alone = nest.pass_ != "backward_weight"
    sides = *widths_of(config.columns), config.depth
    if not all(side.bit_count() == 1 and 16 <= side <= MAX_SIDE for side in sides):
        return False
    if config.warps not in (4, 8, 12) or config.waves > 1 + (config.warps == 4):
        return False
    if config.rows != 16 * config.warps and not (alone and config.rows == TEAM_ROWS):
        return False
    if not (chip.has_tma and applies(nest, config)):
        return False
    _, _, q = cut(nest, config, chip)
    # One instruction's sums must also fit the registers of the launch, with 32 more beside them.
    held = (
        len(q.pairs) * q.columns // 2 + 32 <= q.team_registers
        and q.widths[0] // 2 + 32 <= q.registers
    )
    return held and 2 <= q.stages <= q.stages_that_fit(chip)

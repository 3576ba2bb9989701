"""Depthwise backward-weight: each thread sums its strips of dy times x, for every tap."""

# mypy: disable-error-code="import, no-untyped-def, no-untyped-call, untyped-decorator, assignment"

from dataclasses import dataclass

import triton
import triton.language as tl

from ._config import Config
from ._interpreter import trip_count
from ._launch import Chip, Launch, Plan, follow_previous
from ._nest import Nest, ceil_div, largest_divisor
from ._phases import tap_at, taps_of
from ._split import Split, plan_sum, split_of, steps_of
from ._strips import Strips, add_products, load_run, strips_of, zero_sums
from ._view import View, below, store, view_of, widen


@dataclass(frozen=True)
class Correlation:
    strips: Strips
    dy: View
    split: Split
    pieces: int  # that one block has sums for
    piece_blocks: int


@triton.jit
def depthwise_weights(x, dy, result, c: tl.constexpr):
    follow_previous()
    s: tl.constexpr = c.strips
    block = widen(tl.program_id(0), s.wide)
    lane = block % s.column_blocks * s.columns + tl.arange(0, s.columns)
    block //= s.column_blocks
    first, split = block % c.piece_blocks * c.pieces, block // c.piece_blocks
    has_lane = below(lane, s.channels, s.columns)
    origin, taps = taps_of(block * 0, s.window)

    sums = zero_sums(c.pieces * s.piece, s)
    for step in range(trip_count(steps_of(split, c.split))):
        strip = (split * c.split.steps + step) * s.rows + tl.arange(0, s.rows)[:, None]
        mask = (strip < s.count) & has_lane[None, :]
        gradients = load_run(dy, c.dy, strip, origin, lane[None, :], mask, s.pixels)
        updated = ()
        for i in tl.static_range(c.pieces):
            if x is None:  # for the bias gradient
                inputs = (1.0,) * s.length
            else:
                shift = tap_at(first + i, taps, s.window)[1]
                inputs = load_run(x, s.source, strip, shift, lane[None, :], mask, s.positions)
            updated += add_products(sums, i * s.piece, gradients, inputs, s.by_tap)
        sums = updated

    result += split * c.split.size
    for i in tl.static_range(c.pieces * s.piece):
        piece = tap_at(first + i // s.piece, taps, s.window)[0]
        tap = piece[0], piece[1], piece[2] * s.piece + i % s.piece
        store(result, c.split.view, lane, tap, 0, has_lane, tl.sum(sums[i], 0), c.split.accumulate)


def plan_depthwise_weights(nest: Nest, config: Config, chip: Chip) -> Plan:
    s, targets = strips_of(nest, config)
    pieces = largest_divisor(nest.taps // s.piece, config.stages)
    piece_blocks = nest.taps // s.piece // pieces
    tiles = s.column_blocks * piece_blocks
    split = split_of(nest, chip, tiles, ceil_div(s.count, s.rows), config.waves)
    correlation = Correlation(s, view_of(nest.target, targets), split, pieces, piece_blocks)
    arguments = ("source", "target", split.tensor)
    launch = Launch(depthwise_weights, tiles * split.count, arguments, correlation, config.warps)
    return Plan([launch]) + plan_sum(nest, split)

"""Depthwise forward and backward-data: each thread makes one strip of the target."""

# mypy: disable-error-code="import, no-untyped-def, no-untyped-call, untyped-decorator, assignment"

from dataclasses import dataclass

import triton
import triton.language as tl

from ._config import Config
from ._epilogue import Finish, apply_epilogue, finish_of
from ._interpreter import trip_count
from ._launch import Launch, Plan, follow_previous
from ._nest import Nest, ceil_div
from ._pack import reorder_filter
from ._phases import tap_at, tap_count, taps_of
from ._strips import Strips, add_products, load_run, strips_of, zero_sums
from ._view import View, below, filter_view, store, widen


@dataclass(frozen=True)
class Filtering:
    strips: Strips
    weight: View
    finish: Finish
    unroll: int


@triton.jit
def depthwise(source, weight, bias, residual, target, f: tl.constexpr):
    follow_previous()
    s: tl.constexpr = f.strips
    block = widen(tl.program_id(0), s.wide)
    channel = block % s.column_blocks * s.columns + tl.arange(0, s.columns)[None, :]
    block //= s.column_blocks
    phase, taps = taps_of(block % s.window.phase_count, s.window)
    strip = block // s.window.phase_count * s.rows + tl.arange(0, s.rows)[:, None]
    live = below(strip, s.count, s.rows), below(channel, s.channels, s.columns)
    mask = live[0] & live[1]

    sums = zero_sums(s.length, s)
    for index in tl.range(trip_count(tap_count(taps)), loop_unroll_factor=f.unroll):
        piece, shift = tap_at(index, taps, s.window)
        tap = piece[0], piece[1], piece[2] * s.piece
        w = load_run(weight, f.weight, channel, tap, 0, mask, s.taps)
        x = load_run(source, s.source, strip, shift, channel, mask, s.positions)
        sums = add_products(sums, 0, w, x, s.by_pixel)
    for j in tl.static_range(s.length):
        at = phase[0], phase[1], j
        value = apply_epilogue(sums[j], bias, residual, f.finish, strip, at, channel, live)
        store(target, f.finish.target, strip, at, channel, mask, value, f.finish.accumulate)


def plan_depthwise(nest: Nest, config: Config) -> Plan:
    packing = Plan()
    if config.columns > 1 and nest.weight.outer[-1][1] != 1:
        nest, packing = reorder_filter(nest, "TIO")
    s, targets = strips_of(nest, config)
    weight = filter_view(nest.weight, nest.kernel)
    filtering = Filtering(s, weight, finish_of(nest, targets), config.stages)
    blocks = ceil_div(s.count, s.rows) * s.window.phase_count * s.column_blocks
    arguments = ("source", "packed" if packing.launches else "weight", "bias", "residual", "target")
    return packing + Plan([Launch(depthwise, blocks, arguments, filtering, config.warps)])

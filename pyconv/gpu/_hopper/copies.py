"""Copies of a source or a target that has no boxes: channels first, say, or with 255 channels.

A copy has its channels last, in rows that are padded to 16 bytes. No box reads the padding.
"""

# mypy: disable-error-code="import, no-untyped-def, no-untyped-call, untyped-decorator, assignment"

import dataclasses
import math
from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from .._launch import Launch, Part, Plan, follow_previous
from .._nest import Nest, Operand, ceil_div, padded_row
from .._view import View, Walk, below, load, store, view_of
from .boxes import channels_of, has_vectors

# What makes up for a copy. The portable kernels load such a tensor one element at a time, and run
# at a third of the speed, or less in the other passes.
_PRODUCTS_FOR_AN_ELEMENT = 200
_PRODUCTS_FOR_A_LAUNCH = 2e8
_TILE = 4096


@dataclass(frozen=True)
class Copy:
    origin: View
    result: View
    read: int  # channels; padding is moved too, so that the copy's side is in whole vectors
    written: int
    pixels: int
    rows: int
    columns: int


@triton.jit
def copy_pixels(origin, result, p: tl.constexpr):
    follow_previous()
    across = tl.cdiv(p.written, p.columns)
    pixel = tl.program_id(0) // across * p.rows + tl.arange(0, p.rows)[:, None]
    channel = tl.program_id(0) % across * p.columns + tl.arange(0, p.columns)[None, :]
    live = below(pixel, p.pixels, p.rows)
    values = load(origin, p.origin, pixel, (0, 0, 0), channel, live & (channel < p.read))
    store(result, p.result, pixel, (0, 0, 0), channel, live & (channel < p.written), values, False)


def _sizes(nest: Nest, role: str) -> tuple[list[int], int]:
    return [getattr(axis, role) for axis in nest.axes], channels_of(nest, role)


def _elements(nest: Nest, role: str) -> int:
    sizes, channels = _sizes(nest, role)
    return nest.n * math.prod(sizes) * padded_row(channels)


def _is_read(nest: Nest, role: str) -> bool:
    return role == "source" or nest.pass_ == "backward_weight"


def _dtype(nest: Nest, role: str) -> torch.dtype:
    return nest.dtype if _is_read(nest, role) else nest.result_dtype


def _copied(nest: Nest) -> list[str]:
    """A box that is stored ends on whole vectors, even past the last channel."""
    return [
        role
        for role in ("source", "target")
        if not has_vectors(getattr(nest, role))
        or (channels_of(nest, role) % 8 and not _is_read(nest, role))
    ]


def _operand(nest: Nest, role: str) -> Operand:
    sizes, channels = _sizes(nest, role)
    row = padded_row(channels)
    strides = tuple(row * math.prod(sizes[i + 1 :]) * (sizes[i] > 1) for i in range(3))
    return Operand(((nest.n, row * math.prod(sizes)),), ((row, 1),), strides)


def has_room(nest: Nest) -> bool:
    sizes = (_elements(nest, role) * _dtype(nest, role).itemsize for role in _copied(nest))
    return sum(sizes) <= nest.room


def is_worth_copies(nest: Nest) -> bool:
    """True also if none is needed."""
    roles = _copied(nest)
    is_forward = not nest.transposed and nest.pass_ != "backward_weight"
    rate = _PRODUCTS_FOR_AN_ELEMENT * (1 if is_forward else 2 / 3)
    cost = sum(rate * _elements(nest, role) + _PRODUCTS_FOR_A_LAUNCH for role in roles)
    # The portable kernels store well enough. They lose by loading each tap for few columns.
    gains = (nest.taps > 1 and nest.k <= 64) or any(_is_read(nest, role) for role in roles)
    return not roles or (nest.products > cost and gains)


def on_copies(nest: Nest) -> Nest:
    return dataclasses.replace(nest, **{role: _operand(nest, role) for role in _copied(nest)})  # type: ignore[arg-type]


def _launch(nest: Nest, role: str, *, back: bool) -> Launch:
    sizes, channels = _sizes(nest, role)
    walks, pixels = [Walk(size, size) for size in sizes], nest.n * math.prod(sizes)
    given, copy = (view_of(each, walks) for each in (getattr(nest, role), _operand(nest, role)))
    row = padded_row(channels)
    columns = min(triton.next_power_of_2(row), 64)
    tile = pixels, _TILE // columns, columns
    p = Copy(copy, given, row, channels, *tile) if back else Copy(given, copy, channels, row, *tile)
    names = (f"{role} copy", role) if back else (role, f"{role} copy")
    return Launch(copy_pixels, ceil_div(pixels, p.rows) * ceil_div(row, columns), names, p)


def plan_copies(nest: Nest, plan: Plan) -> Plan:
    """Around a plan for `on_copies(nest)`."""
    if not (roles := _copied(nest)):
        return plan
    names = {name: name for name in ("source", "weight", "bias", "residual", "target")}
    names |= {role: f"{role} copy" for role in roles}
    read = [role for role in roles if _is_read(nest, role) or nest.epilogue.accumulate]
    return Plan(
        [
            *(_launch(nest, role, back=False) for role in read),
            Part(plan, {role: (name, 0) for role, name in names.items()}),
            *(_launch(nest, role, back=True) for role in roles if not _is_read(nest, role)),
        ],
        {names[role]: (_elements(nest, role), _dtype(nest, role)) for role in roles},
    )

"""activation(sum + bias + residual), on a tile that is still in registers."""

# mypy: disable-error-code="import, no-untyped-def, no-untyped-call, untyped-decorator, assignment"

from collections.abc import Sequence
from dataclasses import dataclass

import triton.language as tl

from ._interpreter import inline
from ._nest import Nest
from ._view import View, Walk, load, view_of


@dataclass(frozen=True)
class Finish:
    bias: View | None
    residual: View | None
    activation: str | None
    negative_slope: float
    target: View
    accumulate: bool


def finish_of(nest: Nest, walks: Sequence[Walk]) -> Finish:
    return Finish(
        bias=view_of(nest.bias) if nest.bias else None,
        residual=view_of(nest.residual, walks) if nest.residual else None,
        activation=nest.epilogue.activation,
        negative_slope=nest.epilogue.negative_slope,
        target=view_of(nest.target, walks),
        accumulate=nest.epilogue.accumulate,
    )


@inline
def _activate(value, finish: tl.constexpr):
    # Comparisons rather than maxima, which may drop a NaN.
    if finish.activation == "relu":
        value = tl.where(value < 0, 0.0, value)
    elif finish.activation == "relu6":
        value = tl.where(value < 0, 0.0, tl.where(value > 6, 6.0, value))
    elif finish.activation == "leaky_relu":
        value = tl.where(value < 0, value * finish.negative_slope, value)
    elif finish.activation == "gelu":
        value = 0.5 * value * (1 + tl.erf(value * 0.7071067811865476))
    elif finish.activation == "silu":
        value = value / (1 + tl.exp(-value))
    elif finish.activation == "hardswish":
        value *= tl.where(value < -3, 0.0, tl.where(value > 3, 1.0, (value + 3) * (1 / 6)))
    elif finish.activation == "sigmoid":
        value = 1 / (1 + tl.exp(-value))
    return value


@inline
def apply_epilogue(value, bias, residual, finish: tl.constexpr, point, shift, channel, live):
    """`live` masks the points and the channels."""
    if bias is not None:
        value += load(bias, finish.bias, channel, (0, 0, 0), 0, live[1]).to(tl.float32)
    if residual is not None:
        mask = live[0] & live[1]
        value += load(residual, finish.residual, point, shift, channel, mask).to(tl.float32)
    return _activate(value, finish)

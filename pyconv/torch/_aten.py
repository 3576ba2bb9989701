"""The arguments of aten's convolution, and PyTorch's own kernels for them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.arguments import BACKWARD_DATA, BACKWARD_WEIGHT
from . import _private

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


def for_each_axis(value: Any, rank: int) -> Any:
    """aten lets a number, or a list of one, stand for every axis."""
    entries = tuple(value) if isinstance(value, (tuple, list)) else (value,)
    return entries * rank if len(entries) == 1 else entries


class Settings(NamedTuple):
    """The arguments that follow the tensors in pyconv's operators: aten's, and one more."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    transposed: bool
    output_padding: Sequence[int]
    groups: int
    algorithm: str = "auto"

    @property
    def of_aten(self) -> tuple[Any, ...]:
        return self[:-1]

    def per_axis(self, rank: int) -> "Settings":
        names = "stride", "padding", "dilation", "output_padding"
        return self._replace(**{name: for_each_axis(getattr(self, name), rank) for name in names})


# Taken before `enable` can replace them, so that calling them never comes back to pyconv.
cpu_forward = _private.cpu_kernel(_private.CONVOLUTION)
cpu_backward = _private.cpu_kernel("aten::convolution_backward")
_CUDNN_FLAGS = (False,) * 4  # which the CPU ignores


def forward(x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    return torch.convolution(x, w, bias, *Settings(*settings).of_aten)


def backward(dy: Tensor, x: Tensor, w: Tensor, needs: Sequence[bool], *settings: Any) -> Gradients:
    op = torch.ops.aten.convolution_backward.default
    results = op(dy, x, w, dy.shape[1:2], *Settings(*settings).of_aten, needs)
    dx, dw, db = (each if need else None for each, need in zip(results, needs, strict=True))
    return dx, dw, db


def own_result(pass_: int, x: Tensor, w: Tensor, dy: Tensor | None, settings: Settings) -> Any:
    """What PyTorch's CPU kernel gives for a pass, whether or not pyconv is enabled."""
    needs = [pass_ == BACKWARD_DATA, pass_ == BACKWARD_WEIGHT, False]
    if dy is None:
        return cpu_forward(x, w, None, *settings.of_aten, *_CUDNN_FLAGS)
    return cpu_backward(dy, x, w, None, *settings.of_aten, needs)[needs.index(True)]

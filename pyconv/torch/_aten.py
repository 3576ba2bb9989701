"""The arguments of aten's convolution, and PyTorch's own kernels for them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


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


def forward(x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    return torch.convolution(x, w, bias, *Settings(*settings).of_aten)


def backward(dy: Tensor, x: Tensor, w: Tensor, needs: Sequence[bool], *settings: Any) -> Gradients:
    op = torch.ops.aten.convolution_backward.default
    results = op(dy, x, w, dy.shape[1:2], *Settings(*settings).of_aten, needs)
    dx, dw, db = (each if need else None for each, need in zip(results, needs, strict=True))
    return dx, dw, db

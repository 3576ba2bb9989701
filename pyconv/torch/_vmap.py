"""vmap as one convolution: the mapped axis joins the batch, or else the groups."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._aten import Settings
from ._ops import convolution, convolution_backward, library


def _fold(tensor: Tensor, mapped: int | None, size: int, axis: int) -> Tensor:
    """Merges the mapped axis into `axis` as its outer part. A tensor without one is repeated."""
    if mapped is None:
        tensor, mapped = tensor.expand(size, *tensor.shape), 0
    return tensor.movedim(mapped, axis).flatten(axis, axis + 1)


def _unfold(tensor: Tensor, size: int, axis: int) -> Tensor:
    return torch.unflatten(tensor, axis, (size, tensor.shape[axis] // size))


def _with_more_groups(settings: Sequence[Any], size: int) -> Settings:
    given = Settings(*settings)
    return given._replace(groups=given.groups * size)


def _forward(
    info: Any, mapped: Any, x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any
) -> tuple[Tensor, int]:
    size = info.batch_size
    if mapped[1] is None and mapped[2] is None:
        return _unfold(convolution(_fold(x, mapped[0], size, 0), w, bias, *settings), size, 0), 0
    y = convolution(
        _fold(x, mapped[0], size, 1),
        _fold(w, mapped[1], size, 0),
        None if bias is None else _fold(bias, mapped[2], size, 0),
        *_with_more_groups(settings, size),
    )
    return _unfold(y, size, 1), 1


def _backward(
    info: Any, mapped: Any, dy: Tensor, x: Tensor, w: Tensor, needs: Sequence[bool], *settings: Any
) -> tuple[tuple[Tensor | None, ...], tuple[int | None, ...]]:
    size = info.batch_size
    gradients = convolution_backward(
        _fold(dy, mapped[0], size, 1),
        _fold(x, mapped[1], size, 1),
        _fold(w, mapped[2], size, 0),
        needs,
        *_with_more_groups(settings, size),
    )
    axes = tuple(axis if need else None for axis, need in zip((1, 0, 0), needs, strict=True))
    unfolded = [
        None if axis is None else _unfold(gradient, size, axis)
        for gradient, axis in zip(gradients, axes, strict=True)
    ]
    return tuple(unfolded), axes


torch.library.register_vmap(convolution, _forward, lib=library)
torch.library.register_vmap(convolution_backward, _backward, lib=library)

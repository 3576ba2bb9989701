"""The operators on a GPU. pyconv.gpu is imported when the first CUDA tensor arrives."""

import importlib.util
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._ops import Gradients, Settings, library, memory_format

_HAS_TRITON = importlib.util.find_spec("triton") is not None


def may_win(x: Tensor, w: Tensor, stride: Sequence[int], groups: int) -> bool:
    """A quick first look, which rules out most layers."""
    if not _HAS_TRITON:
        return False
    import pyconv.gpu._dispatch  # once it is loaded, the quickest form of import

    return pyconv.gpu._dispatch.may_win(x, w, stride, groups)


def wins(x: Tensor, w: Tensor, settings: Settings) -> bool:
    """Whether pyconv's kernels beat PyTorch's in any pass of a layer that `may_win`."""
    from ..gpu import _dispatch

    stride, padding, dilation, transposed, _, groups = settings
    return _dispatch.wins(x, w, stride, padding, dilation, transposed, groups)


def _in_order(result: Tensor | None, order: torch.memory_format) -> Tensor | None:
    """A compiled graph relies on the declared format, which cuDNN's choice need not match."""
    return None if result is None else result.contiguous(memory_format=order)


def _forward(x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Tensor | None:
    from ..gpu import _dispatch

    return _in_order(_dispatch.convolution(x, w, bias, *settings), memory_format(x, w))


def _backward(dy: Tensor, x: Tensor, w: Tensor, needs: Sequence[bool], *settings: Any) -> Gradients:
    from ..gpu import _dispatch

    dx, dw, db = _dispatch.convolution_backward(dy, x, w, *Settings(*settings), needs)
    order = memory_format(x, w)
    return _in_order(dx, order), _in_order(dw, order), db


library.impl("convolution", _forward, "CUDA")
library.impl("convolution_backward", _backward, "CUDA")

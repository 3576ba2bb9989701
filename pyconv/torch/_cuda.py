"""The operators on a GPU: each pass on pyconv.gpu or on PyTorch's own kernels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._gpu_choice import our_passes
from ._ops import Gradients, Settings, library, memory_format


def _run(pass_: str, tensors: dict[str, Tensor], shape: Any, settings: Settings) -> Tensor:
    from ..gpu._call import run, signature_for  # Triton loads only once a layer needs it

    stride, padding, dilation, _, _, groups = settings
    options = (None, False, "auto", None, stride, padding, dilation, groups)
    signature = signature_for(pass_, tensors, shape, options)
    return run(signature, signature.plan, tensors)


def _in_order(result: Tensor | None, order: torch.memory_format) -> Tensor | None:
    """A compiled graph relies on the declared format, which cuDNN's choice need not match."""
    return None if result is None else result.contiguous(memory_format=order)


def forward(x: Tensor, w: Tensor, bias: Tensor | None, *rest: Any) -> Tensor | None:
    settings, order = Settings(*rest), memory_format(x, w)
    if not our_passes(x, w, settings)[0]:
        return _in_order(torch.convolution(x, w, bias, *settings), order)
    tensors = {"x": x.contiguous(memory_format=order), "w": w}
    if bias is not None:
        tensors["bias"] = bias
    return _in_order(_run("forward", tensors, None, settings), order)


def _their_gradients(
    dy: Tensor, x: Tensor, w: Tensor, needs: Sequence[bool], settings: Settings
) -> Gradients:
    if not any(needs[:2]):
        return None, None, dy.sum((0, *range(2, dy.dim()))) if needs[2] else None
    results = torch.ops.aten.convolution_backward.default(dy, x, w, dy.shape[1:2], *settings, needs)
    dx, dw, db = (each if need else None for each, need in zip(results, needs, strict=True))
    return dx, dw, db


def backward(dy: Tensor, x: Tensor, w: Tensor, needs: Sequence[bool], *rest: Any) -> Gradients:
    settings, order = Settings(*rest), memory_format(x, w)
    _, our_dx, our_dw = our_passes(x, w, settings)
    our_dx, our_dw = our_dx and needs[0], our_dw and needs[1]
    if our_dx or our_dw:
        dy = dy.contiguous(memory_format=order)
    theirs = [needs[0] and not our_dx, needs[1] and not our_dw, needs[2]]
    dx, dw, db = _their_gradients(dy, x, w, theirs, settings)
    if our_dx:
        dx = _run("backward_data", {"dy": dy, "w": w}, x.shape, settings)
    if our_dw:
        out = torch.empty_like(w, memory_format=order)
        tensors = {"x": x.contiguous(memory_format=order), "dy": dy, "out": out}
        dw = _run("backward_weight", tensors, w.shape, settings)
    return _in_order(dx, order), _in_order(dw, order), db


library.impl("convolution", forward, "CUDA")
library.impl("convolution_backward", backward, "CUDA")

"""The operators on a GPU: each pass on pyconv.gpu or on PyTorch's own kernels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _aten
from ._aten import Gradients, Settings
from ._gpu_choice import our_passes
from ._ops import library
from ._strides import empty, in_format, memory_format


def _run(pass_: str, tensors: dict[str, Tensor], settings: Settings, **shape: Any) -> Tensor:
    from ..gpu._call import run, signature_for  # Triton loads only once a layer needs it

    stride, padding, dilation, _, _, groups, _ = settings
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    signature = signature_for(pass_, tensors, options | shape)
    return run(signature, signature.plan, tensors)


def _in_order(result: Tensor | None, order: torch.memory_format) -> Tensor | None:
    """A compiled graph relies on the declared format, which cuDNN's choice need not match."""
    return None if result is None else in_format(result, order)


def forward(x: Tensor, w: Tensor, bias: Tensor | None, *rest: Any) -> Tensor | None:
    settings = Settings(*rest)
    order = memory_format(x, w, settings)
    if not our_passes(x, w, settings)[0]:
        return _in_order(_aten.forward(x, w, bias, *settings), order)
    tensors = {"x": in_format(x, order), "w": w}
    if bias is not None:
        tensors["bias"] = bias
    return _in_order(_run("forward", tensors, settings), order)


def backward(dy: Tensor, x: Tensor, w: Tensor, needs: Sequence[bool], *rest: Any) -> Gradients:
    settings = Settings(*rest)
    order = memory_format(x, w, settings)
    _, our_dx, our_dw = our_passes(x, w, settings)
    our_dx, our_dw = our_dx and needs[0], our_dw and needs[1]
    if not (our_dx or our_dw):
        dx, dw, db = _aten.backward(dy, x, w, needs, *settings)
        return _in_order(dx, order), _in_order(dw, order), db
    dy, theirs = in_format(dy, order), [needs[0] and not our_dx, needs[1] and not our_dw, False]
    dx, dw, db = _aten.backward(dy, x, w, theirs, *settings) if any(theirs) else (None,) * 3
    if needs[2]:
        db = _run("backward_bias", {"dy": dy}, settings)
    if our_dx:
        dx = _run("backward_data", {"dy": dy, "w": w}, settings, input_shape=x.shape)
    if our_dw:
        out = empty(w.shape, w, order)
        tensors = {"x": in_format(x, order), "dy": dy, "out": out}
        dw = _run("backward_weight", tensors, settings, weight_shape=w.shape)
    return _in_order(dx, order), _in_order(dw, order), db


library.impl("convolution", forward, "CUDA")
library.impl("convolution_backward", backward, "CUDA")

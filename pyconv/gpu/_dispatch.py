"""aten's convolution and its backward, each pass on our kernels or on PyTorch's own.

A pass is ours if it should save more time on the device than the host spends on it in Python.
The saving is a rate for the kind of layer, times its products.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._call import run, signature_for
from ._depthwise import MAX_PIECE

# Microseconds saved for each 10^9 products in (forward, backward_data, backward_weight): the
# least that a layer of the kind saved on an H200, rounded down.
Rates = tuple[int, int, int]
_NEVER: Rates = (0, 0, 0)
_STEM: Rates = (40, 20, 8)

# What the host spends: on a layer's way here through autograd, and on each pass that we launch.
_LAYER_MICROSECONDS = 300
_PASS_MICROSECONDS = 40

# Each input size compiles kernels of its own, which never pays if sizes keep changing.
_MAX_SIZES = 4
_sizes_seen: dict[object, set[torch.Size]] = {}


def _depthwise_rates(w: Tensor, stride: Sequence[int], half: bool, channels_last: bool) -> Rates:
    taps = math.prod(w.shape[2:])
    if not channels_last:
        if w.dim() == 3:
            return 250, 400, 1500
        return (200, 450, 1000) if max(stride) == 1 else (0, 1500, 700)
    if w.dim() == 5:
        return 2000, 2000, 1500
    if taps <= 9:
        return (20, 150, 40) if half else _NEVER
    if taps <= 49:
        return (70, 170, 10) if half else (250, 250, 3000)
    return 800, 800, 1000


def _rates(
    x: Tensor, w: Tensor, stride: Sequence[int], dilation: Sequence[int], groups: int
) -> Rates:
    k, c, *kernel = w.shape
    half = x.dtype in (torch.float16, torch.bfloat16)
    if not (half or x.dtype == torch.float32) or max(dilation) > 1 or min(kernel[-2:]) < 3:
        return _NEVER
    if c == 1 and k == groups >= 32 and max(stride) <= 2 and kernel[-1] <= MAX_PIECE:
        return _depthwise_rates(w, stride, half, _is_channels_last(x, w))
    is_stem = groups == 1 and c == 3 and 32 <= k <= 128 and len(kernel) == 2 and max(stride) <= 4
    return _STEM if is_stem and half else _NEVER


def _is_channels_last(x: Tensor, w: Tensor) -> bool:
    return x.dim() > 3 and (x.stride(1) == 1 or w.stride(1) == 1)


def _savings(
    x: Tensor,
    w: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    groups: int,
) -> list[float]:
    """Microseconds for each pass, by plain arithmetic on sizes, which torch.compile can trace."""
    rates = _NEVER if transposed else _rates(x, w, stride, dilation, groups)
    products = x.shape[0] * w.numel() if x.shape[1] == w.shape[1] * groups else 0
    for axis in range(x.dim() - 2):
        padded = x.shape[axis + 2] + 2 * padding[axis]
        products *= max(padded - w.shape[axis + 2], -1) // max(stride[axis], 1) + 1
    return [rate * products / 1e9 for rate in rates]


def _is_like_measured(device: torch.device) -> bool:
    return torch.version.hip is None and torch.cuda.get_device_capability(device)[0] >= 8


def may_win(x: Tensor, w: Tensor, stride: Sequence[int], groups: int) -> bool:
    """A rough `wins`, before autocast, that is quick enough for every layer."""
    shape = w.shape
    if len(shape) < 3 or shape[1] != (3 if groups == 1 else 1):
        return False
    half = x.dtype != torch.float32 or torch.is_autocast_enabled("cuda")
    last = _is_channels_last(x, w)
    rates = _STEM if groups == 1 else _depthwise_rates(w, stride, half, last)
    rate = sum(rates) if torch.is_grad_enabled() else rates[0]
    needed = _LAYER_MICROSECONDS * 1e9 * shape[1] * groups * math.prod(stride)
    return bool(rate * x.numel() * w.numel() >= needed)


def wins(x: Tensor, w: Tensor, *settings: Any) -> bool:
    """Whether the layer should come here. `settings` are stride, padding, dilation, transposed
    and groups."""
    y, dx, dw = _savings(x, w, *settings)
    if torch.is_grad_enabled():
        y += (dx if x.requires_grad else 0) + (dw if w.requires_grad else 0)
    return bool(y >= _LAYER_MICROSECONDS) and _is_like_measured(x.device)


def _our_passes(x: Tensor, w: Tensor, *settings: Any) -> list[bool]:
    stride, padding, dilation, transposed, _, groups = settings
    savings = _savings(x, w, stride, padding, dilation, transposed, groups)
    passes = [saving >= _PASS_MICROSECONDS for saving in savings]
    if any(passes):
        sizes = _sizes_seen.setdefault((w.shape, *stride), set())
        if len(sizes) < _MAX_SIZES:
            sizes.add(x.shape)
        if x.shape not in sizes:
            return [False] * 3
    return passes


def _memory_format(x: Tensor, w: Tensor) -> torch.memory_format:
    if not _is_channels_last(x, w):
        return torch.contiguous_format
    return torch.channels_last if x.dim() == 4 else torch.channels_last_3d


def _run(pass_: str, tensors: dict[str, Tensor], shape: Any, settings: Sequence[Any]) -> Tensor:
    stride, padding, dilation, _, _, groups = settings
    options = (None, False, "auto", None, stride, padding, dilation, groups)
    signature = signature_for(pass_, tensors, shape, options)
    return run(signature, signature.plan, tensors)


def convolution(x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """`settings` are stride, padding, dilation, transposed, output_padding and groups."""
    if not _our_passes(x, w, *settings)[0]:
        return torch.convolution(x, w, bias, *settings)
    tensors = {"x": x.contiguous(memory_format=_memory_format(x, w)), "w": w}
    return _run("forward", tensors if bias is None else tensors | {"bias": bias}, None, settings)


def convolution_backward(
    dy: Tensor, x: Tensor, w: Tensor, *arguments: Any
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """`arguments` are the settings, and then which of dx, dw and db are needed."""
    *settings, needs = arguments
    _, our_dx, our_dw = _our_passes(x, w, *settings)
    our_dx, our_dw = our_dx and needs[0], our_dw and needs[1]
    theirs = [needs[0] and not our_dx, needs[1] and not our_dw, needs[2]]
    order = _memory_format(x, w)
    if our_dx or our_dw:
        dy = dy.contiguous(memory_format=order)
    dx = dw = db = None
    if any(theirs[:2]):
        backward = torch.ops.aten.convolution_backward.default
        results = backward(dy, x, w, dy.shape[1:2], *settings, theirs)
        dx, dw, db = (each if need else None for each, need in zip(results, theirs, strict=True))
    elif needs[2]:
        db = dy.sum((0, *range(2, dy.dim())))
    if our_dx:
        dx = _run("backward_data", {"dy": dy, "w": w}, x.shape, settings)
    if our_dw:
        out = torch.empty_like(w, memory_format=order)
        tensors = {"x": x.contiguous(memory_format=order), "dy": dy, "out": out}
        dw = _run("backward_weight", tensors, w.shape, settings)
    return dx, dw, db

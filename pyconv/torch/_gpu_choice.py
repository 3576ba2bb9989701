"""Which passes of a layer run on pyconv.gpu, and which on PyTorch's own kernels.

A pass is ours if it should save more time on the device than the host spends on it in Python.
The saving is a rate for the kind of layer, times its products.
"""

import importlib.util
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ._aten import Settings

_HAS_TRITON = importlib.util.find_spec("triton") is not None

# Microseconds saved for each 10^9 products in (forward, backward_data, backward_weight): the
# least that a layer of the kind saved on an H200, rounded down.
Rates = tuple[int, int, int]
_NEVER: Rates = (0, 0, 0)
_STEM: Rates = (40, 20, 8)
_MAX_ROW = 32  # taps that the depthwise kernels keep in registers at once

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
    if c == 1 and k == groups >= 32 and max(stride) <= 2 and kernel[-1] <= _MAX_ROW:
        return _depthwise_rates(w, stride, half, _is_channels_last(x, w))
    is_stem = groups == 1 and c == 3 and 32 <= k <= 128 and len(kernel) == 2 and max(stride) <= 4
    return _STEM if is_stem and half else _NEVER


def _is_channels_last(x: Tensor, w: Tensor) -> bool:
    return x.dim() > 3 and (x.stride(1) == 1 or w.stride(1) == 1)


def _savings(x: Tensor, w: Tensor, settings: Settings) -> list[float]:
    """Microseconds for each pass, by plain arithmetic on sizes, which torch.compile can trace."""
    stride, padding, dilation, transposed, _, groups = settings[:6]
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
    if not _HAS_TRITON or len(shape) < 3 or shape[1] != (3 if groups == 1 else 1):
        return False
    half = x.dtype != torch.float32 or torch.is_autocast_enabled("cuda")
    last = _is_channels_last(x, w)
    rates = _STEM if groups == 1 else _depthwise_rates(w, stride, half, last)
    rate = sum(rates) if torch.is_grad_enabled() else rates[0]
    needed = _LAYER_MICROSECONDS * 1e9 * shape[1] * groups * math.prod(stride)
    return bool(rate * x.numel() * w.numel() >= needed)


def wins(x: Tensor, w: Tensor, settings: Settings) -> bool:
    """Whether a layer that `may_win` should go through pyconv's operators."""
    y, dx, dw = _savings(x, w, settings)
    if torch.is_grad_enabled():
        y += (dx if x.requires_grad else 0) + (dw if w.requires_grad else 0)
    return bool(y >= _LAYER_MICROSECONDS) and _is_like_measured(x.device)


def our_passes(x: Tensor, w: Tensor, settings: Settings) -> list[bool]:
    passes = [saving >= _PASS_MICROSECONDS for saving in _savings(x, w, settings)]
    if any(passes):
        sizes = _sizes_seen.setdefault((w.shape, *settings.stride), set())
        if len(sizes) < _MAX_SIZES:
            sizes.add(x.shape)
        if x.shape not in sizes:
            return [False] * 3
    return passes

"""Which passes of a layer run on pyconv.gpu, and which on PyTorch's own kernels.

A layer is ours if it should save more time on the device than the host spends on it in Python.
The saving is a rate for the kind of layer, times its products, and is worked out once for a shape.
"""

import functools
import importlib.util
import itertools
import math
import sys
from collections.abc import Sequence
from operator import itemgetter
from typing import Literal

import torch
from torch import Tensor
from torch.compiler import is_compiling

from ._aten import Settings

_HAS_TRITON = importlib.util.find_spec("triton") is not None

# Microseconds saved for each 10^9 products in (forward, backward_data, backward_weight): the
# least that a layer of the kind saved on an H100 or H200, rounded down.
Rates = tuple[int, int, int]
_NEVER: Rates = (0, 0, 0)
_STEM: Rates = (40, 20, 8)
_MAX_ROW = 32  # taps that the depthwise kernels keep in registers at once

# What a layer must save. A step may be waiting for the host, so this is several times what the
# host spends on the way here. The replay of a CUDA graph costs only a further launch.
_EAGER_MICROSECONDS = 500
_GRAPH_MICROSECONDS = 3
# A stem is so much of its model's work that its saving says less about who is waiting.
_STEM_MARGIN = 2

# On Hopper, a pointwise layer of at least so many products saves a microsecond in each pass.
_POINTWISE_PRODUCTS = 2e8

# Each input size compiles kernels of its own, which never pays if sizes keep changing.
_MAX_SIZES = 4
_sizes_seen: dict[object, set[torch.Size]] = {}

Ints = tuple[int, ...]
# The elements of x under which `wins` takes no eager call, of any type or memory order: with
# gradients, and without. False if it takes none in a graph either.
LeastSizes = tuple[int, int] | Literal[False]
_ONLY_IN_GRAPHS_THAT_TRAIN: tuple[LeastSizes, LeastSizes] = False, (sys.maxsize, sys.maxsize)
_Geometry = tuple[Ints, Ints | str, Ints, int]  # stride, padding, dilation, groups
_HALVES = torch.float16, torch.bfloat16


def _depthwise_rates(kernel: Ints, stride: Ints, half: bool, channels_last: bool) -> Rates:
    taps = math.prod(kernel)
    if not channels_last:
        if len(kernel) == 1:
            return 250, 400, 1500
        return (200, 450, 1000) if max(stride) == 1 else (0, 1500, 700)
    if len(kernel) == 3:
        return 2000, 2000, 1500
    if taps <= 9:
        return (20, 150, 15) if half else _NEVER
    if taps <= 49:
        return (70, 260, 10) if half else (250, 250, 3000)
    return 800, 800, 1000


def _rates(w: Ints, stride: Ints, groups: int, dtype: torch.dtype, channels_last: bool) -> Rates:
    k, c, kernel = w[0], w[1], w[2:]
    half = dtype in _HALVES
    if not (half or dtype == torch.float32) or min(kernel[-2:]) < 3 or min(stride) < 1:
        return _NEVER
    if c == 1 and k == groups >= 32 and max(stride) <= 2 and kernel[-1] <= _MAX_ROW:
        return _depthwise_rates(kernel, stride, half, channels_last)
    is_stem = groups == 1 and c == 3 and 32 <= k <= 128 and len(kernel) == 2 and max(stride) <= 4
    return _STEM if is_stem and half else _NEVER


def _eager_microseconds(w: Ints) -> float:
    return _EAGER_MICROSECONDS * (_STEM_MARGIN if w[1] > 1 else 1)


def _is_like_measured(device: torch.device) -> bool:
    is_nvidia = _HAS_TRITON and torch.version.hip is None
    return is_nvidia and torch.cuda.get_device_capability(device)[0] >= 8


@functools.cache
def _has_tma(device: torch.device) -> bool:
    if not (_is_like_measured(device) and torch.cuda.get_device_capability(device) == (9, 0)):
        return False
    from ..gpu._launch import chip_of  # loads Triton

    return chip_of(device).has_tma


def _work_out_savings(
    x: Ints, w: Ints, settings: _Geometry, dtype: torch.dtype, last: bool
) -> list[float]:
    """Microseconds for each pass, by plain arithmetic on sizes, which torch.compile can trace."""
    stride, padding, dilation, groups = settings
    if len(x) != len(stride) + 2 or len(w) != len(x) or x[1] != w[1] * groups or max(dilation) > 1:
        return [0, 0, 0]
    if (rates := _rates(w, stride, groups, dtype, last)) == _NEVER:
        return [0, 0, 0]
    products = x[0] * math.prod(w)
    for axis, step in enumerate(stride):
        size, taps = x[axis + 2], w[axis + 2]
        pads = (taps - 1) * (padding == "same") if isinstance(padding, str) else 2 * padding[axis]
        products *= max(size + pads - taps, -1) // max(step, 1) + 1
    return [rate * products / 1e9 for rate in rates]


_recall_savings = functools.lru_cache(maxsize=1024)(_work_out_savings)


def _pointwise_savings(x: Tensor, w: Tensor, settings: _Geometry, dtype: torch.dtype) -> int:
    (k, c, _, _), (stride, padding, _, groups) = w.shape, settings
    is_product = groups == 1 and stride == (1, 1) and padding in ((0, 0), "same", "valid")
    has_boxes = dtype in _HALVES and x.stride(1) == 1 and not (c % 8 or k % 8) and min(c, k) > 8
    is_large = x.numel() * k >= _POINTWISE_PRODUCTS
    return int(is_product and has_boxes and is_large and x.shape[1] == c and _has_tma(x.device))


def _savings(x: Tensor, w: Tensor, settings: _Geometry) -> list[float]:
    dtype = x.dtype
    if dtype == torch.float32 and torch.is_autocast_enabled("cuda"):
        dtype = torch.float16  # or bfloat16, which is as fast
    if x.dim() == 4 and w.shape[2:] == (1, 1) and not is_compiling():
        return [_pointwise_savings(x, w, settings, dtype)] * 3
    last = x.dim() > 3 and (x.stride(1) == 1 or w.stride(1) == 1)
    savings = _work_out_savings if is_compiling() else _recall_savings
    return savings(x.shape, w.shape, settings, dtype, last)


def _has_room(x: Tensor, w: Tensor, stride: Sequence[int]) -> bool:
    sizes = _sizes_seen.setdefault((w.shape, *stride), set())
    if len(sizes) < _MAX_SIZES:
        sizes.add(x.shape)
    return x.shape in sizes


def least_sizes(w: Ints, stride: Ints, groups: int) -> tuple[LeastSizes, LeastSizes]:
    """For a layer in evaluation and in training. Most layers get the same objects, which so stay
    in the host's caches."""
    if w[2:] == (1, 1):
        return _ONLY_IN_GRAPHS_THAT_TRAIN
    kinds = itertools.product((torch.float16, torch.float32), (False, True))
    rates = [_rates(w, stride, groups, dtype, last) for dtype, last in kinds]
    if not any(map(any, rates)):
        return False, False
    products = math.prod(w) / (w[1] * groups * math.prod(stride))  # for each element of x
    need = 1e9 * _eager_microseconds(w) / products
    training, inference = (math.ceil(need / max(map(rate, rates))) for rate in (sum, itemgetter(0)))
    return (training, inference), (training, inference)


def wins(
    x: Tensor, w: Tensor, stride: Ints, padding: Ints | str, dilation: Ints, groups: int
) -> bool:
    """Whether a layer should go through pyconv's operators. Autocast is yet to come."""
    y, dx, dw = _savings(x, w, (stride, padding, dilation, groups))
    if torch.is_grad_enabled():
        y += (dx if x.requires_grad else 0) + (dw if w.requires_grad else 0)
    if is_compiling():
        return bool(y >= _eager_microseconds(w.shape)) and _is_like_measured(x.device)
    if y < _GRAPH_MICROSECONDS:
        return False
    pays = y >= _eager_microseconds(w.shape) or torch.cuda.is_current_stream_capturing()
    return pays and _is_like_measured(x.device) and _has_room(x, w, stride)


def our_passes(x: Tensor, w: Tensor, settings: Settings) -> list[bool]:
    """Once a layer has come this far, a pass costs the host no more with us than with PyTorch."""
    stride, padding, dilation, transposed, _, groups, _ = settings
    savings = _savings(x, w, (tuple(stride), tuple(padding), tuple(dilation), groups))
    is_ours = not transposed and any(savings) and _has_room(x, w, stride)
    return [is_ours and saving > 0 for saving in savings]

"""Means over a whole image, as in squeeze-and-excitation, written as a sum and a small division.

PyTorch's derivative of a mean fills a tensor of the image's size. That of a sum is only a view.
"""

from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional as F

from .layout import in_order
from .values import axis_order, is_served, value_of

_POOLS = (F.adaptive_avg_pool1d, F.adaptive_avg_pool2d, F.adaptive_avg_pool3d)


def mean_by_sum(x: Tensor, axes: tuple[int, ...], keep: bool, order: tuple[int, ...]) -> Tensor:
    total = x.sum(axes, keep)
    return in_order(total / (x.numel() // total.numel()), order)


def _read(target: object, x: Any, axes: Any = None, keepdim: Any = False) -> Any:
    # A sum in a half type could overflow, and would be rounded twice.
    if not is_served(x) or value_of(x).dtype not in (torch.float32, torch.float64):
        return None
    if target in _POOLS and axes in (1, (1,) * (rank := _POOLS.index(target) + 1)):
        return x, tuple(range(-rank, 0)), True
    if target in (torch.mean, "mean") and isinstance(axes, (tuple, list)) and len(axes) > 1:
        return x, tuple(axes), keepdim
    return None


def use_sums(graph: fx.Graph) -> None:
    for node in graph.nodes:
        if node.target in (*_POOLS, torch.mean, "mean") and node.op.startswith("call"):
            is_usual = node.args and node.kwargs.keys() <= {"keepdim"}
            arguments = is_usual and _read(node.target, *node.args, **node.kwargs)
            if arguments and value_of(node).requires_grad:
                node.op, node.target = "call_function", mean_by_sum
                node.args, node.kwargs = (*arguments, axis_order(value_of(node))), {}

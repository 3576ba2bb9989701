"""Autocast's casts, for operators that it does not know.

PyTorch casts a weight once in an autocast region, however often it is used. Python cannot reach
that cache, and is not told when it is cleared. But it can put the cast of an empty tensor there,
and keep casts of its own on that one's autograd node, so that they go when it does.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from . import _private


@functools.cache
def _empty_operands(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    nothing = torch.empty(0, 0, dtype=torch.float32, device=device)
    return nothing.clone().requires_grad_(), nothing, nothing


def _casts_of_this_region(device: torch.device) -> dict[object, Any]:
    with torch.enable_grad():
        # Autocast casts addmm's operands, and autograd saves none of them for the first's gradient.
        node: Any = torch.addmm(*_empty_operands(device)).grad_fn
    casts: dict[object, Any] = {} if node is None else node.next_functions[0][0].metadata
    return casts


def _may_keep(tensor: Tensor) -> bool:
    if torch.compiler.is_compiling() or torch.is_inference_mode_enabled():
        return False
    if _private.version_of is None or _private.are_transforms_active():
        return False
    return tensor.requires_grad and tensor.is_leaf and not tensor.is_inference()


def autocast(tensor: Tensor, device_type: str) -> Tensor:
    dtype = torch.get_autocast_dtype(device_type)
    if not tensor.is_floating_point() or tensor.dtype in (torch.float64, dtype):
        return tensor
    if not _may_keep(tensor):
        return tensor.to(dtype)
    casts = _casts_of_this_region(tensor.device)
    key, version = (id(tensor), dtype, torch.is_grad_enabled()), _private.version_of(tensor)
    if key not in casts or casts[key][0] != version:
        casts[key] = version, tensor.to(dtype), tensor  # which keeps its id from being reused
    cast: Tensor = casts[key][1]
    return cast

"""How results lie in memory, which is as PyTorch's own would.

PyTorch picks a backend by sizes, types, threads and switches, and the backend picks a memory
format. Its meta kernels leave part of that out, so the questions here go to the code that picks.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.arguments import BACKWARD_BIAS
from . import _aten, _private
from ._aten import Settings

_META = torch.empty(0, device="meta")


def backend_switches() -> tuple[object, ...]:
    """What PyTorch's choice depends on, beside a call's arguments."""
    return torch.get_num_threads(), _private.is_onednn_enabled(), _private.is_nnpack_enabled()


def empty(shape: Sequence[int], like: Tensor, order: torch.memory_format) -> Tensor:
    if len(shape) == 3:  # PyTorch runs 1D as 2D with one row, and has formats only for that
        return empty((*shape[:2], 1, shape[2]), like, order).squeeze(2)
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=order)


def in_format(tensor: Tensor, order: torch.memory_format) -> Tensor:
    if tensor.dim() == 3:
        return in_format(tensor.unsqueeze(2), order).squeeze(2)
    return tensor.contiguous(memory_format=order)


def _as_copied(tensor: Tensor, order: torch.memory_format) -> Tensor:
    """Has the strides of tensor.contiguous(order), but reads no values."""
    if tensor.is_contiguous(memory_format=order):
        return tensor
    # By strides alone: one of symbolic sizes would remember the format that it was made in.
    return tensor.new_empty_strided(tensor.shape, empty(tensor.shape, tensor, order).stride())


def _choice(x: Tensor, w: Tensor, settings: Settings) -> tuple[Any, torch.memory_format]:
    """PyTorch's backend and its format, asked for in the steps that its convolution takes."""
    if x.dim() == 3:
        x = _as_copied(x, torch.contiguous_format)
    backend = _private.select_backend(x, w, None, *settings.of_aten, None)
    if x.dim() == 3:
        x, w = x.unsqueeze(2), w.unsqueeze(2)
    order = _private.backend_format(x, w, backend)
    if order != torch.contiguous_format:  # the backend gets copies in that format, and looks again
        order = _private.backend_format(_as_copied(x, order), _as_copied(w, order), backend)
    return backend, order


def memory_format(x: Tensor, w: Tensor, settings: Settings) -> torch.memory_format:
    """Of y, dx and dw. The tensors may be fake, and their sizes symbolic."""
    if _private.CAN_SELECT:
        return _choice(x, w, settings)[1]
    if _aten.forward(x, w, None, *settings).is_contiguous():
        return torch.contiguous_format
    return torch.channels_last_3d if x.dim() == 5 else torch.channels_last


def _fits_both_formats(shape: Sequence[int]) -> bool:
    return shape[1] == 1 or all(size == 1 for size in shape[2:])


def _their_result(pass_: int, x: Tensor, w: Tensor, dy: Tensor | None, settings: Settings) -> Any:
    # Stand-ins, since the operand that a pass does not read may have no memory.
    x, w = (each.new_empty_strided(each.shape, each.stride()).zero_() for each in (x, w))
    return _aten.own_result(pass_, x, w, None if dy is None else dy.detach(), settings)


def result_strides(
    pass_: int, shape: Sequence[int], x: Tensor, w: Tensor, dy: Tensor | None, settings: Settings
) -> tuple[int, ...]:
    """Of a pass's result on the CPU, to the last axis of one element.

    Such an axis matters, because later operators read their format from its stride. Where it lets
    a channels-last tensor pass for a contiguous one, backends other than oneDNN may give either,
    and only running them tells.
    """
    if pass_ == BACKWARD_BIAS:
        return (1,)
    order, is_settled = torch.contiguous_format, False
    if _private.CAN_SELECT:
        backend, order = _choice(x, w, settings)
        is_settled = (
            order == torch.contiguous_format
            or backend == _private.ONEDNN
            or not (_fits_both_formats(x.shape) or _fits_both_formats(shape))
        )
    if not is_settled:
        with contextlib.suppress(RuntimeError):  # PyTorch's kernels fail on some such strides
            return tuple(_their_result(pass_, x, w, dy, settings).stride())
    return empty(shape, _META, order).stride()

"""Reading the arguments of torch.nn.functional's convolutions, and choosing who runs them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from . import _cpu
from ._autograd import convolution
from ._eager import PLAIN, is_inference
from ._gpu_choice import may_win, wins
from ._memory import DTYPES
from ._ops import Settings

PerAxis = int | Sequence[int]
_Operands = tuple[Tensor, Tensor, Tensor | None]

_CONVS: Sequence[Callable[..., Tensor]] = (F.conv1d, F.conv2d, F.conv3d)
_TRANSPOSES: Sequence[Callable[..., Tensor]] = (
    F.conv_transpose1d,
    F.conv_transpose2d,
    F.conv_transpose3d,
)


def _is_plain(tensor: Tensor) -> bool:
    return type(tensor) in PLAIN and tensor.layout == torch.strided and not tensor.is_nested


def _is_on_gpu(tensor: Tensor) -> bool:
    return type(tensor) in PLAIN and tensor.is_cuda


def _are_alike(a: Tensor, b: Tensor) -> bool:
    return a.dtype == b.dtype and a.device == b.device


def _autocast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    return tensor.to(dtype) if eligible else tensor


def _operands(x: Tensor, w: Tensor, bias: Tensor | None) -> _Operands | None:
    """The tensors after autocast, or None where pyconv does not serve them."""
    plain = _is_plain(x) and _is_plain(w) and (bias is None or _is_plain(bias))
    if not plain or not (x.is_cpu or x.is_cuda):
        return None
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return None
    kind = "cpu" if x.is_cpu else "cuda"
    if torch.is_autocast_enabled(kind):
        dtype = torch.get_autocast_dtype(kind)
        x, w = _autocast(x, dtype), _autocast(w, dtype)
        bias = None if bias is None else _autocast(bias, dtype)
    alike = _are_alike(x, w) and (bias is None or _are_alike(x, bias))
    return (x, w, bias) if alike and x.dtype in DTYPES and x.numel() and w.numel() else None


def _per_axis(name: str, value: Any, rank: int) -> tuple[int, ...]:
    if not isinstance(value, (tuple, list)):
        return (value,) * rank
    if len(value) == rank:
        return tuple(value)
    if len(value) != 1:
        raise RuntimeError(f"{name} is {value}, but needs one entry for each of the {rank} axes")
    return (value[0],) * rank


def _named_padding(
    name: str, w: Tensor, stride: Sequence[int], dilation: Sequence[int]
) -> tuple[list[int], list[int]]:
    """The padding on both sides, and the odd elements after, as F.pad takes them."""
    if name == "valid":
        return [0] * len(stride), []
    if name != "same":
        raise RuntimeError(f"padding is {name!r}; it must be 'valid', 'same' or numbers")
    if any(step != 1 for step in stride):
        raise RuntimeError(f"padding='same' needs stride 1, got {stride}")
    totals = [step * (taps - 1) for step, taps in zip(dilation, w.shape[2:], strict=True)]
    odd = [side for total in reversed(totals) for side in (0, total % 2)]
    return [total // 2 for total in totals], odd


def _check_ranks(rank: int, x: Tensor, w: Tensor) -> None:
    if x.dim() not in (rank + 1, rank + 2) or w.dim() != rank + 2:
        raise RuntimeError(
            f"input has shape {tuple(x.shape)} and weight has shape {tuple(w.shape)}, but in "
            f"{rank}D both need {rank + 2} axes, or the input {rank + 1} if it has no batch"
        )


def _check_output_padding(settings: Settings) -> None:
    """pyconv takes any, but a model that works here must work unconverted too."""
    stride, _, dilation, _, output_padding, _ = settings
    if any(extra >= max(stride[i], dilation[i]) for i, extra in enumerate(output_padding)):
        raise RuntimeError(
            f"output_padding is {output_padding}, but must be smaller than either stride "
            f"{stride} or dilation {dilation}"
        )


def _run(x: Tensor, w: Tensor, bias: Tensor | None, settings: Settings) -> Tensor:
    if x.dim() < w.dim():
        return _run(x.unsqueeze(0), w, bias, settings).squeeze(0)
    op = convolution if x.is_cpu or wins(x, w, settings) else torch.convolution
    y: Tensor = op(x, w, bias, *settings)
    return y


def conv(
    rank: int,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: PerAxis,
    padding: PerAxis | str,
    dilation: PerAxis,
    groups: int,
) -> Tensor:
    # A model that launches GPU kernels as fast as it can would feel any more than this.
    on_gpu = _is_on_gpu(x)
    if not on_gpu and is_inference(x, w, bias):
        y = _cpu.repeat_forward(x, w, bias, stride, padding, dilation, False, (0,) * rank, groups)
        if y is not None:
            return y
    hopeless = on_gpu and not may_win(x, w, _per_axis("stride", stride, rank), groups)
    operands = None if hopeless else _operands(x, w, bias)
    if operands is None:
        return _CONVS[rank - 1](x, w, bias, stride, padding, dilation, groups)
    x, w, bias = operands
    _check_ranks(rank, x, w)
    stride, dilation = _per_axis("stride", stride, rank), _per_axis("dilation", dilation, rank)
    if isinstance(padding, str):
        padding, odd = _named_padding(padding, w, stride, dilation)
        x = F.pad(x, odd) if any(odd) else x
    padding = _per_axis("padding", padding, rank)
    return _run(x, w, bias, Settings(stride, padding, dilation, False, (0,) * rank, groups))


def conv_transpose(
    rank: int,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: PerAxis,
    padding: PerAxis,
    output_padding: PerAxis,
    groups: int,
    dilation: PerAxis,
) -> Tensor:
    operands = None if _is_on_gpu(x) else _operands(x, w, bias)  # cuDNN wins these
    if operands is None:
        return _TRANSPOSES[rank - 1](x, w, bias, stride, padding, output_padding, groups, dilation)
    _check_ranks(rank, x, w)
    settings = Settings(
        _per_axis("stride", stride, rank),
        _per_axis("padding", padding, rank),
        _per_axis("dilation", dilation, rank),
        True,
        _per_axis("output_padding", output_padding, rank),
        groups,
    )
    _check_output_padding(settings)
    return _run(*operands, settings)

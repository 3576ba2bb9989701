"""Reading the arguments of torch.nn.functional's convolutions, and choosing who runs them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from . import _cpu
from ._aten import Settings, for_each_axis
from ._autocast import autocast
from ._autograd import convolution
from ._eager import PLAIN, is_inference
from ._gpu_choice import wins
from ._plans import check_output_padding
from ._private import CAN_DIFFERENTIATE

PerAxis = int | Sequence[int]
_Operands = tuple[Tensor, Tensor, Tensor | None]

CONVS: Sequence[Callable[..., Tensor]] = (F.conv1d, F.conv2d, F.conv3d)
_TRANSPOSES: Sequence[Callable[..., Tensor]] = (
    F.conv_transpose1d,
    F.conv_transpose2d,
    F.conv_transpose3d,
)


def _is_plain(tensor: Tensor) -> bool:
    return type(tensor) in PLAIN and tensor.layout == torch.strided and not tensor.is_nested


def _is_on_gpu(tensor: Tensor) -> bool:
    return type(tensor) in PLAIN and tensor.is_cuda


def _operands(x: Tensor, w: Tensor, bias: Tensor | None) -> _Operands | None:
    """The tensors after autocast, or None where pyconv does not serve them."""
    plain = _is_plain(x) and _is_plain(w) and (bias is None or _is_plain(bias))
    if not (plain and (x.is_cpu or x.is_cuda) and CAN_DIFFERENTIATE):
        return None
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return None
    kind = "cpu" if x.is_cpu else "cuda"
    if torch.is_autocast_enabled(kind):
        x, w = autocast(x, kind), autocast(w, kind)
        bias = None if bias is None else autocast(bias, kind)
    return (x, w, bias) if _cpu.serves(x, w, bias) else None


def _per_axis(name: str, value: Any, rank: int) -> tuple[int, ...]:
    entries: tuple[int, ...] = for_each_axis(value, rank)
    if len(entries) != rank:
        raise RuntimeError(f"{name} is {value}, but needs one entry for each of the {rank} axes")
    return entries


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


def _wins_on_gpu(
    rank: int, x: Tensor, w: Tensor, stride: PerAxis, padding: Any, dilation: PerAxis, groups: int
) -> bool:
    stride, dilation = _per_axis("stride", stride, rank), _per_axis("dilation", dilation, rank)
    padding = padding if isinstance(padding, str) else _per_axis("padding", padding, rank)
    return wins(x, w, stride, padding, dilation, groups)


def _run(x: Tensor, w: Tensor, bias: Tensor | None, settings: Settings) -> Tensor:
    if x.dim() < w.dim():
        return _run(x.unsqueeze(0), w, bias, settings).squeeze(0)
    y: Tensor = convolution(x, w, bias, *settings)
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
    algorithm: str = "auto",
) -> Tensor:
    on_gpu, rest = _is_on_gpu(x), (False, (0,) * rank, groups, algorithm)
    if not on_gpu and is_inference(x, w, bias):
        y = _cpu.repeat_forward(x, w, bias, stride, padding, dilation, *rest)
        if y is not None:
            return y
    hopeless = on_gpu and not _wins_on_gpu(rank, x, w, stride, padding, dilation, groups)
    operands = None if hopeless else _operands(x, w, bias)
    if operands is None:
        return CONVS[rank - 1](x, w, bias, stride, padding, dilation, groups)
    x, w, bias = operands
    _check_ranks(rank, x, w)
    stride, dilation = _per_axis("stride", stride, rank), _per_axis("dilation", dilation, rank)
    if isinstance(padding, str):
        padding, odd = _named_padding(padding, w, stride, dilation)
        x = F.pad(x, odd) if any(odd) else x
    padding = _per_axis("padding", padding, rank)
    return _run(x, w, bias, Settings(stride, padding, dilation, *rest))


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
    algorithm: str = "auto",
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
        algorithm,
    )
    check_output_padding(settings)
    return _run(*operands, settings)

"""Weights under `freeze`: with their norm folded in, and packed once."""

import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._native import PackedWeights
from .._aten import Settings
from .._private import version_of
from .functions import Norm


class Frozen(NamedTuple):
    weight: Tensor
    bias: Tensor | None
    packed: PackedWeights


def _frozen(layer: Any, norm: Norm | None, dtype: torch.dtype) -> Frozen:
    w, bias, settings = layer.weight, layer.bias, Settings(*layer.settings)
    w = w.unsqueeze(2) if w.dim() == 2 else w
    if norm:
        factor = (norm.running_var.double() + norm.eps).rsqrt()
        factor = factor if norm.scale is None else factor * norm.scale
        bias = ((0 if bias is None else bias) - norm.running_mean.double()) * factor
        bias = bias if norm.shift is None else bias + norm.shift
        # A transposed filter has its outputs along the second axis, within each group.
        shape = (settings.groups, 1, -1) if settings.transposed else (settings.groups, -1, 1)
        by_group = w.unflatten(0, (settings.groups, -1))
        w = (by_group * factor.view(*shape, *[1] * (w.dim() - 2))).flatten(0, 1)
    bias = None if bias is None else bias.to(dtype, copy=True)
    return Frozen(w.to(dtype, copy=True), bias, PackedWeights())


class FrozenLayers:
    """Those of one block. There may be several: all models of a class share their graph."""

    def __init__(self) -> None:
        self._layers: dict[object, tuple[object, Frozen, object]] = {}

    def get(self, layer: Any, norm: Norm | None, dtype: torch.dtype) -> Frozen:
        tensors = [each for each in (*layer[:2], *(norm or ())[:4]) if each is not None]
        key, state = tuple(map(id, tensors)), (norm and norm.eps, *map(_version, tensors))
        entry = self._layers.get(key)
        if entry is None or entry[0] != state:
            with torch.no_grad():
                frozen = _frozen(layer, norm, dtype)
            # An id may be used again once its tensor has gone.
            forget = lambda _: self._layers.pop(key, None)  # noqa: E731
            self._layers[key] = entry = state, frozen, [weakref.ref(t, forget) for t in tensors]
        return entry[1]


def _version(tensor: Tensor) -> object:
    """Most changes in place show in this, such as loading a checkpoint."""
    return None if version_of is None or tensor.is_inference() else version_of(tensor)

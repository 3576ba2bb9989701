"""Weights under `freeze`: with their norm folded in, and packed once."""

import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._native import PackedWeights
from .._aten import Settings
from .._private import version_of
from .functions import Norm
from .launches import sum_type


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
        factor = factor.to(sum_type(dtype)).view(*shape, *[1] * (w.dim() - 2))
        w = (by_group * factor).flatten(0, 1)
    bias = None if bias is None else bias.to(dtype, copy=True)
    return Frozen(w.to(dtype, copy=not norm), bias, PackedWeights())


class FrozenLayers:
    """Those of one block. There may be several: all models of a class share their graph."""

    def __init__(self) -> None:
        self._layers: dict[object, tuple[object, Frozen, object]] = {}

    def get(self, layer: Any, norm: Norm | None, dtype: torch.dtype) -> Frozen:
        sources, w = layer[:2] + norm[:4] if norm else layer[:2], layer.weight
        # Loading a checkpoint shows in the filter's version. Looking further would cost each call.
        state = version_of and not w.is_inference() and version_of(w), norm and norm.eps
        entry = self._layers.get(key := tuple(map(id, sources)))
        if entry is None or entry[0] != state:

            def forget(_: object) -> None:  # an id may be used again once its tensor has gone
                self._layers.pop(key, None)

            watches = [weakref.ref(each, forget) for each in sources if each is not None]
            with torch.no_grad():
                self._layers[key] = entry = state, _frozen(layer, norm, dtype), watches
        return entry[1]

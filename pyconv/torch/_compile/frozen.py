"""Weights under `freeze`: with their norm folded in, and packed once."""

import weakref
from typing import Any

import torch

from ..._native import PackedWeights
from .._aten import Settings
from .._private import version_of
from .launches import sum_type

# From so many products in each sum on, a norm's own pass costs about a hundredth of the layer,
# which is not worth another copy of the filter.
_UNFOLDED_DEPTH = 1024


def _folded(layer: Any, norm: Any, dtype: torch.dtype) -> Any:
    w, bias, settings = layer.weight, layer.bias, Settings(*layer.settings)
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
    return w.to(dtype), None if bias is None else bias.to(dtype, copy=True)


def _frozen(layer: Any, norm: Any, dtype: torch.dtype) -> tuple[Any, bool]:
    """A new filter and bias, or None where the layer's serve; and whether they hold the norm."""
    w, settings = layer.weight, Settings(*layer.settings)
    depth = w[:, 0].numel() // settings.groups if settings.transposed else w[0].numel()
    if w.dtype == dtype and (not norm or depth >= _UNFOLDED_DEPTH):
        return None, False
    return _folded(layer, norm, dtype), bool(norm)


class FrozenLayers:
    """Those of one block. There may be several: all models of a class share their graph."""

    def __init__(self) -> None:
        self._layers: dict[object, tuple[Any, ...]] = {}

    def get(self, layer: Any, norm: Any, dtype: torch.dtype) -> tuple[Any, Any, PackedWeights]:
        """The layer to run, the norm that is left, and where to keep the packed filter."""
        fixed, w = norm if norm and norm.is_fixed else None, layer.weight
        sources = layer[:2] + fixed[:4] if fixed else layer[:2]
        # Loading a checkpoint shows in the filter's version. Looking further would cost each call.
        state = version_of and not w.is_inference() and version_of(w), fixed and fixed.eps
        entry = self._layers.get(key := tuple(map(id, sources)))
        if entry is None or entry[0] != state:

            def forget(_: object) -> None:  # an id may be used again once its tensor has gone
                self._layers.pop(key, None)

            watches = [weakref.ref(each, forget) for each in sources if each is not None]
            with torch.no_grad():
                entry = state, *_frozen(layer, fixed, dtype), PackedWeights(), watches
            self._layers[key] = entry
        _, new, has_norm, packed, _ = entry
        return (
            layer._replace(weight=new[0], bias=new[1]) if new else layer,
            None if has_norm else norm,
            packed,
        )

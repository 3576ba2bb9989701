"""A chain as it runs: at most a convolution, a norm and an activation kernel."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._aten import Settings
from .._private import any_requires_grad
from .frozen import FrozenLayers
from .functions import IDENTITY, NO_NORM, Convolve, Normalize, as_type, norm_forward
from .functions import Activation as Activation
from .functions import Norm as Norm
from .gates import Gate, Multiply
from .launches import Placement, convolve, sum_type


class Conv(NamedTuple):
    weight: Any
    bias: Any
    settings: tuple[Any, ...]  # of Settings: torch.fx cannot nest named tuples


class Linear(NamedTuple):
    weight: Any
    bias: Any


_POINTWISE = Settings((1,), (0,), (1,), False, (0,), 1)


def _as_signal(rows: Any) -> Any:
    return None if rows is None else rows.reshape(1, -1, rows.shape[-1]).mT


class Block:
    __name__ = "block"  # for torch.fx

    def __init__(self, dtype: torch.dtype, frozen: FrozenLayers | None) -> None:
        self._dtype, self._frozen = dtype, frozen  # the type is the one after autocast

    def place(
        self, order: tuple[int, ...] | None, hidden: bool, hidden_dx: bool, hidden_dresidual: bool
    ) -> None:
        """A kernel's placement, by whether it is the block's first and whether its last."""
        self._places = {
            (first, last): Placement(
                order, hidden or not last, hidden_dx or not first, hidden_dresidual
            )
            for first in (False, True)
            for last in (False, True)
        }

    def __call__(
        self,
        x: Tensor,
        layer: Conv | Linear | Gate | None,
        norm: Norm | None,
        residual: Tensor | None,
        activation: Activation | None,
    ) -> Any:
        if isinstance(layer, Gate):
            return Multiply.apply(x, layer.factors, self._places[True, True])
        activation = activation or IDENTITY
        operands = x, residual, *(layer or ())[:2], *(norm or ())[:2]
        recording = torch.is_grad_enabled() and any_requires_grad(*operands)
        run, x = self._record if recording else self._infer, as_type(x, self._dtype)
        if not isinstance(layer, Linear):
            return run(x, layer, norm, residual, activation)
        y = run(_as_signal(x), Conv(*layer, _POINTWISE), None, _as_signal(residual), activation)
        y = y.mT.view(*x.shape[:-1], -1)
        return y if recording else y.detach()  # autograd restricts views made without it

    def _operands(self, layer: Conv) -> tuple[Tensor, Tensor | None]:
        w = as_type(layer.weight, self._dtype)
        return w.unsqueeze(2) if w.dim() == 2 else w, as_type(layer.bias, self._dtype)

    def _parameters(self, norm: Norm) -> tuple[Tensor | None, Tensor | None]:
        dtype = sum_type(self._dtype)
        return as_type(norm.scale, dtype), as_type(norm.shift, dtype)

    def _infer(
        self, x: Tensor, layer: Any, norm: Norm | None, residual: Any, activation: Activation
    ) -> Any:
        if layer:
            packed = None
            if self._frozen:
                folded, norm = (None, norm) if norm and norm.measures else (norm, None)
                w, bias, packed = self._frozen.get(layer, folded, self._dtype)
            else:
                w, bias = self._operands(layer)
            if not norm:
                tensors = x, w, bias, residual
                return convolve(
                    self._places[True, True], tensors, layer.settings, activation, packed
                )
            x = convolve(self._places[True, False], (x, w, bias), layer.settings, IDENTITY, packed)
        assert norm
        how = self._places[True, True], norm, activation
        return norm_forward(x, *self._parameters(norm), residual, how)[0]

    def _record(
        self, x: Tensor, layer: Any, norm: Norm | None, residual: Any, activation: Activation
    ) -> Any:
        # Only a norm without a residual can work the activation's input out again.
        apart = (
            activation.name and not activation.from_result and (residual is not None or not norm)
        )
        fused, last = IDENTITY if apart else activation, not apart
        if layer and not norm:
            how = self._places[True, last], layer.settings, fused
            x = Convolve.apply(x, *self._operands(layer), residual, how)
        elif layer:
            how = self._places[True, False], layer.settings, IDENTITY
            x = Convolve.apply(x, *self._operands(layer), None, how)
        if norm:
            place = self._places[not layer, last]
            x = Normalize.apply(x, *self._parameters(norm), residual, (place, norm, fused))
        if apart:
            place = self._places[False, True]
            if residual is not None:  # whose gradient is this kernel's dx
                place = place._replace(hidden_dx=place.hidden_dresidual)
            x = Normalize.apply(x, None, None, None, (place, NO_NORM, activation))
        return x

"""A chain as it runs: it puts at most a convolution, a norm and an activation kernel on a tape."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._aten import Settings
from .._private import any_requires_grad
from .frozen import FrozenLayers
from .gates import Gate, Multiply
from .kernels import Convolve, Normalize
from .launches import NormOptions, sum_type
from .tape import Placement, Tape, as_type


class Conv(NamedTuple):
    weight: Any
    bias: Any
    settings: tuple[Any, ...]  # of Settings: torch.fx cannot nest named tuples


class Linear(NamedTuple):
    weight: Any
    bias: Any


class Norm(NamedTuple):
    scale: Any
    shift: Any
    running_mean: Any
    running_var: Any
    groups: Any  # 0 for batch norm, and None for instance norm
    measures: bool  # or else it uses the running statistics; without those it only scales
    momentum: Any
    eps: Any

    @property
    def is_fixed(self) -> bool:
        return not self.measures and self.running_mean is not None


class Activation(NamedTuple):
    name: str | None
    slope: Any
    from_result: bool  # whether eager PyTorch, too, takes the derivative from the result


_IDENTITY = Activation(None, 0.0, False)
_NO_NORM = Norm(None, None, None, None, 0, False, 0.0, 0.0)
_POINTWISE = Settings((1,), (0,), (1,), False, (0,), 1)


def _as_signal(rows: Any) -> Any:
    return rows.reshape(1, -1, rows.shape[-1]).mT if isinstance(rows, Tensor) else rows


class Block:
    __name__ = "block"  # for torch.fx
    place: Placement
    ends_segment = True  # or else its result is only a place on the tape

    def __init__(self, dtype: torch.dtype, frozen: FrozenLayers | None) -> None:
        self._dtype, self._frozen = dtype, frozen  # the type is the one after autocast

    def __call__(
        self,
        x: Any,
        layer: Any,
        norm: Norm | None,
        residual: Any,
        activation: Activation | None,
        tape: Any = None,
    ) -> Any:
        if isinstance(layer, Gate):
            return Multiply.apply(x, layer.factors, self.place)
        x = as_type(x, self._dtype)
        if not tape.recording and torch.is_grad_enabled():
            tape.recording = any_requires_grad(x, residual, *(layer or ())[:2], *(norm or ())[:2])
        if is_linear := isinstance(layer, Linear):
            tape.rows = x.shape[:-1] if isinstance(x, Tensor) else tape.rows
            x, layer, residual = _as_signal(x), Conv(*layer, _POINTWISE), _as_signal(residual)
        x = tape.place_of(x, self.place.hidden_dx)
        residual = tape.place_of(residual, self.place.hidden_dresidual)
        place = self._note(tape, x, layer, norm, residual, activation or _IDENTITY)
        if not self.ends_segment:
            return place
        if not is_linear:
            return tape.run()
        y = tape.run().mT.view(*tape.rows, -1)
        return y if tape.recording else y.detach()  # autograd restricts views made without it

    def _note(
        self, tape: Tape, x: int, layer: Any, norm: Any, residual: int, activation: Activation
    ) -> int:
        packed = None
        if self._frozen and not tape.recording:
            layer, norm, weights = self._frozen.get(layer, norm, self._dtype)
            packed = len(tape.packed)
            tape.packed.append(weights)
        # Only a norm without a residual can work the activation's input out again.
        unshown = activation.name and not activation.from_result
        apart = bool(tape.recording and unshown and (residual or not norm))
        ending = residual, _IDENTITY if apart else activation, apart or self.place.hidden
        if layer:
            x = self._convolve(tape, x, layer, packed, *((0, _IDENTITY, True) if norm else ending))
        if norm:
            x = self._normalize(tape, x, norm, *ending)
        if apart:
            x = self._normalize(tape, x, _NO_NORM, 0, activation, self.place.hidden)
        return x

    def _convolve(
        self,
        tape: Tape,
        x: int,
        layer: Conv,
        packed: int | None,
        residual: int,
        activation: Activation,
        hidden: bool,
    ) -> int:
        w, bias = as_type(layer.weight, self._dtype), as_type(layer.bias, self._dtype)
        w, bias = tape.place_of(w.unsqueeze(2) if w.dim() == 2 else w), tape.place_of(bias)
        y, how = tape.new_place(hidden), (self.place.layout, layer.settings, *activation[:2])
        tape.kernels.append(Convolve(x, w, bias, residual, y, *how, packed))
        return y

    def _normalize(
        self, tape: Tape, x: int, norm: Norm, residual: int, activation: Activation, hidden: bool
    ) -> int:
        dtype, has_running = sum_type(self._dtype), norm.running_mean is not None
        if not (norm.measures or has_running or norm.scale is None):  # a product's factors
            norm = norm._replace(scale=norm.scale.flatten())
        scale, shift = (tape.place_of(as_type(each, dtype)) for each in norm[:2])
        mean, variance = (
            tape.new_place() if norm.measures else tape.place_of(as_type(each, dtype))
            for each in norm[2:4]
        )
        kind = "measured" if norm.measures else "given" if has_running else None
        y, layout = tape.new_place(hidden), self.place.layout
        options = NormOptions(norm.groups, kind, norm.eps, *activation[:2])
        kernel = Normalize(x, scale, shift, residual, y, mean, variance, layout, options)
        tape.kernels.append(kernel)
        if norm.measures and has_running:
            tape.tracked.append((kernel, norm))
        return y

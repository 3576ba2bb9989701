"""Norms and activations, forward and backward."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._core.arguments import Activation, as_array, as_bool, is_sequence
from .._core.dtypes import Array
from .norm_call import NormOptions, run_norm

_GRADIENTS = ("dx", "dscale", "dshift", "dresidual")
_Gradients: TypeAlias = tuple[Array, Array | None, Array | None, Array | None]


def _given(**arrays: ArrayLike | None) -> dict[str, Array]:
    return {name: as_array(name, value) for name, value in arrays.items() if value is not None}


def _needed(**arrays: ArrayLike) -> dict[str, Array]:
    for name, value in arrays.items():
        if value is None:
            raise TypeError(f"{name} must be an array, got None")
    return _given(**arrays)


def _entries(name: str, value: Any, names: Sequence[str]) -> dict[str, Any]:
    wanted = f"({', '.join(names)})"
    if not is_sequence(value):
        raise TypeError(f"{name} must be a tuple {wanted}, got {type(value).__name__}")
    if len(value) != len(names):
        raise ValueError(f"{name} has {len(value)} entries, but must be {wanted}")
    return dict(zip(names, value, strict=True))


def norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    shift: ArrayLike | None = None,
    groups: int | None = None,
    eps: float = 1e-5,
    statistics: tuple[ArrayLike, ArrayLike] | None = None,
    residual: ArrayLike | None = None,
    activation: Activation | None = None,
    *,
    negative_slope: float = 0.01,
    layout: str | None = None,
    channels: int | Sequence[int] | None = None,
    out: Array | None = None,
    threads: int | None = None,
    isa: str | None = None,
) -> tuple[Array, Array, Array]:
    """Batch, group or instance norm. Returns (y, mean, variance), where the variance is biased and

        y = activation((x - mean) / sqrt(variance + eps) * scale + shift + residual)

    Args:
        x: (n, c) and up to three spatial axes, or as `layout` says.
        scale, shift: one for each channel.
        groups: None for batch norm, whose statistics have shape (c,). Otherwise they have shape
            (n, groups); `groups=c` is instance norm.
        statistics: (mean, variance) to use in place of those of x.
        channels: the true number in a blocked x, where no other argument gives it.
        out: for y. It may be exactly `residual`.

    The rest are as in `conv`. Beside a half x, the statistics are float32.
    """
    inputs = _needed(x=x) | _given(residual=residual, scale=scale, shift=shift)
    results = {"y": out}
    if statistics is None:
        results |= {"mean": None, "variance": None}
    else:
        inputs |= _needed(**_entries("statistics", statistics, ("mean", "variance")))
    kind = "measured" if statistics is None else "given"
    options = NormOptions(
        kind, activation, negative_slope, threads, isa, groups, eps, layout, channels
    )
    arrays = run_norm(inputs, results, options)
    return arrays["y"], arrays["mean"], arrays["variance"]


def norm_backward(
    x: ArrayLike,
    dy: ArrayLike,
    mean: ArrayLike,
    variance: ArrayLike,
    scale: ArrayLike | None = None,
    shift: ArrayLike | None = None,
    fixed: bool = False,
    *,
    groups: int | None = None,
    eps: float = 1e-5,
    residual: ArrayLike | None = None,
    activation: Activation | None = None,
    negative_slope: float = 0.01,
    layout: str | None = None,
    channels: int | Sequence[int] | None = None,
    out: Array | Sequence[Array | None] | None = None,
    threads: int | None = None,
    isa: str | None = None,
) -> _Gradients:
    """The gradients of `norm`: (dx, dscale, dshift, dresidual), with None for what was not given.

    Args:
        dy: the gradient of y.
        mean, variance: as `norm` returned them.
        fixed: whether `norm` was given them as `statistics`, so that they do not depend on x.
        out: for dx, or one entry for each result.

    The rest must be what `norm` had.
    """
    inputs = _needed(x=x, dy=dy, mean=mean, variance=variance)
    inputs |= _given(residual=residual, scale=scale, shift=shift)
    outs = _entries("out", out, _GRADIENTS) if isinstance(out, tuple | list) else {"dx": out}
    results = {name: outs.get(name) for name in _GRADIENTS if name[1:] in inputs}
    for name in sorted(outs.keys() - results.keys()):
        if outs[name] is not None:
            raise ValueError(f"out has an array for {name}, but {name[1:]} is None")
    kind = "given" if as_bool("fixed", fixed) else "measured"
    options = NormOptions(
        kind, activation, negative_slope, threads, isa, groups, eps, layout, channels
    )
    arrays = run_norm(inputs, results, options)
    return arrays["dx"], arrays.get("dscale"), arrays.get("dshift"), arrays.get("dresidual")


def activation_backward(
    z: ArrayLike,
    dy: ArrayLike,
    activation: Activation | None,
    *,
    negative_slope: float = 0.01,
    out: Array | None = None,
    threads: int | None = None,
    isa: str | None = None,
) -> Array:
    """The gradient of z, given that of y = activation(z). They may have any one shape."""
    z, dy = _needed(z=z, dy=dy).values()
    options = NormOptions(None, activation, negative_slope, threads, isa)
    if z.size and z.ndim <= 5:
        return run_norm({"x": z, "dy": dy}, {"dx": out}, options)["dx"]
    # C takes five axes, and at least one channel.
    for name, array in {"dy": dy, "out": out}.items():
        if array is not None and np.shape(array) != z.shape:
            raise ValueError(f"{name} has shape {np.shape(array)}, but needs {z.shape}")
    flat = out.reshape(-1) if isinstance(out, np.ndarray) else out
    dz = run_norm({"x": z.reshape(-1), "dy": dy.reshape(-1)}, {"dx": flat}, options)["dx"]
    if out is None:
        return dz.reshape(z.shape)
    out[...] = dz.reshape(z.shape)
    return out

"""One call of a norm: what follows from its shapes, types and options, and running it."""

from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._core.arguments import ACTIVATIONS, as_choice, as_float, as_int, is_sequence
from .._core.channels import Count, allowed_counts, channels_of, count_in, given_counts
from .._core.dtypes import (
    FLOAT64,
    Array,
    DType,
    as_dtype,
    check_real,
    check_result_type,
    is_integer,
    promoted,
    store_rounded,
    sum_type,
)
from .._core.layout import Layout, dense_strides, memory_order, parse_layout, plain_layout
from .call import check_apart, check_writeable
from .machine import isa_name, thread_count
from .signature import SIGNATURES, remember

_LIKE_X = ("x", "residual", "y", "dy", "dx", "dresidual")
_STATISTICS = ("mean", "variance")


class NormOptions(NamedTuple):
    """As the user gave them, but for the first. Without statistics, the axes have no meaning."""

    statistics: str | None
    activation: Any
    negative_slope: Any
    threads: Any
    isa: Any
    groups: Any = None
    eps: Any = 0.0
    layout: Any = None
    channels: Any = None


class _Operand(NamedTuple):
    port: _native.Port
    dtype: DType  # as C has it
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # of a new array


def _layout_of(x: Array, options: NormOptions) -> Layout:
    if options.statistics is None:  # any names will do, since C puts the axes in order
        return Layout("NDHWC"[: x.ndim], "NCDHW")
    if options.layout is not None:
        return parse_layout("layout", options.layout, "NC")
    if not 2 <= x.ndim <= 5:
        raise ValueError(
            f"x has shape {x.shape}, but needs two axes for batch and channels, and up to 3 more"
        )
    return plain_layout("NC", x.ndim - 2) if x.ndim > 2 else Layout("NC", "NCW")


def _channels(arrays: dict[str, Array], layout: Layout, groups: int, channels: Any) -> int:
    counts = [channels_of("x", arrays["x"].shape, layout)]
    if is_sequence(channels):
        counts += [count for side in given_counts(channels) for count in side]
    elif channels is not None:
        counts.append(Count(f"channels={channels}", as_int("channels", channels)))
    for name in ("scale", "shift", *(() if groups else _STATISTICS)):
        if name in arrays and arrays[name].ndim == 1:
            counts.append(count_in(name, arrays[name].shape, len(arrays[name])))
    possible = allowed_counts("input", counts, max(groups, 1))
    if len(possible) > 1:
        raise ValueError(
            f"groups={groups} needs the true number of channels, but the blocked shape allows "
            f"from {possible[0]} to {possible[-1]}. Pass it as channels"
        )
    return possible[0]


def _operand_type(types: dict[str, DType], out: DType | None) -> DType:
    """Integers follow the other operand, or else `out`."""
    operands = [types[name] for name in ("x", "dy") if name in types]
    if all(map(is_integer, operands)):
        return sum_type(FLOAT64 if out is None else out)
    return promoted(*operands)


def _signature(
    arrays: dict[str, Array], results: tuple[str, ...], options: NormOptions
) -> tuple[_native.Norm, dict[str, _Operand]]:
    x, called = arrays["x"], {"x": "x" if options.statistics else "z", results[0]: "out"}
    types = {name: array.dtype for name, array in arrays.items()}
    for name, given in types.items():
        if name in results:
            types[name] = as_dtype(f"the dtype of {called.get(name, name)}", given)
        check_real(called.get(name, name), given)
    dtype = _operand_type(types, types.get(results[0]))
    groups = 0 if options.groups is None else as_int("groups", options.groups, bits=31)
    if options.groups is not None and groups < 1:
        raise ValueError(f"groups must be at least 1, or None for batch norm; got {groups}")
    layout = _layout_of(x, options)
    n, _, *sizes = layout.sizes("x", x.shape)
    c = _channels(arrays, layout, groups, options.channels)
    norm = _native.Norm(
        dtype,
        (n, c, *sizes),
        backward="dy" in arrays,
        groups=groups,
        statistics=options.statistics,
        eps=as_float("eps", options.eps),
        activation=as_choice("activation", options.activation, ACTIVATIONS),
        negative_slope=as_float("negative_slope", options.negative_slope),
        threads=0 if options.threads is None else thread_count(options.threads),
        isa=isa_name(options.isa),
    )
    operands = {}
    for name in dict.fromkeys((*arrays, *results)):
        slot, label = _native.NORM_SLOTS.index(name), called.get(name, name)
        if name in _LIKE_X:
            own = dtype if name == "x" or types.get(name, dtype) == dtype else sum_type(dtype)
            shape, order = x.shape, memory_order(layout, x.shape, x.strides)
            axes = [layout.axes.find(letter) for letter in layout.logical]
            port = _native.Port(slot, axes, [(), layout.block_axes("C")])
        else:
            own, shape = sum_type(dtype), (n, groups) if groups and name in _STATISTICS else (c,)
            order = list(range(len(shape)))
            port = _native.Port(slot, order, [(), ()])
        if name in arrays and arrays[name].shape != shape:
            raise ValueError(f"{label} has shape {arrays[name].shape}, but needs {shape}")
        if name in arrays and name in results:
            check_result_type(
                f"the dtype of {label}", types[name], dtype if name in _LIKE_X else own
            )
        operands[name] = _Operand(port, own, shape, dense_strides(shape, own.itemsize, order))
    return norm, operands


def run_norm(
    inputs: dict[str, Array], results: dict[str, Any], options: NormOptions
) -> dict[str, Array]:
    """Both go by slot, and a result is None unless the caller has an array for it. Returns both."""
    arrays = inputs.copy()
    for name, out in results.items():
        if isinstance(out, np.ndarray):
            arrays[name] = np.asarray(out)
        elif out is not None:
            raise TypeError(f"out must be a NumPy array, got {type(out).__name__}")
    described = [(name, array.dtype, array.shape) for name, array in arrays.items()]
    key = _native.options_key("norm", described, inputs["x"].strides, options)
    signature = SIGNATURES.get(key)
    if signature is None:
        signature = _signature(arrays, tuple(results), options)
        remember(key, signature)
    norm, operands = signature

    if "dx" in arrays:  # C would let it be exactly dy
        check_apart("dx", arrays["dx"], {"dy": arrays["dy"]})
    bound = {}
    for name, (_, dtype, shape, strides) in operands.items():
        array = arrays.get(name)
        if array is None:
            array = _native.new_array(shape, strides, dtype)
        elif name in results and not (array.dtype == dtype and array.flags.behaved):
            check_writeable("out", array)
            check_apart(name, array, arrays)
            array = _native.new_array(shape, strides, dtype)
        elif not (array.dtype == dtype and array.flags.aligned):
            for out in sorted(results.keys() & arrays.keys()):
                check_apart(out, arrays[out], {name: array})
            array = np.array(array, dtype)
        bound[name] = array
    norm.run([(operands[name].port, array) for name, array in bound.items()])
    for name, out in results.items():
        if out is not None:
            if bound[name] is not arrays[name]:
                store_rounded(arrays[name], bound[name])
            bound[name] = out
    return bound

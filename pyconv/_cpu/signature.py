"""What a function call does, as far as that follows from shapes, types and options.

Working it out takes far longer than a small convolution, so it is done once and cached.
"""

import dataclasses
import functools
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .. import _native
from .._core.arguments import BACKWARD_BIAS, BACKWARD_DATA, FORWARD, as_shape
from .._core.dtypes import (
    FLOAT32,
    FLOAT64,
    Array,
    DType,
    as_dtype,
    check_real,
    check_result_type,
    is_integer,
    operand_type,
    sum_type,
)
from .._core.geometry import Geometry, Options, Shaped, bias_geometry, geometry_of
from .._core.layout import dense_strides, is_channels_last, memory_order
from .engine import make_engine
from .frozen import packing_key
from .integers import product_bits, type_bits
from .machine import thread_count

OPERAND_SLOTS = {"x": "input", "w": "weight", "dy": "grad_output"}
OUTS = ("out", "bias out")  # each has its type in the argument of its name and "_dtype"
# About a microsecond's work: no second thread can help, and asking for the default costs a syscall.
_TINY_MULTIPLIES = 2**14


class Input(NamedTuple):
    name: str
    port: _native.Port
    dtype: DType  # that it must be converted to


class Result(NamedTuple):
    name: str
    port: _native.Port
    dtype: DType
    written: DType  # by C. If it is another, the result is rounded from it
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # of a new array


class Signature(NamedTuple):
    engine_for: Callable[[int], _native.Engine]  # a thread count
    threads: int | None  # None for the default, which may change between calls
    inputs: tuple[Input, ...]
    results: tuple[Result, ...]
    packing_key: object
    wide: Geometry | None  # if the operands are integers whose sums float64 may not hold


# By a key that _native.BaseCall makes; pyconv.torch and pyconv.gpu keep theirs here too, so that
# tuning drops them all. Each takes a few kilobytes, whatever the problem's size.
SIGNATURES: dict[object, Any] = {}
MAX_SIGNATURES = 2048


def remember(key: object, signature: object) -> None:
    if len(SIGNATURES) >= MAX_SIGNATURES:
        SIGNATURES.clear()
    SIGNATURES[key] = signature


def slot_of(pass_: int, name: str) -> str:
    """An argument that is neither an operand nor a result has its slot's name."""
    if name in OUTS:
        return _native.WRITTEN_SLOTS[pass_][OUTS.index(name)]
    return OPERAND_SLOTS.get(name, name)


def _result_type(name: str, out: DType | None, out_dtype: Any) -> DType | None:
    asked = None if out_dtype is None else as_dtype("out_dtype", out_dtype)
    given = None if out is None else as_dtype(f"the dtype of {name}", out)
    if asked is not None and given is not None and asked != given:
        raise TypeError(f"out_dtype is {asked}, but {name} has dtype {given}")
    return given if asked is None else asked


def _geometry(
    pass_: int, arrays: dict[str, Shaped], dtype: DType, arguments: Mapping[str, Any]
) -> Geometry:
    options = Options.among(arguments)
    if pass_ == BACKWARD_BIAS:
        return bias_geometry(arrays["dy"], dtype, options, arrays.get("out"))
    x = arrays.get("x") or Shaped("input_shape", as_shape("input_shape", arguments["input_shape"]))
    w = arrays.get("w") or Shaped(
        "weight_shape", as_shape("weight_shape", arguments["weight_shape"])
    )
    others = {
        slot_of(pass_, name): array for name, array in arrays.items() if name not in ("x", "w")
    }
    return geometry_of(x, w, dtype, options, others)


def _threads_for(g: Geometry, threads: Any) -> int | None:
    if threads is not None:
        return thread_count(threads)
    pixels = g.n * max(math.prod(g.input), math.prod(g.output))
    weights = math.prod(g.sizes_of("weight")) + g.k * g.matrix_columns
    return 1 if max(pixels, 1) * weights < _TINY_MULTIPLIES else None


def signature_of(
    pass_: int, arrays: dict[str, Any], model: Array, arguments: Mapping[str, Any]
) -> Signature:
    """`arrays` are those among the arguments, as NumPy views them. See `_native.BaseCall`."""
    types = {name: array.dtype for name, array in arrays.items()}
    names = OUTS if "bias out" in arguments else OUTS[:1]
    for name, each in types.items():
        if name not in names:
            check_real(name, each)
    asked = [_result_type(name, types.get(name), arguments.get(f"{name}_dtype")) for name in names]
    operands = {name: types[name] for name in OPERAND_SLOTS if name in types}
    dtype = operand_type(operands, asked[0])
    shapes = {name: Shaped(name, array.shape) for name, array in arrays.items()}
    if "bias" in shapes and not shapes["bias"].shape:
        del shapes["bias"]  # a scalar, which C reads with a stride of 0
    geometry = _geometry(pass_, shapes, dtype, arguments)

    isa, config = arguments.get("isa"), arguments.get("config")
    if isinstance(config, Mapping):
        config = dict(config)  # an engine may be made after the caller has changed it
    algorithm = arguments.get("algorithm", "auto")
    integers = [each for each in operands.values() if is_integer(each)]
    if integers and config is None and isinstance(algorithm, str) and algorithm == "auto":
        algorithm = "direct"
    wide = None
    if len(integers) == len(operands):
        bits, alone = type_bits(integers), len(types) == len(operands)
        if bits > product_bits(geometry, pass_, FLOAT64):
            wide = geometry
        elif alone and FLOAT64 not in asked and bits <= product_bits(geometry, pass_, FLOAT32):
            dtype = FLOAT32  # as exact, in half the time and memory
            geometry = dataclasses.replace(geometry, dtype=dtype)

    same_layouts = geometry.x_layout == geometry.y_layout
    order = (
        memory_order(geometry.x_layout, model.shape, model.strides)
        if same_layouts
        else list(range(geometry.x_layout.ndim))
    )
    results = []
    for name, each in zip(names, asked, strict=True):
        result_type = dtype if each is None else each
        if not integers:
            check_result_type(
                f"the dtype of {name}" if name in types else "out_dtype", result_type, dtype
            )
        written = dtype if result_type == dtype else sum_type(dtype)
        size = geometry.shape_of(slot_of(pass_, name))
        if math.prod(max(each, 1) for each in size) * written.itemsize > sys.maxsize:
            raise ValueError(f"the result is too large: it would have shape {size}")
        follows = same_layouts and pass_ in (FORWARD, BACKWARD_DATA)
        strides = dense_strides(size, result_type.itemsize, order if follows else range(len(size)))
        results.append(
            Result(name, geometry.port(slot_of(pass_, name)), result_type, written, size, strides)
        )
    inputs = tuple(
        Input(
            name,
            geometry.port(slot_of(pass_, name), scalar=name not in shapes),
            dtype if name in OPERAND_SLOTS or own == dtype else sum_type(dtype),
        )
        for name, own in types.items()
        if name not in names
    )
    channels_last = is_channels_last(geometry.x_layout, order)

    @functools.lru_cache(maxsize=4)
    def engine_for(count: int) -> _native.Engine:
        how = {"isa": isa, "algorithm": algorithm, "config": config}
        return make_engine(geometry, [pass_], threads=count, channels_last=channels_last, **how)

    count = _threads_for(geometry, arguments.get("threads"))
    return Signature(engine_for, count, inputs, tuple(results), packing_key(geometry), wide)

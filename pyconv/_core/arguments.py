"""Reading the options that users pass. Ranges of geometry are checked in C."""

import numbers
import operator
import reprlib
import sys
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from .dtypes import Array

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = (
    int | Sequence[int | Sequence[int]] | Literal["valid", "same", "same_lower", "causal", "full"]
)
Activation: TypeAlias = Literal[
    "relu", "relu6", "leaky_relu", "gelu", "silu", "hardswish", "sigmoid"
]
Algorithm: TypeAlias = Literal["auto", "direct", "winograd"]
Pass: TypeAlias = Literal["forward", "backward_data", "backward_weight"]

# In the order of their numbers in pyconv.h.
ACTIVATIONS = (None, "relu", "relu6", "leaky_relu", "gelu", "silu", "hardswish", "sigmoid")
ALGORITHMS = ("auto", "direct", "winograd")
PASSES: tuple[Pass, ...] = ("forward", "backward_data", "backward_weight")
FORWARD, BACKWARD_DATA, BACKWARD_WEIGHT, BACKWARD_BIAS = range(4)


def as_int(name: str, value: Any, bits: int = 63) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be an integer, got {reprlib.repr(value)}")
    if number.bit_length() > bits:
        raise ValueError(f"{name} is {number}, which is too large: it must be under 2**{bits}")
    return number


def as_float(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {reprlib.repr(value)}")
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise ValueError(f"{name} is too large: it must be under {sys.float_info.max:.1e}")
    return float(value)


def as_bool(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {reprlib.repr(value)}")
    return bool(value)


def as_text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, got {reprlib.repr(value)}")
    if not value.isprintable():
        raise ValueError(f"{name} is {value!r}, which has unprintable characters")
    return value


def as_choice(name: str, value: object, choices: Sequence[str | None]) -> int:
    """The index of `value` among the choices."""
    if (value is None or isinstance(value, str)) and value in choices:
        return choices.index(value)
    if value is not None:
        as_text(name, value)
    raise ValueError(f"{name} is {value!r}; it must be one of {', '.join(map(repr, choices))}")


def check_unmasked(name: str, value: object) -> None:
    """NumPy drops the mask of an array, and of the arrays in a list."""
    if isinstance(value, list | tuple):
        if not {*map(type, value)} <= {float, int}:
            for entry in value:
                check_unmasked(name, entry)
    elif type(value) is not np.ndarray and np.ma.is_masked(value):  # np.ma is slow to import
        raise ValueError(
            f"{name} has masked elements, but pyconv takes no mask. Say what they count as, "
            "with .filled(0) or .filled(np.nan)"
        )


def as_array(name: str, value: Any) -> Array:
    if type(value) is np.ndarray:
        return value
    try:
        array = np.asanyarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None
    check_unmasked(name, value if isinstance(value, list | tuple) else array)
    return np.asarray(array)


def is_sequence(value: object) -> bool:
    if value is None or type(value) is tuple:  # far quicker than asking Sequence
        return value is not None
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def entries(name: str, value: Any, rank: int) -> list[Any]:
    """One entry for each spatial axis, from one for all or from a sequence."""
    if not is_sequence(value):
        return [value] * rank
    if len(value) != rank:
        raise ValueError(
            f"{name} is {value!r}, but needs one entry for each of the {rank} spatial axes"
        )
    return list(value)


def as_triple(name: str, value: Any) -> tuple[Any, Any, Any]:
    if (isinstance(value, np.ndarray) and name == "out") or not is_sequence(value):
        raise TypeError(f"{name} must be a triple, for dx, dw and db, got {type(value).__name__}")
    if len(value) != 3:
        raise ValueError(f"{name} must have 3 entries, for dx, dw and db, got {len(value)}")
    return value[0], value[1], value[2]


def per_axis(name: str, value: object, rank: int) -> tuple[int, ...]:
    return tuple(as_int(name, entry) for entry in entries(name, value, rank))


def as_shape(name: str, value: Any) -> tuple[int, ...]:
    if isinstance(value, np.ndarray) and value.ndim > 1:
        raise TypeError(f"{name} must be a shape, got an array of shape {value.shape}")
    if not is_sequence(value):
        raise TypeError(f"{name} must be a sequence of integers, got {value!r}")
    shape = tuple(as_int(f"each size in {name}", size) for size in value)
    if any(size < 0 for size in shape):
        raise ValueError(f"{name} is {shape}, but sizes must not be negative")
    return shape

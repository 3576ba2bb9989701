"""Element types: which one a convolution runs in, and which its results may have."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
FLOAT16 = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
SUPPORTED = (FLOAT32, FLOAT64, FLOAT16, BFLOAT16)
_NAMES = "float32, float64, float16 or bfloat16"


def as_dtype(name: str, value: DTypeLike) -> DType:
    """One of the supported types, in native byte order."""
    try:
        dtype = np.dtype(value).newbyteorder("=")
    except (TypeError, ValueError, SyntaxError):
        raise TypeError(f"{name} must be {_NAMES}, got {value!r}") from None
    if value is None or dtype not in SUPPORTED:  # NumPy reads None as float64
        raise TypeError(f"{name} must be {_NAMES}, got {None if value is None else dtype}")
    return dtype


def check_real(name: str, dtype: DType) -> None:
    if (
        dtype not in SUPPORTED
        and not is_integer(dtype)
        and dtype.newbyteorder("=") not in SUPPORTED
    ):
        raise TypeError(f"{name} has dtype {dtype}; it must be integer, {_NAMES}")


def sum_type(dtype: DType) -> DType:
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "biu"


def promoted(*dtypes: DType) -> DType:
    """As in NumPy, which with some versions of ml_dtypes has no rule for bfloat16."""
    native = [dtype.newbyteorder("=") for dtype in dtypes]
    if BFLOAT16 in native and all(each == BFLOAT16 or each.itemsize == 1 for each in native):
        return BFLOAT16
    return np.result_type(*(FLOAT32 if each == BFLOAT16 else each for each in native))


def operand_type(operands: dict[str, DType], result: DType | None) -> DType:
    """The type that the operands are convolved in."""
    integers = [is_integer(each) for each in operands.values()]
    if all(integers):
        if result is None:
            given = " and ".join(f"{name} is {each}" for name, each in operands.items())
            raise TypeError(f"{given}: integer operands need out_dtype, one of {_NAMES}")
        return FLOAT64
    if any(integers) and result is not None and result == FLOAT64:
        return FLOAT64
    return promoted(*operands.values())


def check_result_type(name: str, result: DType, operands: DType) -> None:
    if result not in (operands, sum_type(operands)):
        allowed = " or ".join(dict.fromkeys([operands.name, sum_type(operands).name]))
        raise TypeError(f"{name} is {result}, but {operands} operands give {allowed}")


def round_to_odd(nearest: Array, error: Array) -> Array:
    """Moves each inexact value to its odd neighbour, so that rounding it again to a narrower type
    gives what one rounding would. `error` has the sign of the exact value less `nearest`."""
    even = nearest.view(f"u{nearest.itemsize}") & 1 == 0
    beyond = np.copysign(np.inf, error).astype(nearest.dtype)
    return np.where(even & (abs(error) > 0), np.nextafter(nearest, beyond), nearest)


def store_rounded(out: Array, values: Array) -> None:
    """Rounds once, and overflows to Inf in silence, as the kernels do."""
    with np.errstate(all="ignore"):
        if values.dtype == FLOAT64 and out.dtype.type is BFLOAT16.type:  # cast through float32
            nearest = values.astype(FLOAT32)
            values = round_to_odd(nearest, values - nearest)
        out[...] = values

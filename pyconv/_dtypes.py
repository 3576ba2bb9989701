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
    if dtype.kind not in "biu" and dtype.newbyteorder("=") not in SUPPORTED:
        raise TypeError(f"{name} has dtype {dtype}; it must be integer, {_NAMES}")


def sum_type(dtype: DType) -> DType:
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


def operand_type(operands: dict[str, DType], result: DType | None) -> DType:
    """The type that the operands are convolved in."""
    dtype = np.result_type(*operands.values()).newbyteorder("=")
    if dtype in SUPPORTED and any(each.kind not in "biu" for each in operands.values()):
        return dtype
    if result is None:
        given = " and ".join(f"{name} is {each}" for name, each in operands.items())
        raise TypeError(f"{given}: integer operands need out_dtype, one of {_NAMES}")
    return result


def check_result_type(name: str, result: DType, operands: DType) -> None:
    if result not in (operands, sum_type(operands)):
        allowed = " or ".join(dict.fromkeys([operands.name, sum_type(operands).name]))
        raise TypeError(f"{name} is {result}, but {operands} operands give {allowed}")

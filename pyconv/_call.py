"""One function call: converting its inputs, allocating its results, and running it."""

from typing import Any

import numpy as np

from . import _pyconv
from ._arguments import as_array
from ._dtypes import Array, DType
from ._frozen import Frozen, thaw
from ._geometry import Geometry
from ._lanes import is_proven
from ._signature import OPERAND_SLOTS, OUTS, SIGNATURES, Signature, remember, signature_of


def as_operand(name: str, value: Any) -> Array | Frozen:
    if isinstance(value, Frozen) and name == "w":
        return value
    if name in OUTS and not isinstance(value, np.ndarray):
        raise TypeError(f"{name} must be a NumPy array, got {type(value).__name__}")
    return as_array(name, value)


def check_apart(name: str, result: Array, others: dict[str, Any]) -> None:
    """For results that C does not see together with these arrays."""
    for other_name, other in others.items():
        if other_name == name or not isinstance(other, np.ndarray):
            continue
        in_place = (
            other_name == "residual" and other.__array_interface__ == result.__array_interface__
        )
        if not in_place and np.shares_memory(result, other):
            raise ValueError(f"{name} overlaps {other_name} in memory; a result needs its own")


class Call(_pyconv.BaseCall):
    """Everything is checked when it is made, and nothing is written until it runs.

    The compiled base binds the arrays that C can use as they are, and asks here about the rest.
    """

    __slots__ = ()

    signatures = SIGNATURES
    as_operand = staticmethod(as_operand)

    def new_signature(self, key: bytes | None, pass_: int, *settings: Any) -> Signature:
        signature = signature_of(pass_, self.arrays, *settings)
        if key is not None:
            remember(key, signature)
        return signature

    def check_lanes(self, geometry: Geometry) -> None:
        given = OPERAND_SLOTS.keys() & self.arrays
        operands = {OPERAND_SLOTS[name]: np.asarray(self.arrays[name]) for name in given}
        for side in geometry.doubts:
            is_proven(geometry, side, operands)

    def converted(self, name: str, dtype: DType, form_key: object) -> Array:
        """What to bind for an input that is frozen, unaligned or of another type."""
        array = self.arrays[name]
        if isinstance(array, Frozen):
            array, self.forms = thaw(array, dtype, form_key)
            return array
        for out in self.arrays.keys() & OUTS:
            check_apart(out, self.arrays[out], {name: array})
        return np.array(array, dtype)

    def substitute(self, name: str, dtype: DType) -> Array:
        """What to write in place of an `out` that C cannot, and then copy back."""
        out = self.arrays[name]
        if not out.flags.writeable:
            raise ValueError(f"{name} is read-only, but must be writeable")
        check_apart(name, out, self.arrays)
        return np.array(out, dtype)

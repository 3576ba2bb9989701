"""One function call: converting its inputs, allocating its results, and running it."""

from typing import Any

import numpy as np

from .. import _native
from .._core.arguments import FORWARD, as_array
from .._core.dtypes import FLOAT64, Array, DType, store_rounded
from .._core.geometry import Geometry
from .frozen import Frozen, thaw
from .integers import product_bits, value_bits, wide_sums
from .signature import OPERAND_SLOTS, OUTS, SIGNATURES, Signature, remember, signature_of, slot_of

_OVERLAP_EFFORT = 100_000  # steps after which a search gives up, so that no strides can stall it
_BEYOND_THE_SUM = {
    *("bias", "residual", "activation", "matrix"),
    *("out", "out_dtype", "accumulate", "config"),
}


def as_operand(name: str, value: Any) -> Array | Frozen:
    if name == "w" and isinstance(value, Frozen):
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


def _overlaps_itself(array: Array) -> bool:
    """Two elements that meet can be moved together, until they are at 0 on the axes where they
    agree, and one is at 0 on the first axis where they differ."""
    for axis in range(array.ndim):
        agreed = (slice(1),) * axis
        first, later = array[*agreed, :1], array[*agreed, 1:]
        if np.may_share_memory(first, later, _OVERLAP_EFFORT):  # type: ignore[arg-type]
            return True
    return False


def check_writeable(name: str, out: Array) -> None:
    if not out.flags.writeable:
        raise ValueError(f"{name} is read-only, but must be writeable")
    if _overlaps_itself(out):
        raise ValueError(
            f"{name} has elements that overlap each other, as a broadcast array does; a result "
            "needs memory for each"
        )


class Call(_native.BaseCall):
    """Everything is checked when it is made, and nothing is written until it runs.

    The compiled base binds the arrays that C can use as they are, and asks here about the rest.
    """

    __slots__ = ()

    signatures = SIGNATURES
    as_operand = staticmethod(as_operand)
    store = staticmethod(store_rounded)

    def new_signature(
        self, key: bytes | None, pass_: int, arguments: dict[str, Any], model: Array | None
    ) -> Signature:
        for name in (*OPERAND_SLOTS, "matrix"):
            if name in arguments and name not in self.arrays:
                raise TypeError(f"{name} must be an array, got None")
        if model is None:
            model = next(iter(self.arrays.values()))
        signature = signature_of(pass_, self.arrays, model, arguments)
        if key is not None:
            remember(key, signature)
        return signature

    def converted(self, name: str, dtype: DType, packing_key: object) -> Array:
        """What to bind for an input that is frozen, unaligned or of another type."""
        array = self.arrays[name]
        if isinstance(array, Frozen):
            array, self.packed = thaw(array, dtype, packing_key)
            return array
        for out in sorted(self.arrays.keys() & OUTS):
            check_apart(out, self.arrays[out], {name: array})
        return np.array(array, dtype)

    def substitute(self, name: str, out: Array, dtype: DType) -> Array:
        """What to write in place of a result that C cannot, and then store in it."""
        out = self.arrays.get(name, out)  # without its subclass
        check_writeable(name, out)
        check_apart(name, out, self.arrays)
        return np.array(out, dtype) if self.accumulate else np.zeros_like(out, dtype)

    def bind_wide_sums(self, g: Geometry, pass_: int, arguments: dict[str, Any]) -> None:
        """Where the values are too large for float64, makes the exact sums beforehand. C then adds
        them to a convolution of zeros, and does the rest of the pass as ever."""
        names = [name for name in OPERAND_SLOTS if name in self.arrays]
        operands = [np.asarray(self.arrays[name]) for name in names]
        bits = product_bits(g, pass_, FLOAT64)
        if sum(map(value_bits, operands)) <= bits:
            return
        plain = {name: arguments[name] for name in arguments if name not in _BEYOND_THE_SUM}
        plain |= {"channels": (g.c, g.k), "algorithm": "direct"}

        def convolve(*digits: Array) -> Array:
            return Call(pass_, plain | dict(zip(names, digits, strict=True))).run()[0]

        (out,) = self.results
        sums = wide_sums(convolve, operands, bits, out.dtype.newbyteorder("="))
        zeros = np.broadcast_to(0.0, operands[0].shape)
        if pass_ == FORWARD:
            if "residual" in self.arrays:
                sums += self.converted("residual", FLOAT64, None)
            self.bindings.append((g.port("residual"), sums))
        else:
            sums += self.substitute("out", out, FLOAT64)
            self.bindings.append((g.port(slot_of(pass_, "out")), sums))
            self.copy_back, self.accumulate = ((out, sums),), True
        self.bindings.append((g.port(OPERAND_SLOTS[names[0]]), zeros))

"""Exact sums of products of integers, from floating-point kernels.

A float type sums integers exactly while every partial sum fits its significand. Operands too wide
for float64 are cut into digits that are not, and each pair of digits is convolved alone.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from .._core.arguments import BACKWARD_DATA, FORWARD
from .._core.dtypes import FLOAT64, Array, DType, round_to_odd
from .._core.geometry import Geometry


def product_bits(g: Geometry, pass_: int, dtype: DType) -> int:
    """How wide a product may be, for `dtype` to hold any sum of the pass exactly."""
    if pass_ in (FORWARD, BACKWARD_DATA):
        terms = (g.c if pass_ == FORWARD else g.k) // g.groups * math.prod(g.kernel)
    else:
        terms = g.n * max(math.prod(g.output), g.transposed * math.prod(g.input))
    return int(np.finfo(dtype).nmant) + 1 - terms.bit_length()


def type_bits(dtypes: Iterable[DType]) -> int:
    """The width of the largest product that integers of these types can have."""
    return sum(1 if each.kind == "b" else 8 * each.itemsize - (each.kind == "i") for each in dtypes)


def value_bits(array: Array) -> int:
    return max(int(array.max(initial=0)), -int(array.min(initial=0))).bit_length()


def _digit(array: Array, shift: int, width: int, *, leading: bool) -> Array:
    """The leading digit has the sign."""
    return (array >> shift if leading else (array >> shift) & (2**width - 1)).astype(FLOAT64)


def wide_sums(
    convolve: Callable[..., Array], operands: Sequence[Array], bits: int, result: DType
) -> Array:
    """`convolve(*operands)` in float64, ready for its one rounding to `result`."""
    width = max(bits // len(operands), 1)
    places = [range(0, max(value_bits(each), 1), width) for each in operands]
    total = error = np.zeros(())
    for shifts in sorted(itertools.product(*places), key=sum, reverse=True):
        digits = (
            _digit(array, shift, width, leading=shift == place[-1])
            for array, shift, place in zip(operands, shifts, places, strict=True)
        )
        total, lost = _two_sum(total, np.ldexp(convolve(*digits), sum(shifts)))
        error = error + lost
    total, error = _two_sum(total, error)
    return total if result == FLOAT64 else round_to_odd(total, error)


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and exactly what the rounding lost (Knuth)."""
    total = a + b
    of_b = total - a
    return total, (a - (total - of_b)) + (b - of_b)

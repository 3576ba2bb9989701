"""A convolution as one form, sum(conv(x, w) * y), which is linear in each of three tensors.

Each pass takes two of them and gives the form's gradient for the third. So the derivatives and
transposes of a pass are passes again, to any order.
"""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import jax
from jax import lax

from .._core.dtypes import FLOAT32, FLOAT64, DType

Shape = tuple[int, ...]


class Role(enum.IntEnum):
    """In the order of `dimension_numbers`. A gradient has the role of its tensor."""

    X = 0
    W = 1
    Y = 2

    @property
    def others(self) -> list["Role"]:
        return [role for role in Role if role != self]


class Convolution(NamedTuple):
    """Arguments of jax.lax.conv_general_dilated, as its primitive has them."""

    window_strides: Shape
    padding: tuple[tuple[int, int], ...]
    lhs_dilation: Shape
    rhs_dilation: Shape
    dimension_numbers: lax.ConvDimensionNumbers
    feature_group_count: int
    precision: tuple[lax.Precision, lax.Precision] | None

    @property
    def transposed(self) -> bool:
        return any(step > 1 for step in self.lhs_dilation)

    def by_lax(self, x: jax.Array, w: jax.Array, dtype: DType | None = None) -> jax.Array:
        return lax.conv_general_dilated(x, w, **self._asdict(), preferred_element_type=dtype)

    def sizes(self, role: Role, shape: Sequence[int]) -> Shape:
        """Batch or outputs, then channels, then space."""
        return tuple(shape[axis] for axis in self.dimension_numbers[role])

    def reaches(self, w_shape: Sequence[int]) -> list[int]:
        """From the filter's first tap to its last, along each spatial axis."""
        kernel = self.sizes(Role.W, w_shape)[2:]
        return [(taps - 1) * step for taps, step in zip(kernel, self.rhs_dilation, strict=True)]


class Pass(NamedTuple):
    """What the primitive computes. Its operands have the other two roles, in order."""

    conv: Convolution
    role: Role
    shape: Shape
    dtype: DType

    def operand_type(self, a: DType, b: DType) -> DType:
        """Types differ only under `preferred_element_type`. This one holds both operands."""
        if FLOAT64 in (a, b, self.dtype):
            return FLOAT64
        return a if a == b else FLOAT32

"""The public description of a convolution."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

from numpy.typing import DTypeLike

from .arguments import Activation, Padding, PerAxis, as_shape
from .dtypes import DType, as_dtype
from .geometry import Geometry, Options, Shaped, geometry_of


@dataclass(frozen=True, init=False)
class Problem:
    """A convolution's shapes, type and options: checked, frozen and hashable.

    The arguments are those of `conv`, or with `transposed` those of `conv_transpose`. The
    attributes hold them in one form, with an entry for each axis and padding as (before, after),
    so that equal convolutions compare equal.
    `channels` is None beside a filter without blocks, whose shape says the same.
    """

    __module__ = "pyconv"  # pickles name the public class, wherever it is defined

    input_shape: tuple[int, ...]
    weight_shape: tuple[int, ...]
    dtype: DType
    stride: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...]
    groups: int
    layout: str | None
    out_layout: str | None
    filter_layout: str | None
    channels: tuple[int, int] | None
    activation: str | None
    negative_slope: float
    transposed: bool
    output_padding: tuple[int, ...]
    output_shape: tuple[int, ...] = field(init=False)
    _geometry: Geometry = field(init=False, repr=False, compare=False)

    def __init__(
        self,
        input_shape: Sequence[int],
        weight_shape: Sequence[int],
        dtype: DTypeLike = "float32",
        *,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        layout: str | None = None,
        out_layout: str | None = None,
        filter_layout: str | None = None,
        channels: Sequence[int] | None = None,
        activation: Activation | None = None,
        negative_slope: float = 0.01,
        transposed: bool = False,
        output_padding: PerAxis = 0,
    ) -> None:
        options = Options.among(locals())
        x = Shaped("input_shape", as_shape("input_shape", input_shape))
        w = Shaped("weight_shape", as_shape("weight_shape", weight_shape))
        g = geometry_of(x, w, as_dtype("dtype", dtype), options, {})
        bare = "C" not in g.x_layout.axes
        vars(self).update(
            input_shape=x.shape,
            weight_shape=w.shape,
            dtype=g.dtype,
            stride=g.stride,
            padding=g.padding,
            dilation=g.dilation,
            groups=g.groups,
            layout=None if bare else str(g.x_layout),
            out_layout=None if bare else str(g.y_layout),
            filter_layout=None if bare else str(g.w_layout),
            channels=(g.c, g.k) if channels is not None and g.w_layout.blocks else None,
            activation=g.activation,
            negative_slope=g.negative_slope,
            transposed=g.transposed,
            output_padding=g.output_padding,
            output_shape=g.shape_of("output"),
            _geometry=g,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """By its public arguments alone, so that a later release can load it."""
        arguments = {each.name: getattr(self, each.name) for each in fields(self) if each.init}
        return partial(Problem, **arguments), ()


def geometry_in(problem: Problem) -> Geometry:
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a pyconv.Problem, got {type(problem).__name__}")
    return problem._geometry

"""From array shapes and options to one checked convolution."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import _native
from .arguments import ACTIVATIONS, as_bool, as_choice, as_float, as_int, per_axis
from .channels import (
    Count,
    allowed_counts,
    channels_of,
    count_in,
    filter_counts,
    given_counts,
    only_counts,
)
from .dtypes import DType
from .layout import MATRIX, VECTOR, Layout, parse_layout, plain_layout
from .padding import Pairs, padding_of

_X_SLOTS, _W_SLOTS = ("input", "grad_input"), ("weight", "grad_weight")
_BIAS_SLOTS = ("bias", "grad_bias")

# For arrays without batch and channels, as SciPy takes them.
_FOR_VOLUMES = (
    ". Three axes are read as batch, channels and length. For one volume and its filter, write "
    "conv(x[None, None], w[None, None])[0, 0]"
)
_FOR_COLOURS = (
    ". To filter each colour of an image of (height, width, colours), write "
    'conv(x[..., None], w[None, None], layout="HWNC")[..., 0]'
)


class Options(NamedTuple):
    """The options that shape a convolution, as the user gave them."""

    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: Any = 1
    layout: Any = None
    out_layout: Any = None
    filter_layout: Any = None
    channels: Any = None
    activation: Any = None
    negative_slope: Any = 0.01
    transposed: Any = False
    output_padding: Any = 0

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Options":
        """Those that a call's arguments name, and the defaults of the rest."""
        return cls(**{name: arguments[name] for name in cls._fields if name in arguments})


class Shaped(NamedTuple):
    """An array's shape, and the name that the user knows it by."""

    name: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Geometry:
    """A pyconv_problem, with the layouts of its arrays. Channels are totals over groups."""

    dtype: DType
    n: int
    c: int
    k: int
    groups: int
    input: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: Pairs
    transposed: bool
    output_padding: tuple[int, ...]
    activation: str | None
    negative_slope: float
    matrix_columns: int
    x_layout: Layout
    y_layout: Layout
    w_layout: Layout
    output: tuple[int, ...] = ()

    @property
    def activation_code(self) -> int:
        return ACTIVATIONS.index(self.activation)

    def layout_of(self, slot: str) -> Layout:
        if slot in _X_SLOTS:
            return self.x_layout
        if slot in _W_SLOTS:
            return self.w_layout
        if slot in _BIAS_SLOTS:
            return VECTOR
        return MATRIX if slot == "matrix" else self.y_layout

    def sizes_of(self, slot: str) -> tuple[int, ...]:
        if slot in _X_SLOTS:
            return (self.n, self.c, *self.input)
        if slot in _W_SLOTS:
            whole, grouped = (self.c, self.k) if self.transposed else (self.k, self.c)
            return (whole, grouped // self.groups, *self.kernel)
        if slot in _BIAS_SLOTS:
            return (self.k, 1)
        if slot == "matrix":
            return (self.k, self.matrix_columns)
        return (self.n, (slot == "output" and self.matrix_columns) or self.k, *self.output)

    def shape_of(self, slot: str) -> tuple[int, ...]:
        return self.layout_of(slot).shape(self.sizes_of(slot))

    def check_shape(self, slot: str, given: Shaped) -> None:
        if given.shape != self.shape_of(slot):
            raise ValueError(
                f"{given.name} has shape {given.shape}, but this convolution needs "
                f"{self.shape_of(slot)}"
            )

    def port(self, slot: str, *, scalar: bool = False) -> _native.Port:
        layout = self.layout_of(slot)
        axes = [] if scalar else [layout.axes.find(letter) for letter in layout.logical]
        blocks = [layout.block_axes(letter) for letter in layout.logical[:2]]
        return _native.Port(_native.SLOTS.index(slot), axes, blocks)


def layouts_of(x: Shaped, w: Shaped, options: Options) -> tuple[Layout, Layout, Layout]:
    """The layouts of x, y and w."""
    given = {
        name: parse_layout(name, text, leading)
        for name, leading in (("layout", "NC"), ("out_layout", "NC"), ("filter_layout", "OI"))
        if (text := getattr(options, name)) is not None
    }
    bare = not given and len(x.shape) == len(w.shape) in (1, 2)
    rank = len(given["layout"].axes) - 2 if "layout" in given else len(x.shape) - 2 * (not bare)
    if not 1 <= rank <= 3:
        raise ValueError(
            f"{x.name} has shape {x.shape} and {w.name} has shape {w.shape}, but they need two "
            "axes for batch and channels and 1 to 3 spatial axes, or 1 or 2 spatial axes alone"
        )
    for name, layout in given.items():
        if len(layout.axes) - 2 != rank:
            raise ValueError(f"{name} is '{layout}', but {x.name} has {rank} spatial axes")
    x_layout = given.get("layout", plain_layout("NC", rank, bare=bare))
    x_layout.sizes(*x)  # if x does not fit its layout, w is not to blame
    if "filter_layout" not in given and not bare and len(w.shape) != rank + 2:
        raise ValueError(
            f"{w.name} has shape {w.shape}, but needs {rank + 2} axes: two for channels, and one "
            f"for each spatial axis of {x.name}, which has shape {x.shape}"
            + (_FOR_COLOURS if (len(x.shape), len(w.shape)) == (3, 2) and not given else "")
        )
    w_layout = given.get("filter_layout", plain_layout("OI", rank, bare=bare))
    return x_layout, given.get("out_layout", x_layout), w_layout


def _with_k_channels(others: Mapping[str, Shaped], y_layout: Layout) -> Iterator[Count]:
    for slot, array in others.items():
        if slot in (*_BIAS_SLOTS, "matrix") and array.shape:
            yield count_in(*array, array.shape[0])
        elif slot in ("residual", "output", "grad_output") and "matrix" not in others:
            yield channels_of(*array, y_layout)


def possible_channels(
    x: Shaped, w: Shaped, options: Options, others: Mapping[str, Shaped]
) -> tuple[range, range]:
    """The values of c and of k that the shapes and `channels` allow."""
    x_layout, y_layout, w_layout = layouts_of(x, w, options)
    groups = as_int("groups", options.groups, bits=31)
    if groups < 1:
        raise ValueError(f"groups must be at least 1, got {groups}")
    given_c, given_k = given_counts(options.channels)
    w_c, w_k = filter_counts(*w, w_layout, groups)[:: -1 if options.transposed else 1]
    outputs = _with_k_channels(others, y_layout) if w_layout.blocks else ()
    plain = len(x.shape) == 3 and groups == 1 and options.layout is options.filter_layout is None
    advice = _FOR_VOLUMES if plain else ""
    return (
        allowed_counts("input", [channels_of(*x, x_layout), w_c, *given_c], groups, advice),
        allowed_counts("output", [w_k, *outputs, *given_k], groups),
    )


def _matrix_columns(matrix: Shaped | None, y_layout: Layout) -> int:
    if matrix and (len(matrix.shape) != 2 or not matrix.shape[1] or "C" not in y_layout.axes):
        raise ValueError(
            f"matrix has shape {matrix.shape}, but needs two axes, (channels of the convolution, "
            "channels of the result), and x needs a channel axis"
        )
    return matrix.shape[1] if matrix else 0


def geometry_of(
    x: Shaped, w: Shaped, dtype: DType, options: Options, others: Mapping[str, Shaped]
) -> Geometry:
    """Checks a convolution. `others` are its further arrays by slot: their shapes are checked
    too, and may give the true number of channels where a layout is blocked."""
    x_layout, y_layout, w_layout = layouts_of(x, w, options)
    n, _, *sizes = x_layout.sizes(*x)
    kernel, transposed = w_layout.sizes(*w)[2:], as_bool("transposed", options.transposed)
    matrix_columns = _matrix_columns(others.get("matrix"), y_layout)
    c, k = only_counts(*possible_channels(x, w, options, others))

    stride = per_axis("stride", options.stride, len(sizes))
    dilation = per_axis("dilation", options.dilation, len(sizes))
    reaches = [(taps - 1) * step + 1 for taps, step in zip(kernel, dilation, strict=True)]
    axes = list(zip(sizes, reaches, stride, strict=True))
    padding, output_padding = padding_of(
        options.padding, options.output_padding, axes, transposed=transposed
    )
    unchecked = Geometry(
        dtype=dtype,
        n=n,
        c=c,
        k=k,
        groups=as_int("groups", options.groups),
        input=tuple(sizes),
        kernel=kernel,
        stride=stride,
        dilation=dilation,
        padding=padding,
        transposed=transposed,
        output_padding=output_padding,
        activation=ACTIVATIONS[as_choice("activation", options.activation, ACTIVATIONS)],
        negative_slope=as_float("negative_slope", options.negative_slope),
        matrix_columns=matrix_columns,
        x_layout=x_layout,
        y_layout=y_layout,
        w_layout=w_layout,
    )
    geometry = dataclasses.replace(unchecked, output=_native.output_size(unchecked))
    for slot, array in others.items():
        geometry.check_shape(slot, array)
    return geometry


def bias_geometry(dy: Shaped, dtype: DType, options: Options, db: Shaped | None) -> Geometry:
    """A pointwise, depthwise convolution that has `dy` as its output."""
    name = "layout" if options.out_layout is None else "out_layout"
    text = getattr(options, name)
    if text is None and not 1 <= len(dy.shape) <= 5:
        raise ValueError(f"dy has shape {dy.shape}, but needs 1 to 5 axes")
    bare = text is None and len(dy.shape) <= 2
    if text is None:
        layout = plain_layout("NC", len(dy.shape) - 2 * (not bare), bare=bare)
    else:
        layout = parse_layout(name, text, "NC")
    _, k, *sizes = layout.sizes(*dy)
    if not all((k, *sizes)):
        raise ValueError(f"dy has shape {dy.shape}, but only its batch may be empty")
    counts = [channels_of(*dy, layout), *given_counts(options.channels)[1]]
    if db and len(db.shape) == 1:
        counts.append(count_in(*db, *db.shape))
    (k,) = allowed_counts("output", counts, 1)
    w = Shaped("its filter", (k, 1, *[1] * len(sizes))[2 * bare :])
    others = {"grad_bias": db} if db else {}
    return geometry_of(dy, w, dtype, Options(groups=k, layout=text), others)

"""From array shapes and options to one checked convolution."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import _pyconv
from ._arguments import ACTIVATIONS, as_choice, as_float, as_int, entries, is_sequence, per_axis
from ._dtypes import DType
from ._layout import MATRIX, VECTOR, Layout, parse_layout, plain_layout

# In the order of their numbers in pyconv.h.
SLOTS = (
    *("input", "weight", "bias", "residual", "output"),
    *("grad_output", "grad_input", "grad_weight", "grad_bias", "matrix"),
)
RESULT_SLOTS = ("output", "grad_input", "grad_weight", "grad_bias")
_X_SLOTS, _W_SLOTS = ("input", "grad_input"), ("weight", "grad_weight")
_BIAS_SLOTS = ("bias", "grad_bias")


class Options(NamedTuple):
    """The options that shape a convolution, as the user gave them."""

    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: Any = 1
    layout: Any = None
    out_layout: Any = None
    filter_layout: Any = None
    activation: Any = None
    negative_slope: Any = 0.01
    transposed: bool = False
    output_padding: Any = 0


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
    padding: tuple[tuple[int, int], ...]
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

    def port(self, slot: str) -> _pyconv.Port:
        layout = self.layout_of(slot)
        axes = [layout.axes.find(letter) for letter in layout.logical]
        blocks = [layout.block_axes(letter) for letter in layout.logical[:2]]
        return _pyconv.Port(SLOTS.index(slot), axes, blocks)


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
        )
    w_layout = given.get("filter_layout", plain_layout("OI", rank, bare=bare))
    return x_layout, given.get("out_layout", x_layout), w_layout


def _true_count(name: str, counts: Sequence[tuple[Shaped, int, int]], groups: int) -> int:
    """The largest count that every array allows. Each has a padded count, and its block size."""
    count = min(padded for _, padded, _ in counts)
    if any(count <= padded - block for _, padded, block in counts):
        said = ", but ".join(
            f"{array.name} of shape {array.shape} has {'up to ' * (block > 1)}{padded}"
            for array, padded, block in counts
        )
        with_groups = f" (groups={groups})" * (groups > 1)
        raise ValueError(f"the numbers of {name} channels differ{with_groups}: {said}")
    whole = count - count % groups
    return whole if all(whole > padded - block for _, padded, block in counts) else count


def _named_padding(
    name: str, size: int, reach: int, stride: int, *, transposed: bool
) -> tuple[tuple[int, int], int]:
    """Padding, and for a transposed convolution what must be added to reach size * stride."""
    covered = stride if transposed else (size - 1) % max(stride, 1) + 1
    total, extra = max(reach - covered, 0), max(covered - reach, 0) * transposed
    if name == "valid":
        return (0, 0), 0
    if name == "causal":
        return ((0, total) if transposed else (reach - 1, 0)), extra
    before = total // 2 if name == "same" else total - total // 2
    return (before, total - before), extra


def _pad_pair(entry: Any) -> tuple[int, int]:
    if is_sequence(entry) and len(entry) != 2:
        raise ValueError(f"padding has the entry {entry!r}; each must be an int or (before, after)")
    before, after = per_axis("padding", entry, 2)
    return before, after


def _padding_of(
    options: Options, sizes: Sequence[int], reaches: Sequence[int], strides: Sequence[int]
) -> tuple[tuple[tuple[int, int], ...], tuple[int, ...]]:
    """The padding and the output padding."""
    rank = len(sizes)
    output_padding = per_axis("output_padding", options.output_padding, rank)
    if not isinstance(options.padding, str):
        return tuple(map(_pad_pair, entries("padding", options.padding, rank))), output_padding
    as_choice("padding", options.padding, ("valid", "same", "same_lower", "causal"))
    if options.padding == "causal" and rank != 1:
        raise ValueError(f"padding 'causal' needs one spatial axis, but there are {rank}")
    named = [
        _named_padding(options.padding, *axis, transposed=options.transposed)
        for axis in zip(sizes, reaches, strides, strict=True)
    ]
    # A negative output_padding stays as it is, to be refused.
    extras = [
        given + extra * (given >= 0)
        for given, (_, extra) in zip(output_padding, named, strict=True)
    ]
    return tuple(_pad_pair(pair) for pair, _ in named), tuple(extras)


def geometry_of(
    x: Shaped, w: Shaped, dtype: DType, options: Options, others: Mapping[str, Shaped]
) -> Geometry:
    """Checks a convolution. `others` are its further arrays by slot: their shapes are checked
    too, and may give the true number of channels where a layout is blocked."""
    x_layout, y_layout, w_layout = layouts_of(x, w, options)
    n, c, *sizes = x_layout.sizes(*x)
    whole, grouped, *kernel = w_layout.sizes(*w)
    groups = as_int("groups", options.groups, bits=31)
    if groups < 1:
        raise ValueError(f"groups must be at least 1, got {groups}")

    w_counts = [
        (w, grouped * groups, w_layout.block("I") * groups),
        (w, whole, w_layout.block("O")),
    ]
    w_inputs, w_outputs = reversed(w_counts) if options.transposed else w_counts
    k_counts = [w_outputs]
    for slot, array in others.items() if w_layout.blocks else ():
        if slot in (*_BIAS_SLOTS, "matrix") and array.shape:
            k_counts.append((array, array.shape[0], 1))
        elif slot in ("residual", "output", "grad_output") and "matrix" not in others:
            k_counts.append((array, y_layout.sizes(*array)[1], y_layout.block("C")))

    matrix = others.get("matrix")
    if matrix and (len(matrix.shape) != 2 or not matrix.shape[1] or "C" not in y_layout.axes):
        raise ValueError(
            f"matrix has shape {matrix.shape}, but needs two axes, (channels of the convolution, "
            "channels of the result), and x needs a channel axis"
        )
    stride = per_axis("stride", options.stride, len(sizes))
    dilation = per_axis("dilation", options.dilation, len(sizes))
    reaches = [(taps - 1) * step + 1 for taps, step in zip(kernel, dilation, strict=True)]
    padding, output_padding = _padding_of(options, sizes, reaches, stride)
    unchecked = Geometry(
        dtype=dtype,
        n=n,
        c=as_int(
            "the number of input channels",
            _true_count("input", [(x, c, x_layout.block("C")), w_inputs], groups),
        ),
        k=as_int("the number of output channels", _true_count("output", k_counts, groups)),
        groups=groups,
        input=tuple(sizes),
        kernel=tuple(kernel),
        stride=stride,
        dilation=dilation,
        padding=padding,
        transposed=options.transposed,
        output_padding=output_padding,
        activation=ACTIVATIONS[as_choice("activation", options.activation, ACTIVATIONS)],
        negative_slope=as_float("negative_slope", options.negative_slope),
        matrix_columns=matrix.shape[1] if matrix else 0,
        x_layout=x_layout,
        y_layout=y_layout,
        w_layout=w_layout,
    )
    geometry = dataclasses.replace(unchecked, output=_pyconv.output_size(unchecked))
    for slot, array in others.items():
        geometry.check_shape(slot, array)
    return geometry


def bias_geometry(dy: Shaped, dtype: DType, options: Options, db: Shaped | None) -> Geometry:
    """A pointwise, depthwise convolution that has `dy` as its output."""
    name = "layout" if options.out_layout is None else "out_layout"
    text = getattr(options, name)
    bare = text is None and len(dy.shape) in (1, 2)
    axes = len(dy.shape) if text is None else len(parse_layout(name, text, "NC").axes)
    layout, _, _ = layouts_of(dy, Shaped("its filter", (1,) * axes), Options(layout=text))
    _, k, *sizes = layout.sizes(*dy)
    if db and len(db.shape) == 1:
        k = _true_count("output", [(dy, k, layout.block("C")), (db, db.shape[0], 1)], 1)
    w = Shaped("its filter", (k, 1, *[1] * len(sizes))[2 * bare :])
    others = {"grad_bias": db} if db else {}
    return geometry_of(dy, w, dtype, Options(groups=max(k, 1), layout=text), others)

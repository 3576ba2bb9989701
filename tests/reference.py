"""Convolution by its definition, in float64, with nothing taken from pyconv.

Arrays are channels first: x (n, c, *space), w (k, c / groups, *kernel). `stride` and `dilation`
are an int or one for each axis; `padding` is an int, or an int or (before, after) for each axis.
Every pass is a loop over the filter's taps, so it takes time in proportion to their number.
"""

import math

import ml_dtypes
import numpy as np

TOLERANCE = {
    np.dtype(np.float32): 2e-5,
    np.dtype(np.float64): 1e-12,
    np.dtype(np.float16): 1e-3,
    np.dtype(ml_dtypes.bfloat16): 8e-3,
}
DTYPES = tuple(TOLERANCE)


def exact(array):
    return np.asarray(array).astype(np.float64)


def error(got, want, magnitude=None):
    """norm(got - want) / norm(want), or NaN if either has one.

    Under cancellation, pass as `magnitude` the same result for the operands' absolute values.
    """
    got, want = exact(got), exact(want)
    assert got.shape == want.shape, f"shape {got.shape}, expected {want.shape}"
    difference = np.linalg.norm(got - want)
    scale = np.linalg.norm(want if magnitude is None else magnitude)
    return difference / scale if scale else difference and math.inf


def assert_close(got, want, magnitude=None, dtype=None):
    """The accuracy promise for `dtype`, by default the type of `got`."""
    tolerance = TOLERANCE[np.dtype(dtype or got.dtype).newbyteorder("=")]
    found = error(got, want, magnitude)
    assert found <= tolerance, f"relative error {found:.3g}, allowed {tolerance:.3g}"


def _per_axis(value, rank):
    return [value] * rank if isinstance(value, int | np.integer) else list(value)


class _Windows:
    """Which positions of the padded input each tap sees."""

    def __init__(self, sizes, kernel, stride=1, padding=0, dilation=1):
        rank = len(sizes)
        self.kernel = kernel
        self.stride, self.dilation = _per_axis(stride, rank), _per_axis(dilation, rank)
        pads = [_per_axis(entry, 2) for entry in _per_axis(padding, rank)]
        self.padded = [size + sum(pad) for size, pad in zip(sizes, pads, strict=True)]
        self.interior = (..., *(slice(p[0], p[0] + n) for p, n in zip(pads, sizes, strict=True)))
        axes = zip(self.padded, kernel, self.stride, self.dilation, strict=True)
        self.output = [(size - (taps - 1) * d - 1) // s + 1 for size, taps, s, d in axes]

    def pad(self, x):
        padded = np.zeros((*x.shape[:2], *self.padded))
        padded[self.interior] = x
        return padded

    def __iter__(self):
        """Index pairs: of a tap in w, and of what it sees in the padded x."""
        for tap in np.ndindex(*self.kernel):
            axes = zip(tap, self.output, self.stride, self.dilation, strict=True)
            yield (..., *tap), (..., *(slice(t * d, t * d + n * s, s) for t, n, s, d in axes))


def _by_group(activations, groups):
    """(n, groups, channels of a group, pixels)"""
    n, channels, *space = activations.shape
    return activations.reshape(n, groups, channels // groups, math.prod(space))


def _matrices(tap, groups):
    """(groups, k of a group, c of a group)"""
    return tap.reshape(groups, len(tap) // groups, tap.shape[1])


def activate(y, activation, negative_slope=0.01):
    return {
        None: lambda: y,
        "relu": lambda: np.maximum(y, 0),
        "relu6": lambda: np.clip(y, 0, 6),
        "leaky_relu": lambda: np.where(y < 0, y * negative_slope, y),
        "gelu": lambda: y * np.vectorize(math.erfc, [float])(-y / math.sqrt(2)) / 2,
        "silu": lambda: y * (1 + np.tanh(y / 2)) / 2,
        "hardswish": lambda: y * np.clip(y + 3, 0, 6) / 6,
        "sigmoid": lambda: (1 + np.tanh(y / 2)) / 2,
    }[activation]()


def slope(z, activation, negative_slope=0.01):
    sigmoid = activate(z, "sigmoid")
    return {
        None: lambda: np.ones_like(z),
        "relu": lambda: z > 0,
        "relu6": lambda: (z > 0) & (z < 6),
        "leaky_relu": lambda: np.where(z > 0, 1, negative_slope),
        "gelu": lambda: (
            np.vectorize(math.erfc, [float])(-z / math.sqrt(2)) / 2
            + z * np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
        ),
        "silu": lambda: sigmoid * (1 + z * (1 - sigmoid)),
        "hardswish": lambda: np.where(abs(z) < 3, z / 3 + 0.5, z > 0),
        "sigmoid": lambda: sigmoid * (1 - sigmoid),
    }[activation]()


def _finish(y, bias, residual, activation, negative_slope):
    if bias is not None:
        y = y + exact(bias).reshape(-1, *[1] * (y.ndim - 2))
    if residual is not None:
        y = y + exact(residual)
    return activate(y, activation, negative_slope)


def conv(
    x, w, bias=None, *, groups=1, residual=None, activation=None, negative_slope=0.01, **geometry
):
    x, w = exact(x), exact(w)
    windows = _Windows(x.shape[2:], w.shape[2:], **geometry)
    x = windows.pad(x)
    y = np.zeros((len(x), len(w), *windows.output))
    for tap, seen in windows:
        y += (_matrices(w[tap], groups) @ _by_group(x[seen], groups)).reshape(y.shape)
    return _finish(y, bias, residual, activation, negative_slope)


def conv_backward_data(dy, w, input_shape, *, groups=1, **geometry):
    dy, w = _by_group(exact(dy), groups), exact(w)
    windows = _Windows(input_shape[2:], w.shape[2:], **geometry)
    dx = np.zeros((*input_shape[:2], *windows.padded))
    for tap, seen in windows:
        dx[seen] += (_matrices(w[tap], groups).mT @ dy).reshape(dx[seen].shape)
    return dx[windows.interior]


def conv_backward_weight(x, dy, weight_shape, *, groups=1, **geometry):
    x, dy = exact(x), _by_group(exact(dy), groups)
    windows = _Windows(x.shape[2:], weight_shape[2:], **geometry)
    x = windows.pad(x)
    dw = np.zeros(weight_shape)
    for tap, seen in windows:
        dw[tap] = (dy @ _by_group(x[seen], groups).mT).sum(0).reshape(weight_shape[:2])
    return dw


def conv_backward_bias(dy):
    dy = exact(dy)
    return dy.sum((0, *range(2, dy.ndim)))


def conv_transpose(
    x,
    w,
    bias=None,
    output_padding=0,
    *,
    stride=1,
    padding=0,
    dilation=1,
    groups=1,
    residual=None,
    activation=None,
    negative_slope=0.01,
):
    """w is (c, k / groups, *kernel). Spreads x out in full, then extends and trims the ends."""
    x, w = exact(x), exact(w)
    rank = x.ndim - 2
    axes = zip(
        x.shape[2:], w.shape[2:], _per_axis(stride, rank), _per_axis(dilation, rank), strict=True
    )
    full = (len(x), w.shape[1] * groups, *((n - 1) * s + (t - 1) * d + 1 for n, t, s, d in axes))
    y = conv_backward_data(x, w, full, stride=stride, dilation=dilation, groups=groups)
    y = np.pad(y, [(0, 0), (0, 0), *((0, extra) for extra in _per_axis(output_padding, rank))])
    pads = [_per_axis(entry, 2) for entry in _per_axis(padding, rank)]
    y = y[(..., *(slice(p[0], n - p[1]) for p, n in zip(pads, y.shape[2:], strict=True)))]
    return _finish(y, bias, residual, activation, negative_slope)


def conv_gemm(x, w, matrix, bias=None, **options):
    return np.einsum("nk...,ko->no...", conv(x, w, bias, **options), exact(matrix))

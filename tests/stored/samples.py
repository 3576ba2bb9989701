"""The objects whose stored forms are in the folders beside this file."""

from pathlib import Path

import ml_dtypes
import numpy as np

from pyconv import Problem

RELEASED = Path(__file__).with_name("0.1.0")

_DENSE = Problem((2, 16, 12, 10), (24, 16, 3, 3), padding=1)
_DEPTHWISE = Problem((2, 12, 10, 16), (16, 1, 3, 3), padding=1, groups=16, layout="NHWC")

# For each solver, a problem with a stored plan in every pass that the solver has.
TUNED = {
    "direct": _DENSE,
    "planar": Problem((2, 8, 12, 20), (12, 8, 3, 3), "bfloat16", stride=(2, 1)),
    "lanewise": _DEPTHWISE,
    "rowwise": Problem((200,), (9,), "float64", padding="causal"),
    "dotwise": Problem((2, 64, 9), (2, 64, 3)),
    "winograd": Problem((1, 14, 14, 32), (32, 32, 3, 3), padding=1, layout="NHWC"),
}

PROBLEMS = [
    *TUNED.values(),
    Problem((1, 2, 6, 6, 8), (16, 8, 1, 1), groups=2, layout="NCHW8c", activation="relu"),
    Problem((1, 1, 6, 6, 16), (2, 1, 3, 3, 16, 16), layout="NCHW16c", filter_layout="OIHW16i16o"),
    Problem((1, 4, 5, 6, 3), (2, 2, 2, 3, 8), "float16", layout="NDHWC", filter_layout="DHWIO"),
    Problem((1, 3, 9, 9), (8, 3, 2, 2), dilation=2, padding=((1, 0), (0, 2)), out_layout="NHWC"),
    Problem((1, 4, 9), (4, 4, 3), activation="leaky_relu", negative_slope=0.2),
]

FILTERS = [
    np.sin(np.arange(8 * 4 * 9)).round(3).reshape(8, 4, 3, 3).astype(dtype)
    for dtype in (np.float32, ml_dtypes.bfloat16)
]

"""Convolution for deep learning on CPUs, forward and backward."""

try:
    from ._pyconv import MAX_THREADS as _MAX_THREADS  # noqa: F401
except ModuleNotFoundError as _error:
    if _error.name != f"{__name__}._pyconv":
        raise
    raise ImportError(
        f"pyconv's compiled extension is not in {__path__[0]}. If that is a source folder, it "
        "hides any installed pyconv: start Python in another folder, or build the extension in "
        "place with `pip install -e .`"
    ) from None

from ._description import Problem
from ._frozen import Frozen, freeze
from ._functional import (
    conv,
    conv_backward,
    conv_backward_bias,
    conv_backward_data,
    conv_backward_weight,
    conv_gemm,
    conv_transpose,
)
from ._handle import Handle
from ._machine import (
    available_isas,
    get_num_threads,
    release_memory,
    set_flush_subnormals,
    set_num_threads,
)
from ._reorder import reorder, vnni_transpose
from ._solvers import Solver, solvers
from ._tuning import tune

__version__ = "0.1.0"

__all__ = [
    "Frozen",
    "Handle",
    "Problem",
    "Solver",
    "available_isas",
    "conv",
    "conv_backward",
    "conv_backward_bias",
    "conv_backward_data",
    "conv_backward_weight",
    "conv_gemm",
    "conv_transpose",
    "freeze",
    "get_num_threads",
    "release_memory",
    "reorder",
    "set_flush_subnormals",
    "set_num_threads",
    "solvers",
    "tune",
    "vnni_transpose",
]

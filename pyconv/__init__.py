"""Convolution for deep learning on CPUs, forward and backward."""

from . import _native, _old_pickles  # noqa: F401 (the first explains a missing extension)
from ._core.problem import Problem
from ._cpu import threadpoolctl_hook  # noqa: F401
from ._cpu.frozen import Frozen, freeze
from ._cpu.functional import (
    conv,
    conv_backward,
    conv_backward_bias,
    conv_backward_data,
    conv_backward_weight,
    conv_gemm,
    conv_transpose,
)
from ._cpu.handle import Handle
from ._cpu.machine import (
    available_isas,
    get_num_threads,
    release_memory,
    set_flush_subnormals,
    set_num_threads,
)
from ._cpu.norm import activation_backward, norm, norm_backward
from ._cpu.reorder import reorder, vnni_transpose
from ._cpu.solvers import Solver, solvers
from ._tune.tuning import tune

__version__ = "0.1.0"

__all__ = [
    "Frozen",
    "Handle",
    "Problem",
    "Solver",
    "activation_backward",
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
    "norm",
    "norm_backward",
    "release_memory",
    "reorder",
    "set_flush_subnormals",
    "set_num_threads",
    "solvers",
    "tune",
    "vnni_transpose",
]

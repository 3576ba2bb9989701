"""Convolution for deep learning on CPUs, forward and backward."""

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
from ._machine import available_isas, get_num_threads, set_num_threads
from ._problem import Problem
from ._reorder import reorder, vnni_transpose
from ._solvers import Solver, solvers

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
    "reorder",
    "set_num_threads",
    "solvers",
    "vnni_transpose",
]

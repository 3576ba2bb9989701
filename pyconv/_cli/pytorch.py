"""PyTorch's convolutions on a workload's own memory, as a peer to be timed."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .._core.arguments import Pass
from .._core.dtypes import Array
from .._tune.workload import Workload, channels_last_copy


def _tensor(array: Array) -> torch.Tensor:
    """By way of integers, since PyTorch does not know NumPy's bfloat16."""
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


class PyTorchPass:
    """`run` is what to time; `result` runs it too, and converts what it gives."""

    def __init__(self, workload: Workload, pass_: Pass, threads: int) -> None:
        torch.set_num_threads(threads)
        problem, padded = workload.problem, workload.x
        # aten pads both sides alike. It is given the rest of the padding beforehand, for free.
        padding = [min(pads) for pads in problem.padding]
        rest = [
            (before - min(before, after), after - min(before, after))
            for before, after in problem.padding
        ]
        if np.any(rest):
            padded = np.pad(padded, [(0, 0), (0, 0), *rest])
            padded = channels_last_copy(padded) if workload.channels_last else padded
        inside = [
            slice(before, before + size)
            for (before, _), size in zip(rest, problem.input_shape[2:], strict=True)
        ]
        self._crop: Any = (..., *inside) if pass_ == "backward_data" else ...

        x, w, dy = map(_tensor, (padded, workload.w, workload.dy))
        options = problem.stride, padding, problem.dilation, False, [0] * len(rest), problem.groups
        self.run: Callable[[], torch.Tensor]
        if pass_ == "forward":
            self.run = functools.partial(torch.ops.aten.convolution.default, x, w, None, *options)
        else:
            needs = [pass_ == "backward_data", pass_ == "backward_weight", False]
            backward, wanted = torch.ops.aten.convolution_backward.default, needs.index(True)
            self.run = lambda: backward(dy, x, w, None, *options, needs)[wanted]

    def result(self) -> Array:
        tensor = self.run()
        array: Array = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
        return np.asarray(array[self._crop])

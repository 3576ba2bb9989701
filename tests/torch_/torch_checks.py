"""What the PyTorch tests share."""

import copy

import torch
from reference import TOLERANCE, assert_close
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import pyconv.torch

DTYPES = {getattr(torch, dtype.name): dtype for dtype in TOLERANCE}


def assert_agrees(got, exact):
    """pyconv's promise of accuracy for the type of `got`."""
    assert_close(got.detach().double().numpy(), exact.detach().numpy(), dtype=DTYPES[got.dtype])


def converted_copy(model):
    return pyconv.torch.convert(copy.deepcopy(model))


def small_network():
    """In float64 and smooth, so that both sides agree to the last few digits."""
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2, padding=1),
        nn.Tanh(),
        nn.Conv2d(8, 8, 3, padding="same", groups=8, bias=False),
        nn.Tanh(),
        nn.ConvTranspose2d(8, 4, 2, stride=2),
    ).double()


def images(n=2, size=8):
    return torch.randn(n, 3, size, size, dtype=torch.float64)


def results(model, x):
    """The output, and the gradient of every parameter."""
    y = model(x)
    return y, torch.autograd.grad(y.square().sum(), list(model.parameters()))


class Convolutions(TorchDispatchMode):
    """Records the convolution operators that run, as (name, arguments)."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if "convolution" in func.name():
            self.calls.append((func.name(), args))
        return func(*args, **(kwargs or {}))


def who_runs(function, *arguments):
    """The libraries whose convolutions a call runs: "pyconv", "aten", both or none."""
    with Convolutions() as seen:
        function(*arguments)
    return {name.partition("::")[0] for name, _ in seen.calls}

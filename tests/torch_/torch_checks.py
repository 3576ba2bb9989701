"""What the PyTorch tests share."""

import copy
import random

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


def laid_out(rng, shape, dtype):
    """In any order of axes, often channels last, and sometimes with gaps."""
    axes = list(range(len(shape)))
    last = [0, *axes[2:], 1]
    order = rng.choice([axes, last, last, rng.sample(axes, len(axes))])
    sizes, gaps = [shape[axis] for axis in order], rng.random() < 0.2
    memory = torch.rand(*sizes[:-1], sizes[-1] + gaps).to(dtype)[..., : sizes[-1]]
    return memory.permute([order.index(axis) for axis in axes])


def random_layer(rng):
    rank, transposed, dtype = rng.randint(1, 3), rng.random() < 0.3, rng.choice(list(DTYPES))
    groups, c, k = rng.choice([1, 1, 2]), rng.choice([1, 2, 3, 8]), rng.randint(1, 3)
    kernel, dilation = rng.choices([1, 1, 3, 4], k=rank), rng.choice([1, 1, 1, 2])
    n = rng.choice([1, 1, 2, 16])
    # One image of over 20480 elements moves PyTorch to another backend.
    spare = [0, 2, 3] if n > 1 or rng.random() < 0.9 else [round(9000 ** (1 / rank))]
    size = [(taps - 1) * dilation + 1 + rng.choice(spare) for taps in kernel]
    x = laid_out(rng, (n, groups * c, *size), dtype)
    w = laid_out(rng, (groups * c, k, *kernel) if transposed else (groups * k, c, *kernel), dtype)
    tensors = [x[0] if n == 1 and rng.random() < 0.3 else x, w]
    if rng.random() < 0.5:
        tensors.append(torch.rand(groups * k).to(dtype))
    options = {"stride": rng.choice([1, 1, 2]), "dilation": dilation, "groups": groups}
    if not transposed:
        options["padding"] = rng.choice([0, 1, "same" if options["stride"] == 1 else "valid"])
    return f"conv{'_transpose' * transposed}{rank}d", tensors, options


def strides(function, tensors, options, seed=0):
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    y = function(*leaves, **options)
    dy = laid_out(random.Random(seed), y.shape, y.dtype)
    return [result.stride() for result in (y, *torch.autograd.grad(y, leaves, dy))]

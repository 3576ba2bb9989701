"""Results are ordinary tensors, with the strides that PyTorch's own kernels give."""

import random

import pytest

pytest.importorskip("torch")

import torch
from torch.nn import functional as F
from torch_checks import DTYPES, random_layer, strides

import pyconv.torch

SEEDS = 600


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_strides_are_pytorchs():
    compared = 0
    for seed in range(SEEDS):
        name, *layer = random_layer(random.Random(seed))
        got = strides(getattr(pyconv.torch, name), *layer, seed)
        try:
            want = strides(getattr(F, name), *layer, seed)
        except RuntimeError:  # its backward kernels fail on a few of these strides
            continue
        assert got == want, seed
        compared += 1
    assert compared > 0.98 * SEEDS


def test_views_that_work_on_pytorchs_results():
    volume = torch.randn(1, 32, 32, 32, 3).permute(0, 4, 1, 2, 3)
    assert pyconv.torch.conv3d(volume, torch.randn(8, 3, 3, 3, 3)).view(1, -1).shape == (1, 216000)
    y = pyconv.torch.conv1d(torch.randn(4, 50, 1).transpose(1, 2), torch.randn(16, 1, 3))
    assert y.transpose(1, 2).view(-1, 16).shape == (192, 16)


def test_strides_follow_pytorchs_switches(monkeypatch):
    x = torch.randn(2, 4, 4, 4, 3).movedim(-1, 1)
    layer = [x, torch.randn(2, 3, 3, 3, 3)], {}
    for enabled in (True, False):
        monkeypatch.setattr(torch.backends.mkldnn, "enabled", enabled)
        assert strides(pyconv.torch.conv3d, *layer) == strides(F.conv3d, *layer)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_graph_expects_the_strides_that_it_gets(dynamic):
    def declared(graph, inputs):
        nodes = graph.graph.find_nodes(op="output")[0].args[0]
        seen.append([int(stride) for stride in nodes[0].meta["example_value"].stride()])
        return graph

    for function, x, w in [
        (pyconv.torch.conv1d, torch.randn(2, 1, 4), torch.randn(3, 1, 2)[..., :1].mT),
        (pyconv.torch.conv1d, torch.randn(4, 50, 1).transpose(1, 2), torch.randn(16, 1, 3)),
        (pyconv.torch.conv3d, torch.randn(1, 5, 5, 5, 3).movedim(-1, 1), torch.randn(8, *[3] * 4)),
        (pyconv.torch.conv2d, torch.randn(2, 1, 4, 4), torch.randn(3, 1, 1, 2)[..., :1].mT),
    ]:
        seen = []
        torch.compiler.reset()
        y = torch.compile(function, backend=declared, fullgraph=True, dynamic=dynamic)(x, w)
        assert seen == [list(y.stride())]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("size", [4, 600])
def test_results_are_resizable_and_profiled(dtype, size):
    x = torch.ones(1, 4, size, size, dtype=dtype, requires_grad=True)
    w = torch.ones(4, 4, 1, 1, dtype=dtype, requires_grad=True)
    with torch.profiler.profile(profile_memory=True) as profile:
        y = pyconv.torch.conv2d(x, w)
        gradients = torch.autograd.grad(y, (x, w), y.detach())
    allocated = {event.key: event.cpu_memory_usage for event in profile.key_averages()}
    assert allocated["pyconv::convolution"] == y.nbytes
    assert allocated["pyconv::convolution_backward"] == x.nbytes + w.nbytes
    for result in (y.detach(), *gradients):
        storage, first = result.untyped_storage(), result.flatten()[0].item()
        assert storage.nbytes() == result.nbytes
        assert result.resize_(2 * result.numel())[0] == first
        assert storage.resize_(0).nbytes() == 0

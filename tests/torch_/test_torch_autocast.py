"""Autocast casts a weight once in a region, as it does for PyTorch's own convolution."""

import pytest

pytest.importorskip("torch")

import weakref

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_checks import Convolutions, converted_copy


def region(**options):
    return torch.autocast("cpu", torch.bfloat16, **options)


@pytest.fixture(params=[nn.Conv2d, nn.ConvTranspose2d])
def layer(request):
    return converted_copy(request.param(4, 4, 3, padding=1))


def weights_used(layer, times):
    with Convolutions() as seen:
        for _ in range(times):
            layer(torch.ones(1, 4, 5, 5))
    return [arguments[1] for _, arguments in seen.calls]


@pytest.mark.parametrize("gradients", [True, False])
@pytest.mark.parametrize(("cache_enabled", "casts"), [(True, 1), (False, 20)])
def test_casts_of_a_weight_used_twenty_times(layer, gradients, cache_enabled, casts):
    with torch.set_grad_enabled(gradients), region(cache_enabled=cache_enabled):
        assert len({weight.data_ptr() for weight in weights_used(layer, 20)}) == casts


def test_a_cast_ends_with_its_region(layer):
    with region():
        cast = weakref.ref(weights_used(layer, 1)[0])
        assert cast() is not None
    assert cast() is None


def test_changes_to_a_weight_show(layer):
    with region():
        kept = layer(torch.ones(1, 4, 5, 5))
        with torch.no_grad():
            layer.weight.fill_(1)
        assert weights_used(layer, 1)[0].eq(1).all()
    layer.weight.data.fill_(2)
    with region():
        assert weights_used(layer, 1)[0].eq(2).all()
    assert kept.grad_fn is not None


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_every_use_reaches_the_gradient(layer, use_reentrant):
    x = torch.ones(1, 4, 1, 1, requires_grad=True)
    with region():
        with torch.inference_mode():
            layer(x)
        with torch.no_grad():
            layer(x)
        y = layer(x) + checkpoint(layer, x, use_reentrant=use_reentrant) + layer(x)
    y.sum().backward()
    assert layer.weight.grad[..., 1, 1].eq(3).all()
    assert layer.bias.grad.eq(3).all()

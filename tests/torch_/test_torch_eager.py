"""A call that has been made before skips the checks and the dispatcher. It must miss nothing."""

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch_checks import assert_agrees, converted_copy, who_runs

import pyconv.torch
from pyconv.torch import _ops, _plans

SETTINGS = {"stride": (1, 1), "padding": (1, 1), "dilation": (1, 1), "groups": 1}


def conv(x, w, bias=None, **changes):
    return pyconv.torch.conv2d(x, w, bias, **SETTINGS | changes)


def exact(x, w, bias=None, **changes):
    bias = None if bias is None else bias.double()
    return F.conv2d(x.double(), w.double(), bias, **SETTINGS | changes)


@pytest.fixture
def known():
    """The tensors of a call that has a plan. The test runs without gradients, as inference does."""
    tensors = torch.rand(2, 4, 6, 6), torch.rand(4, 4, 3, 3), torch.rand(4)
    with torch.no_grad():
        conv(*tensors)
        yield tensors


def unaligned(tensor):
    memory = bytearray(1) + tensor.numpy().tobytes()
    return torch.frombuffer(memory, dtype=tensor.dtype, offset=1).view(tensor.shape)


def negated(tensor):
    return torch._neg_view(tensor)


def reversed_in_memory(tensor):
    axes = [*reversed(range(tensor.dim()))]
    return tensor.permute(axes).contiguous().permute(axes)


def zero_without_memory(tensor):
    return torch._efficientzerotensor(tensor.shape)


@pytest.mark.parametrize("change", [unaligned, negated, reversed_in_memory, zero_without_memory])
@pytest.mark.parametrize("which", range(3))
def test_another_kind_of_tensor(known, change, which):
    tensors = [change(each) if i == which else each for i, each in enumerate(known)]
    assert_agrees(conv(*tensors), exact(*tensors))


@pytest.mark.parametrize("change", [unaligned, negated, reversed_in_memory])
def test_another_kind_of_dy(known, change):
    leaves, dy = [tensor.requires_grad_() for tensor in known], torch.rand(2, 4, 6, 6)
    with torch.enable_grad():
        torch.autograd.grad(conv(*leaves), leaves, dy)
        got = torch.autograd.grad(conv(*leaves), leaves, change(dy))
        want = torch.autograd.grad(exact(*leaves), leaves, change(dy).double())
    torch.testing.assert_close(got, want)


def test_other_types_and_settings(known):
    x, w, bias = known
    assert_agrees(conv(x, w), exact(x, w))
    assert_agrees(conv(x.double(), w.double(), bias.double()), exact(*known))
    for changes in ({"stride": (1, 2)}, {"padding": [1, 0]}, {"dilation": (2, 1)}):
        assert_agrees(conv(*known, **changes), exact(*known, **changes))
    with pytest.raises(TypeError, match=r"padding.*integer"):
        conv(*known, padding=(1.0, 1.0))
    with pytest.raises(RuntimeError, match="type"):
        conv(x, w, bias.double())
    with pytest.raises(RuntimeError, match="both need 5 axes"):
        pyconv.torch.conv3d(*known, **SETTINGS)


def test_a_freed_bias(known):
    known[2].untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="has been freed"):
        conv(*known)


def test_autocast(known):
    with torch.autocast("cpu", torch.bfloat16):
        assert conv(*known).dtype == torch.bfloat16


def test_forward_mode_and_vmap(known):
    x, w, bias = known
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(conv(forward_ad.make_dual(x, x), w, bias)).tangent
    assert_agrees(tangent, exact(x, w))
    assert_agrees(torch.vmap(conv, (0, None))(torch.stack([x, -x]), w)[1], exact(-x, w))


def test_inference_mode_records_nothing_even_with_gradients_on(known):
    x, w, _ = known
    w.requires_grad_()
    with torch.inference_mode(), torch.enable_grad():
        assert conv(x.clone(), w).grad_fn is None


class Functions(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.seen.append(func)
        return func(*args, **(kwargs or {}))


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_whatever_watches_sees_the_call(known):
    assert who_runs(conv, *known) == {"pyconv"}
    with torch.profiler.profile() as profile:
        conv(*known)
    assert "pyconv::convolution" in {event.name for event in profile.events()}
    mode = Functions()
    mode.seen = []
    with mode:
        conv(*known)
    assert _ops.convolution in mode.seen
    assert who_runs(torch.jit.trace(lambda x, w, bias: conv(x, w, bias), known), *known) == {"aten"}


def test_compiling_a_model_that_has_run():
    model, x = converted_copy(nn.Conv2d(4, 4, 3)), torch.rand(2, 4, 6, 6)
    with torch.no_grad():
        want = model(x)
        got = torch.compile(model, fullgraph=True, backend="aot_eager")(x)
    assert torch.equal(got, want)


def test_nothing_that_is_not_watched_meets_the_dispatcher(known, monkeypatch):
    monkeypatch.setattr(_ops.convolution, "_op", None)
    monkeypatch.setattr(_ops.convolution_backward, "_op", None)
    with torch.enable_grad():
        conv(*(tensor.requires_grad_() for tensor in known)).sum().backward()
    assert torch.equal(known[2].grad, torch.full((4,), 72.0))


def test_plans_follow_the_environment_and_tuning(known, monkeypatch, tmp_path):
    made, make_engine = [], _plans.make_engine
    monkeypatch.setattr(
        _plans, "make_engine", lambda *a, **k: made.append(a) or make_engine(*a, **k)
    )
    conv(*known)
    assert not made
    monkeypatch.setenv("PYCONV_TUNING_FILE", str(tmp_path / "tuning.json"))
    conv(*known)
    assert len(made) == 1
    pyconv.tune(pyconv.Problem((2, 4, 6, 6), (4, 4, 3, 3), padding=1), "forward", budget=0.01)
    assert_agrees(conv(*known), exact(*known))
    assert len(made) == 2

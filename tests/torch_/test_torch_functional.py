"""The six functions against torch.nn.functional."""

import pytest

pytest.importorskip("torch")

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F
from torch_checks import DTYPES, assert_agrees, who_runs

import pyconv.torch
from pyconv.torch import _cpu, _plans

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def with_gaps(tensor):
    return torch.stack([tensor, tensor], dim=-1)[..., 1]


def with_gradients(function, tensors, dy, options):
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    y = function(*leaves, **options)
    return y, *torch.autograd.grad(y, leaves, dy(y))


@st.composite
def layers(draw):
    """A function's name, the shapes of its tensors, and its options."""
    rank, transposed = draw(st.integers(1, 3)), draw(st.booleans())

    def per_axis(low, high):
        return draw(st.tuples(*[st.integers(low, high)] * rank))

    groups, c, k = draw(st.sampled_from([1, 1, 2, 5])), *draw(st.tuples(*[st.integers(1, 9)] * 2))
    kernel, stride, dilation = per_axis(1, 4), per_axis(1, 3), per_axis(1, 2)
    options = {"stride": stride, "padding": per_axis(0, 2), "dilation": dilation, "groups": groups}
    if transposed:
        limits = map(max, stride, dilation)
        options["output_padding"] = [draw(st.integers(0, limit - 1)) for limit in limits]
    elif named := draw(st.sampled_from([None, None, "same", "valid"])):
        options |= {"padding": named, "stride": 1}
    batch = draw(st.sampled_from([(), (1,), (3,)]))
    w = (groups * c, k, *kernel) if transposed else (groups * k, c, *kernel)
    shapes = [(*batch, groups * c, *per_axis(7, 10)), w] + [(groups * k,)] * draw(st.booleans())
    return f"conv{'_transpose' * transposed}{rank}d", shapes, options


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@settings(max_examples=100)
@given(layers(), st.lists(st.sampled_from([torch.clone, channels_last, with_gaps]), min_size=3))
def test_all_passes_agree_with_pytorch(dtype, layer, orders):
    name, shapes, options = layer
    torch.manual_seed(0)
    # Mostly positive, so that no result cancels to nothing.
    x, w, *bias = [(torch.rand(shape) - 0.25).to(dtype) for shape in shapes]
    tensors = [orders[0](x), orders[1](w), *bias]

    def dy(y):
        values = torch.rand(y.shape, generator=torch.Generator().manual_seed(1))
        return orders[2](values.to(dtype).to(y.dtype))

    got = with_gradients(getattr(pyconv.torch, name), tensors, dy, options)
    exact = with_gradients(
        getattr(F, name), [t.double().contiguous() for t in tensors], dy, options
    )
    for ours, theirs in zip(got, exact, strict=True):
        assert ours.dtype == dtype
        assert_agrees(ours, theirs)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_tensors_pass_without_copies(dtype, monkeypatch):
    seen = []
    monkeypatch.setattr(_plans, "Launch", lambda *_: lambda *addresses: seen.append(addresses))
    monkeypatch.setattr(_cpu, "SIGNATURES", {})
    monkeypatch.setattr(_plans, "remember", lambda *_: None)
    x = channels_last(torch.randn(2, 4, 9, 9).to(dtype))[:, :, 1:-1, ::2]
    w = torch.randn(5, 4, 3, 3).to(dtype)
    y = pyconv.torch.conv2d(x.requires_grad_(), w.requires_grad_())
    dy = with_gaps(torch.ones_like(y))
    dx, dw = torch.autograd.grad(y, (x, w), dy)
    passes = [(y, x, w), (dw, x, w, dy), (dx, x, w, dy)]
    assert seen == [tuple(tensor.data_ptr() for tensor in tensors) for tensors in passes]


def test_storage_stays_resizable():
    x, w = torch.randn(1, 2, 5, 5), torch.randn(2, 2, 3, 3)
    y = pyconv.torch.conv2d(x, w)
    assert all(tensor.untyped_storage().resizable() for tensor in (x, w, y))


def test_a_freed_storage_is_refused():
    w = torch.randn(2, 2, 3, 3)
    w.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="has been freed"):
        pyconv.torch.conv2d(torch.randn(1, 2, 5, 5), w)


def test_broadcast_and_lazily_negated_tensors():
    x = torch.randn(1, 3, 1, 6).expand(2, 3, 6, 6)
    w = torch.randn(4, 3, 3, 3, dtype=torch.complex64).conj().imag
    assert w.is_neg()
    assert_agrees(pyconv.torch.conv2d(x, w), F.conv2d(x.double(), w.double()))


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_empty_batch(name):
    tensors = [torch.randn(0, 3, 5, 5), torch.randn(3, 3, 3, 3), torch.randn(3)]
    got, want = (
        with_gradients(getattr(library, name), tensors, torch.ones_like, {})
        for library in (pyconv.torch, F)
    )
    torch.testing.assert_close(got, want)


def test_one_entry_serves_every_axis():
    x, w = torch.randn(1, 2, 7, 7), torch.randn(2, 2, 3, 3)
    got = pyconv.torch.conv2d(input=x, weight=w, stride=[2], padding=(1,))
    assert_agrees(got, F.conv2d(x.double(), w.double(), None, 2, 1))


@pytest.mark.parametrize(
    ("name", "shapes", "options", "message"),
    [
        ("conv2d", [(1, 3, 5, 5), (4, 2, 3, 3)], {}, r"input channels differ.*\(1, 3, 5, 5\)"),
        ("conv2d", [(1, 2, 2, 5), (4, 2, 3, 3)], {}, "length 2.*spans 3"),
        ("conv2d", [(1, 2, 5, 5), (4, 2, 3, 3), (3,)], {}, r"bias has shape \(3,\)"),
        ("conv2d", [(1, 2, 0, 5), (4, 2, 3, 3)], {"padding": 2}, "zero batch"),
        ("conv2d", [(5, 5), (4, 2, 3, 3)], {}, "both need 4 axes"),
        ("conv2d", [(1, 2, 5, 5), (4, 2, 3)], {}, "both need 4 axes"),
        ("conv2d", [(1, 4, 5, 5), (3, 2, 3, 3)], {"groups": 2}, "groups"),
        ("conv1d", [(1, 2, 5), (4, 2, 3)], {"groups": 0}, "groups"),
        ("conv1d", [(1, 2, 5), (4, 2, 3)], {"stride": 0}, "stride"),
        ("conv1d", [(1, 2, 5), (4, 2, 3)], {"stride": (1, 1)}, "one entry for each"),
        ("conv1d", [(1, 2, 5), (4, 2, 3)], {"padding": -1}, "padding"),
        ("conv1d", [(1, 2, 5), (4, 2, 3)], {"padding": "full"}, "'valid', 'same'"),
        ("conv1d", [(1, 2, 5), (4, 2, 3)], {"padding": "same", "stride": 2}, "needs stride 1"),
        ("conv_transpose1d", [(1, 2, 5), (2, 2, 3)], {"output_padding": 1}, "output_padding"),
        ("conv_transpose1d", [(1, 2, 5), (3, 2, 3)], {}, "input channels differ"),
    ],
)
def test_bad_arguments_raise_runtime_error(name, shapes, options, message):
    tensors = [torch.ones(shape) for shape in shapes]
    with pytest.raises(RuntimeError):
        getattr(F, name)(*tensors, **options)
    with pytest.raises(RuntimeError, match=message):
        getattr(pyconv.torch, name)(*tensors, **options)


@pytest.mark.parametrize("options", [{"padding": [(1, 2)]}, {"stride": 2.0}, {"groups": True}])
@pytest.mark.parametrize("library", [F, pyconv.torch])
def test_settings_that_are_no_integers(library, options):
    with pytest.raises(TypeError):
        library.conv1d(torch.ones(1, 2, 5), torch.ones(4, 2, 3), **options)


def test_mixed_types_get_pytorchs_error():
    with pytest.raises(RuntimeError, match="type"):
        pyconv.torch.conv1d(torch.ones(1, 2, 5), torch.ones(4, 2, 3, dtype=torch.float64))


class Tagged(torch.Tensor):
    pass


@pytest.mark.parametrize(
    "kind",
    [
        lambda t: t.to(torch.complex64),
        lambda t: t.long(),
        lambda t: t.to("meta"),
        lambda t: t.as_subclass(Tagged),
    ],
    ids=["complex", "integer", "meta", "subclass"],
)
def test_what_pyconv_does_not_serve_goes_to_pytorch(kind):
    x, w = kind(torch.randn(1, 2, 5, 5) * 9), kind(torch.randn(4, 2, 3, 3) * 9)
    assert who_runs(pyconv.torch.conv2d, x, w) == {"aten"}
    got, want = pyconv.torch.conv2d(x, w, padding=1), F.conv2d(x, w, padding=1)
    assert type(got) is type(want)
    torch.testing.assert_close(got, want, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_autocast(dtype, name):
    tensors = [torch.rand(2, 4, 6, 6), torch.rand(4, 4, 3, 3), torch.rand(4)]
    function = getattr(pyconv.torch, name)
    with torch.autocast("cpu", dtype):
        assert who_runs(function, *tensors) == {"pyconv"}
        assert function(*(tensor.double() for tensor in tensors)).dtype == torch.float64
        got = with_gradients(function, tensors, torch.ones_like, {})
    rounded = [tensor.to(dtype).double() for tensor in tensors]
    assert [tensor.dtype for tensor in got] == [dtype, *[torch.float32] * 3]
    exact = with_gradients(getattr(F, name), rounded, torch.ones_like, {})
    for ours, theirs in zip(got, exact, strict=True):
        assert_agrees(ours.to(dtype), theirs)

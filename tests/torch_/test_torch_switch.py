"""`enable`: PyTorch's own calls run on pyconv, and nothing else about them changes."""

import contextlib
import io
import random
import threading
import warnings

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode
from torch_checks import images, random_layer, results, small_network, strides

import pyconv.torch
from pyconv.torch import _switch, disable, enable, is_enabled


@contextlib.contextmanager
def enabled():
    """Gives the list of (pass, why PyTorch ran it) that the calls fill."""
    calls = []
    _switch.observe(lambda pass_, *_: lambda reason: calls.append((pass_, reason)))
    try:
        with enable():
            yield calls
    finally:
        _switch.observe(None)


def assert_same_on_pyconv(function, passes=("forward",)):
    want = function()
    with enabled() as calls:
        got = function()
    torch.testing.assert_close(got, want, check_stride=True)
    assert set(calls) == {(pass_, None) for pass_ in passes}


def test_on_and_off():
    def kernels():
        with torch.profiler.profile() as profile:
            F.conv2d(torch.ones(2, 3, 8, 8), torch.ones(4, 3, 3, 3))
        return "pyconv::convolution" in {event.key for event in profile.key_averages()}

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        enable()
    assert (is_enabled(), kernels()) == (True, True)
    with enable("direct"):
        disable()
        assert (is_enabled(), kernels()) == (False, False)
    assert (is_enabled(), kernels()) == (True, True)
    disable()
    disable()
    with pytest.raises(ZeroDivisionError), enable():
        _ = 1 / 0
    with pytest.raises(ValueError, match="algorithm"):
        enable("fast")
    assert (is_enabled(), kernels()) == (False, False)


@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_the_bits_are_those_of_pyconv(algorithm):
    x, w = torch.randn(2, 32, 16, 16), torch.randn(32, 32, 3, 3)
    with enable(algorithm):
        assert (F.conv2d(x, w).numpy() == pyconv.conv(x, w, algorithm=algorithm)).all()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("how", ["eager", "script", "trace", "compile"])
def test_a_training_step(how):
    x, plain = images(), small_network()
    plain[2].padding = (1, 1)  # a trace cannot hold "same"
    with enabled():
        model = {
            "eager": lambda: plain,
            "script": lambda: torch.jit.script(plain),
            "trace": lambda: torch.jit.trace(plain, x),
            "compile": lambda: torch.compile(plain, backend="aot_eager"),
        }[how]()
    assert_same_on_pyconv(lambda: results(model, x), ("forward", "backward"))


def test_modes_and_transforms():
    model, x = small_network(), images()

    def loss(parameters, sample):
        return torch.func.functional_call(model, parameters, sample).square().sum()

    def penalty():
        (dx,) = torch.autograd.grad(model(x.requires_grad_()).sum(), x, create_graph=True)
        return torch.autograd.grad(dx.square().sum(), model[0].weight)

    per_sample, both = torch.vmap(torch.func.grad(loss), (None, 0)), ("forward", "backward")
    assert_same_on_pyconv(torch.inference_mode()(lambda: model(x)))
    assert_same_on_pyconv(lambda: torch.func.jvp(model, (x,), (x,)))
    assert_same_on_pyconv(lambda: per_sample(dict(model.named_parameters()), x), both)
    assert_same_on_pyconv(penalty, both)
    with torch.autocast("cpu", torch.bfloat16):
        assert_same_on_pyconv(lambda: F.conv1d(torch.ones(1, 2, 5), torch.ones(3, 2, 2)))


def test_one_entry_stands_for_every_axis():
    x, w = images(), torch.randn(3, 3, 3, 3).double()
    assert_same_on_pyconv(lambda: F.conv_transpose2d(x, w, None, [2], [1], [1], 1, [2]))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_strides_are_pytorchs():
    for seed in range(150):
        name, *layer = random_layer(random.Random(seed))
        with enable():
            got = strides(getattr(F, name), *layer, seed)
        with contextlib.suppress(RuntimeError):  # its backward kernels fail on a few such strides
            assert got == strides(getattr(F, name), *layer, seed), seed


@pytest.mark.parametrize(
    ("dtype", "n", "reason"), [(torch.long, 2, "its type"), (None, 0, "empty")]
)
def test_what_falls_back(dtype, n, reason):
    x, w = torch.ones(n, 3, 5, 5, dtype=dtype), torch.ones(4, 3, 3, 3, dtype=dtype)
    with enabled() as calls:
        y = F.conv2d(x, w)
    assert calls == [("forward", reason)]
    torch.testing.assert_close(y, F.conv2d(x, w))


X, W = torch.ones(1, 4, 5, 5), torch.ones(4, 4, 3, 3)
MISTAKES = {
    "channels": lambda: F.conv2d(X[:, :3], W),
    "types": lambda: F.conv2d(X, W.double()),
    "bias": lambda: F.conv2d(X, W, torch.ones(3)),
    "small": lambda: F.conv2d(X, W, dilation=3),
    "stride": lambda: F.conv2d(X, W, stride=0),
    "strides": lambda: F.conv2d(X, W, stride=(1, 1, 1)),
    "padding": lambda: F.conv2d(X, W, padding=-1),
    "groups": lambda: F.conv2d(X, W, groups=3),
    "rank": lambda: F.conv2d(X, W[0]),
    "output_padding": lambda: F.conv_transpose2d(X, W, output_padding=1),
    "cropped away": lambda: F.conv_transpose2d(X, W, padding=4),
    "gradient": lambda: torch.nn.grad.conv2d_weight(X, W.shape, X[:, :3]),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_errors_are_pytorchs(name):
    with pytest.raises(RuntimeError) as theirs:
        MISTAKES[name]()
    for _ in range(2):  # the second meets the cache
        with enable(), pytest.raises(RuntimeError) as ours:
            MISTAKES[name]()
        assert (ours.type, str(ours.value)) == (theirs.type, str(theirs.value))


def test_flops_are_counted():
    def flops():
        with FlopCounterMode(display=False) as counter:
            small_network()(images()).sum().backward()
        return counter.get_total_flops()

    assert_same_on_pyconv(flops, ("forward", "backward"))


@pytest.mark.filterwarnings("ignore")
def test_what_is_saved_holds_no_trace_of_pyconv():
    model, x, file = nn.Conv2d(3, 4, 3).double(), images(), io.BytesIO()
    with enable():
        traced, exported = torch.jit.trace(model, x), torch.export.export(model, (x,))
        torch.jit.save(traced, file)
    assert "aten::_convolution" in str(traced.graph)
    assert "pyconv" not in str(exported.graph)
    file.seek(0)
    torch.testing.assert_close(torch.jit.load(file)(-x), model(-x))


@pytest.mark.filterwarnings("ignore")
def test_quantization():
    from torch.ao import quantization

    model, x = quantization.QuantWrapper(nn.Conv2d(3, 4, 3)).eval(), images().float()
    model.qconfig = quantization.default_qconfig
    with enable():
        observed = quantization.prepare(model)
        observed(x)
        quantized = quantization.convert(observed)
        torch.testing.assert_close(quantized(x), model(x), atol=0.1, rtol=0)
    assert quantized.module.weight().is_quantized


def test_switching_while_other_threads_convolve():
    done, wrong = threading.Event(), []

    def convolve():
        while not done.is_set():
            wrong.extend(value for value in F.conv2d(X, W).unique().tolist() if value != 36)

    threads = [threading.Thread(target=convolve) for _ in range(2)]
    for thread in threads:
        thread.start()
    for _ in range(100):
        with enable():
            F.conv2d(X, W)
    done.set()
    for thread in threads:
        thread.join()
    assert not wrong


@pytest.mark.filterwarnings("ignore")
def test_pytorchs_own_samples():
    pytest.importorskip("expecttest")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends, "disable_global_flags", lambda: None)
        from torch.testing._internal.common_methods_invocations import op_db

    def run(op, sample):
        y = op(sample.input, *sample.args, **sample.kwargs)
        leaves = [each for each in (sample.input, *sample.args) if torch.is_tensor(each)]
        return y, torch.autograd.grad(y, leaves, y.detach().sgn())

    ops = [op for op in op_db if op.name.startswith("nn.functional.conv")]
    assert len(ops) == 6
    for op in ops:
        for dtype in (torch.float64, torch.complex128):
            for sample in op.sample_inputs("cpu", dtype, requires_grad=True):
                want = run(op, sample)
                with enable():
                    torch.testing.assert_close(run(op, sample), want, check_stride=True)
        for case in op.error_inputs("cpu") if op.error_inputs_func else ():
            sample = case.sample_input
            with enable(), pytest.raises(case.error_type, match=case.error_regex):
                op(sample.input, *sample.args, **sample.kwargs)

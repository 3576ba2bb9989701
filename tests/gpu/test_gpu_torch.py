"""pyconv.torch on GPU tensors."""

import copy

import pytest
from gpu_checks import DEVICE, assert_close, exact, random, real_gpu, torch

import pyconv.torch
from pyconv.torch import _cuda, _gpu_choice


@pytest.fixture
def passes_run(monkeypatch):
    """Makes any size worth our kernels, and lists the passes that they take."""
    passes, run = [], _cuda._run
    monkeypatch.setattr(_gpu_choice, "_EAGER_MICROSECONDS", 1e-9)
    monkeypatch.setattr(_gpu_choice, "_GRAPH_MICROSECONDS", 1e-9)
    monkeypatch.setattr(_gpu_choice, "_sizes_seen", {})
    monkeypatch.setattr(_gpu_choice, "_is_like_measured", lambda device: True)
    monkeypatch.setattr(
        _cuda, "_run", lambda *given, **shape: passes.append(given[0]) or run(*given, **shape)
    )
    return passes


@pytest.mark.parametrize(
    ("w_shape", "groups", "stride", "last", "ours"),
    [
        ((32, 1, 3, 3), 32, 1, True, 4),
        ((32, 1, 3, 3), 32, 2, False, 3),
        ((32, 1, 5), 32, 1, False, 4),
        ((32, 3, 7, 7), 1, 2, True, 4),
        ((8, 8, 3, 3), 1, 1, True, 0),
    ],
)
def test_results_are_atens(passes_run, w_shape, groups, stride, last, ours):
    rank, kind = len(w_shape) - 2, {"dtype": torch.float16, "last": last}
    x, w = random(1, w_shape[1] * groups, *[8] * rank, **kind), random(*w_shape, **kind)
    bias = random(w_shape[0], dtype=torch.float16)
    settings = [stride] * rank, [1] * rank, [1] * rank, False, [0] * rank, groups
    y = _cuda.forward(x, w, bias, *settings)
    dy = torch.randn_like(y)
    got = y, *_cuda.backward(dy, x, w, [True] * 3, *settings)
    assert len(passes_run) == ours

    leaves = [each.cpu().double().requires_grad_() for each in (x, w, bias)]
    want = torch.convolution(*leaves, *settings)
    for result, wanted in zip(
        got, (want, *torch.autograd.grad(want, leaves, dy.cpu().double())), strict=True
    ):
        assert_close(result, exact(wanted))
        assert result.squeeze().stride() == wanted.squeeze().stride()
    assert _cuda.backward(dy, x, w, [False, False, True], *settings)[:2] == (None, None)


def test_only_large_layers_of_slow_kinds_are_taken(monkeypatch):
    monkeypatch.setattr(_gpu_choice, "_is_like_measured", lambda device: True)

    def wins(n, c, groups, taps, dtype=torch.bfloat16, captured=False):
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: captured)
        x = torch.empty(n, 96, 56, 56, dtype=dtype, device="meta", requires_grad=True)
        w = torch.empty(96, c, taps, taps)
        return _gpu_choice.wins(x, w, (1, 1), "same", (1, 1), groups)

    assert wins(128, 1, 96, 7)
    assert not wins(1, 1, 96, 7)
    assert wins(1, 1, 96, 7, captured=True)
    assert not wins(128, 1, 96, 7, torch.float64)
    assert not wins(128, 96, 1, 3, captured=True)


def test_a_graph_that_trains_takes_large_pointwise_layers(monkeypatch):
    monkeypatch.setattr(_gpu_choice, "_is_like_measured", lambda device: True)
    monkeypatch.setattr(_gpu_choice, "_sizes_seen", {})

    def wins(n=128, c=96, stride=1, order=torch.channels_last, captured=True, tma=True):
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: captured)
        monkeypatch.setattr(_gpu_choice, "_has_tma", lambda device: tma)
        x = torch.empty(n, c, 28, 28, dtype=torch.bfloat16, device="meta", memory_format=order)
        w = torch.empty(24, c, 1, 1, requires_grad=True)
        return _gpu_choice.wins(x.requires_grad_(), w, (stride, stride), (0, 0), (1, 1), 1)

    n = int(_gpu_choice._POINTWISE_PRODUCTS / (24 * 96 * 28 * 28))
    assert (wins(n), wins(n + 1)) == (False, True)
    others = {"c": 100, "stride": 2, "order": torch.contiguous_format, "captured": 0, "tma": 0}
    assert not any(wins(**{name: value}) for name, value in others.items())
    with torch.no_grad():
        assert not wins()


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    ("c", "k", "taps", "stride", "groups"),
    [(64, 64, 3, 2, 64), (64, 64, 7, 1, 64), (3, 64, 7, 2, 1)],
)
def test_a_layer_knows_its_least_size(monkeypatch, training, c, k, taps, stride, groups):
    monkeypatch.setattr(_gpu_choice, "_is_like_measured", lambda device: True)
    monkeypatch.setattr(_gpu_choice, "_sizes_seen", {})
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    layer = pyconv.torch.Conv2d(c, k, taps, stride, taps // 2, groups=groups)
    settings = layer.stride, layer.padding, layer.dilation, groups

    def is_ever_taken(n):
        x = torch.empty(n, c, 8, 8, device="meta", requires_grad=True)
        inputs = (
            x,
            x.half(),
            *(each.to(memory_format=torch.channels_last) for each in (x, x.half())),
        )
        with torch.set_grad_enabled(training):
            return any(_gpu_choice.wins(each, layer.weight, *settings) for each in inputs)

    layer._note_gpu()
    least = layer._pyconv_in_training[0] if training else layer._pyconv_in_evaluation[1]
    n = (least - 1) // (c * 64)
    assert (is_ever_taken(n), is_ever_taken(n + 1)) == (False, True)
    assert _gpu_choice.least_sizes((64, 2, taps, taps), (1, 1), 1) == (False, False)
    assert not any("pyconv" in name for name in vars(pyconv.torch.revert(layer)))


def test_ever_new_sizes_go_back_to_pytorch(passes_run):
    w = random(32, 1, 3)
    for length in [*range(4, 12), 4]:
        _cuda.forward(random(1, 32, length), w, None, [1], [0], [1], False, [0], 32)
    assert len(passes_run) == _gpu_choice._MAX_SIZES + 1


@real_gpu
@pytest.mark.parametrize("groups", [1, 32])
@pytest.mark.parametrize("mode", ["zeros", "reflect"])
def test_a_small_layer_is_pytorchs_and_follows_its_settings(groups, mode):
    plain = torch.nn.Conv2d(32, 32, 3, padding="same", groups=groups, padding_mode=mode).to(DEVICE)
    converted, x = pyconv.torch.convert(copy.deepcopy(plain)), random(2, 32, 9, 9)
    assert torch.equal(converted(x), plain(x))
    converted.dilation = plain.dilation = 2
    assert torch.equal(converted(x[0]), plain(x[0]))
    for layer in plain, converted:
        torch.nn.utils.parametrizations.weight_norm(layer)
    assert torch.equal(converted(x), plain(x))


@real_gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_converted_model_trains_alike(passes_run, compiled):
    layers = torch.nn.Conv2d(3, 32, 1), torch.nn.Conv2d(32, 32, 7, padding=3, groups=32)
    plain = torch.nn.Sequential(*layers).to(DEVICE, memory_format=torch.channels_last)
    converted = pyconv.torch.convert(copy.deepcopy(plain))
    x = random(4, 3, 20, 20, last=True)
    plain(x).square().sum().backward()
    model = torch.compile(converted, backend="aot_eager", fullgraph=True) if compiled else converted
    model(x).square().sum().backward()
    assert passes_run == ["forward", "backward_bias", "backward_data", "backward_weight"]
    for ours, theirs in zip(converted.parameters(), plain.parameters(), strict=True):
        assert_close(ours.grad, exact(theirs.grad))


@real_gpu
@pytest.mark.parametrize(("taps", "groups"), [(5, 40), (1, 1)])
def test_a_graph_takes_layers_that_are_too_small_otherwise(passes_run, monkeypatch, taps, groups):
    """The kernels are first met, and compiled, during the capture."""
    monkeypatch.setattr(_gpu_choice, "_EAGER_MICROSECONDS", 1e9)
    monkeypatch.setattr(_gpu_choice, "_POINTWISE_PRODUCTS", 1)
    monkeypatch.setattr(_gpu_choice, "_has_tma", lambda device: True)
    dtype = torch.float16 if taps == 1 else torch.float32
    layer = pyconv.torch.convert(torch.nn.Conv2d(40, 40, taps, groups=groups)).to(DEVICE, dtype)
    x = random(3, 40, 11, 11, dtype=dtype, last=True).requires_grad_()

    def step():
        y = layer(x)
        return y.detach(), *torch.autograd.grad(y.square().sum(), (x, *layer.parameters()))

    with torch.cuda.stream(torch.cuda.Stream()):
        want = step()
    assert not passes_run
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        got = step()
    graph.replay()
    assert len(passes_run) == 4
    for ours, theirs in zip(got, want, strict=True):
        assert_close(ours, exact(theirs))

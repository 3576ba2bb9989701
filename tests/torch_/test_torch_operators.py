"""The operators under opcheck, autograd, torch.func and torch.compile."""

import contextlib
import functools
import itertools

import pytest

pytest.importorskip("torch")

import torch
from torch import func
from torch.nn import functional as F
from torch_checks import Convolutions, converted_copy, images, results, small_network, who_runs

import pyconv.torch

# The shapes of x, w and bias, and the options.
LAYERS = {
    "conv1d": ([(2, 4, 7), (6, 2, 3), (6,)], {"stride": 2, "padding": 1, "groups": 2}),
    "conv2d": ([(2, 2, 5, 4), (3, 2, 3, 2), (3,)], {"stride": (2, 1), "dilation": (1, 2)}),
    "conv3d": ([(1, 2, 3, 3, 3), (2, 1, 2, 2, 2), (2,)], {"padding": "same", "groups": 2}),
    "conv_transpose1d": ([(2, 2, 4), (2, 3, 2), (3,)], {"dilation": 3, "output_padding": 2}),
    "conv_transpose2d": ([(1, 4, 3, 2), (4, 1, 2, 3), (2,)], {"stride": 2, "groups": 2}),
    "conv_transpose3d": ([(1, 1, 2, 2, 2), (1, 2, 2, 3, 1), (2,)], {"padding": (0, 1, 0)}),
}
SUBSETS = [flags for flags in itertools.product((False, True), repeat=3) if any(flags)]
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def layer(name):
    """pyconv's function, PyTorch's, and tensors for them."""
    shapes, options = LAYERS[name]
    functions = [functools.partial(getattr(each, name), **options) for each in (pyconv.torch, F)]
    return *functions, tuple(torch.randn(shape, dtype=torch.float64) for shape in shapes)


@pytest.mark.parametrize(
    ("transposed", "order", "needs"),
    [
        (False, torch.contiguous_format, [True, True, True]),
        (False, torch.channels_last, [True, False, False]),
        (True, torch.channels_last, [False, True, True]),
    ],
)
def test_opcheck(transposed, order, needs):
    x = torch.randn(2, 4, 6, 5).contiguous(memory_format=order).requires_grad_()
    w = torch.randn(4, 2, 3, 2, requires_grad=True)
    bias = torch.randn(4, requires_grad=True) if needs[2] else None
    settings = ([2, 1], [1, 0], [1, 2], transposed, [int(transposed), 0], 2)
    ops = torch.ops.pyconv
    dy = torch.randn_like(ops.convolution(x, w, bias, *settings), requires_grad=True)
    for op, tensors in (
        (ops.convolution, (x, w, bias)),
        (ops.convolution_backward, (dy, x, w, needs)),
    ):
        assert set(torch.library.opcheck(op.default, (*tensors, *settings)).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", LAYERS)
def test_first_and_second_derivatives(name):
    function, _, tensors = layer(name)
    leaves = [tensor.requires_grad_() for tensor in tensors]
    assert torch.autograd.gradcheck(
        function, leaves, check_forward_ad=True, check_batched_grad=True
    )
    assert torch.autograd.gradgradcheck(function, leaves, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("needs", SUBSETS)
@pytest.mark.parametrize("others_require_grad", [False, True])
def test_only_the_gradients_needed_are_computed(needs, others_require_grad):
    ours, theirs, tensors = layer("conv2d")
    for tensor, need in zip(tensors, needs, strict=True):
        tensor.requires_grad_(need or others_require_grad)
    wanted = list(itertools.compress(tensors, needs))
    loss = ours(*tensors).square().sum()
    with Convolutions() as seen:
        got = torch.autograd.grad(loss, wanted)
    assert [(name, args[3]) for name, args in seen.calls] == [
        ("pyconv::convolution_backward", list(needs))
    ]
    torch.testing.assert_close(got, torch.autograd.grad(theirs(*tensors).square().sum(), wanted))


def test_changing_a_list_of_settings_does_not_reach_backward():
    x, w, stride = torch.ones(1, 1, 4), torch.ones(1, 1, 1, requires_grad=True), [2]
    y = pyconv.torch.conv1d(x, w, stride=stride)
    stride[0] = 1
    assert torch.autograd.grad(y.sum(), w)[0].item() == 2


def test_changing_a_saved_tensor_is_caught():
    function, _, (x, w, _) = layer("conv2d")
    y = function(x, w.requires_grad_())
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("name", ["conv1d", "conv_transpose2d"])
@pytest.mark.parametrize("mapped", SUBSETS)
def test_vmap_of_values_and_gradients(name, mapped):
    ours, theirs, tensors = layer(name)
    stacks = [
        torch.randn(*tensor.shape, 3, dtype=tensor.dtype) if flag else tensor
        for tensor, flag in zip(tensors, mapped, strict=True)
    ]

    def run(function):
        loss = func.grad_and_value(lambda *each: function(*each).sin().sum(), argnums=(0, 1, 2))
        return func.vmap(loss, in_dims=tuple(-1 if flag else None for flag in mapped))(*stacks)

    torch.testing.assert_close(run(ours), run(theirs))
    with Convolutions() as seen:
        run(ours)
    assert [name for name, _ in seen.calls] == [
        "pyconv::convolution",
        "pyconv::convolution_backward",
    ]


@pytest.mark.parametrize("outer", [func.jacrev, func.jacfwd])
@pytest.mark.parametrize("inner", [func.jacrev, func.jacfwd])
def test_hessians(outer, inner):
    ours, theirs, tensors = layer("conv1d")

    def hessian(function):
        every = (0, 1, 2)
        return outer(inner(lambda *each: function(*each).sin().sum(), every), every)(*tensors)

    torch.testing.assert_close(hessian(ours), hessian(theirs))


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing(use_reentrant):
    model, x = small_network(), images().requires_grad_()
    y = torch.utils.checkpoint.checkpoint(converted_copy(model), x, use_reentrant=use_reentrant)
    y.sum().backward()
    torch.testing.assert_close(x.grad, torch.autograd.grad(model(x).sum(), x)[0])


ONCE_FOR_EACH_LAYER = {"pyconv::convolution": 3, "pyconv::convolution_backward": 3}


def convolutions_in(profile):
    names = ("pyconv::conv", "aten::conv")
    return {each.key: each.count for each in profile.key_averages() if each.key.startswith(names)}


@pytest.mark.parametrize("mode", [contextlib.nullcontext, lambda: torch.device("cpu")])
def test_the_profiler_counts_each_call_once(mode):
    model, x = converted_copy(small_network()), images()
    with torch.profiler.profile() as profile, mode():
        results(model, x)
    assert convolutions_in(profile) == ONCE_FOR_EACH_LAYER
    with torch.profiler.profile() as profile, mode(), torch.no_grad():
        model(x)
    assert convolutions_in(profile) == {"pyconv::convolution": 3}


def test_compile_with_inductor():
    model = small_network().to(memory_format=torch.channels_last)
    compiled, x = torch.compile(converted_copy(model), fullgraph=True), images()
    torch.testing.assert_close(results(compiled, x), results(model, x))
    with torch.profiler.profile() as profile:
        results(compiled, x)
    assert convolutions_in(profile) == ONCE_FOR_EACH_LAYER


def test_compile_once_for_every_size():
    model = small_network()
    compiled = torch.compile(
        converted_copy(model), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    results(compiled, images(5, 12))
    with torch.compiler.set_stance("fail_on_recompile"):
        x = images(7, 18)
        torch.testing.assert_close(results(compiled, x), results(model, x))


def test_compiled_autograd():
    model, x = small_network(), images()
    converted = converted_copy(model)
    loss = converted(x).square().sum()
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda: loss.backward(), backend="eager")()
    torch.testing.assert_close([each.grad for each in converted.parameters()], results(model, x)[1])


def test_compile_under_autocast():
    model, x = converted_copy(small_network().float()), images().float()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    with torch.autocast("cpu", torch.bfloat16):
        got, want = compiled(x), model(x)
    assert got.dtype == torch.bfloat16
    assert torch.equal(got, want)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.parametrize(
    "capture",
    [
        lambda model, x: torch.export.export(model, (x,)).module(),
        lambda model, x: torch.jit.trace(model, x),
        lambda model, x: torch.fx.symbolic_trace(model),
    ],
    ids=["export", "jit.trace", "fx"],
)
def test_captured_models_do_not_need_pyconv(capture):
    model, x = small_network(), images()
    captured = capture(converted_copy(model), x)
    assert who_runs(captured, x) == {"aten"}
    torch.testing.assert_close(captured(x), model(x))


def test_the_operators_check_their_own_arguments():
    x, w, ops = torch.ones(2, 2, 5), torch.ones(3, 2, 3), torch.ops.pyconv
    settings = ([1], [0], [1], False, [0], 1)
    with pytest.raises(RuntimeError, match=r"weight is torch\.float16"):
        ops.convolution(x, w.half(), None, *settings)
    with pytest.raises(RuntimeError, match=r"grad_output has shape \(2, 3, 4\)"):
        ops.convolution_backward(torch.ones(2, 3, 4), x, w, [True] * 3, *settings)


def test_the_operators_take_an_empty_batch():
    x, w, ops = torch.ones(0, 2, 5), torch.ones(3, 2, 3), torch.ops.pyconv
    settings = ([1], [0], [1], False, [0], 1)
    y = ops.convolution(x, w, None, *settings)
    assert y.shape == (0, 3, 3)
    got = ops.convolution_backward(y, x, w, [True] * 3, *settings)
    torch.testing.assert_close(got, (x, torch.zeros_like(w), torch.zeros(3)))

"""The modules, and what survives `convert`."""

import copy
import io
import pickle
import re

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch_checks import converted_copy, images, results, small_network, who_runs

import pyconv.torch
from pyconv.torch import _convert, _cpu, _plans, convert, revert

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")


def assert_same_on_pyconv(converted, model, x):
    torch.testing.assert_close(results(converted, x), results(model, x))
    assert who_runs(results, converted, x) == {"pyconv"}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("padding_mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("padding", [2, "same", "valid"])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_conv_modules(rank, padding_mode, padding, batch):
    options = {"padding": padding, "padding_mode": padding_mode, "dtype": torch.float64}
    ours, theirs = (
        getattr(library, f"Conv{rank}d")(4, 6, (4, 3, 2)[:rank], groups=2, **options)
        for library in (pyconv.torch, nn)
    )
    ours.load_state_dict(theirs.state_dict())
    assert repr(ours) == repr(theirs)
    assert_same_on_pyconv(ours, theirs, torch.randn(*batch, 4, *[5] * rank, dtype=torch.float64))


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_transposed_modules_and_output_size(rank, batch):
    theirs = getattr(nn, f"ConvTranspose{rank}d")(2, 3, 3, stride=3, output_padding=1).double()
    ours, x = converted_copy(theirs), torch.randn(*batch, 2, *[2] * rank, dtype=torch.float64)
    assert type(ours) is getattr(pyconv.torch, f"ConvTranspose{rank}d")
    assert_same_on_pyconv(ours, theirs, x)
    size = [8, 6, 7][:rank]
    torch.testing.assert_close(ours(x, output_size=size), theirs(x, output_size=size))
    with pytest.raises(ValueError, match="output size"):
        ours(x, output_size=[9] * rank)


def test_convert_keeps_modules_parameters_and_state():
    model, x = small_network(), images()
    original = copy.deepcopy(model)
    before = [*model.modules(), *model.parameters()]
    assert convert(convert(model)) is model
    assert list(map(id, before)) == list(map(id, [*model.modules(), *model.parameters()]))
    assert type(model[0]) is pyconv.torch.Conv2d
    torch.testing.assert_close(model.state_dict(), original.state_dict(), rtol=0, atol=0)
    assert_same_on_pyconv(model, original, x)
    assert who_runs(original, x) == {"aten"}


def test_convert_refuses_what_is_no_module():
    with pytest.raises(TypeError, match=r"model must be a torch\.nn\.Module, got OrderedDict"):
        convert(small_network().state_dict())


def test_hooks_and_their_handles_survive():
    model, fired = small_network(), []
    handles = [
        model[2].register_forward_pre_hook(lambda *_: fired.append("before")),
        model[2].register_forward_hook(lambda *_: fired.append("after")),
        model[2].register_full_backward_hook(lambda *_: fired.append("backward")),
        model[2].weight.register_hook(lambda _: fired.append("weight")),
    ]
    results(convert(model), images())
    assert sorted(fired) == ["after", "backward", "before", "weight"]
    for handle in handles:
        handle.remove()
    results(model, images())
    assert len(fired) == 4


@pytest.mark.parametrize("kind", ["forward_pre", "forward", "full_backward_pre", "full_backward"])
@pytest.mark.parametrize("everywhere", [False, True])
def test_each_kind_of_hook_fires_alone(kind, everywhere):
    layer, fired = convert(nn.Conv2d(2, 2, 1)), []
    owner, name = (nn.modules.module, f"module_{kind}") if everywhere else (layer, kind)
    with getattr(owner, f"register_{name}_hook")(lambda *_: fired.append(kind)):
        layer(torch.ones(1, 2, 3, 3, requires_grad=True)).sum().backward()
    assert fired == [kind]


def test_whatever_wraps_a_modules_call_still_sees_it(monkeypatch):
    seen, call, x = [], nn.Module.__call__, torch.ones(1, 2, 3, 3)

    class Watched(nn.Module):
        def __call__(self, *args):
            seen.append("mixin")
            return super().__call__(*args)

    class Both(nn.Conv2d, Watched):
        pass

    convert(Both(2, 2, 1))(x)
    layer = convert(nn.Conv2d(2, 2, 1))
    with monkeypatch.context() as patch:
        patch.setattr(nn.Module, "__call__", lambda *args: seen.append("patch") or call(*args))
        layer(x)
    layer.compile(backend=lambda graph, inputs: seen.append("compiler") or graph)
    layer(x)
    assert seen == ["mixin", "patch", "compiler"]


def noted_gpu(layer):
    """As after a first call on a GPU."""
    layer._note_gpu()
    return layer


@pytest.mark.parametrize("place", [lambda layer: layer, noted_gpu])
def test_patches_of_a_layer_are_followed(monkeypatch, place):
    plain, x = nn.Conv2d(3, 4, 3, bias=False).double(), images()
    want, forward = 2 * plain(x), nn.Conv2d.forward

    layer = place(converted_copy(plain))
    layer._conv_forward = lambda x, w, bias: 2 * torch.conv2d(x, w, bias)
    torch.testing.assert_close(layer(x), want)

    layer = place(converted_copy(plain))
    doubled = property(lambda self: 2 * self._parameters["weight"])
    layer.__class__ = type("Sharded", (type(layer),), {"weight": doubled})
    torch.testing.assert_close(layer(x), want)

    monkeypatch.setattr(nn.Conv2d, "forward", lambda self, x: 2 * forward(self, x))
    torch.testing.assert_close(place(converted_copy(plain))(x), want)


@pytest.mark.parametrize("groups", [1, 32])
@pytest.mark.parametrize("mode", ["zeros", "circular"])
@pytest.mark.parametrize("leave", [nn.Module.cpu, copy.deepcopy])
def test_a_layer_that_has_left_the_gpu_is_ours_again(monkeypatch, groups, mode, leave):
    monkeypatch.setattr(pyconv.torch._modules, "raw_stream", lambda device: 0)
    plain = nn.Conv2d(32, 32, 3, padding=1, groups=groups, padding_mode=mode).double()
    model, x = nn.Sequential(noted_gpu(converted_copy(plain))), torch.randn(2, 32, 9, 9).double()
    assert who_runs(model, x) == {"aten"}
    assert torch.equal(model(x), plain(x))
    assert torch.equal(torch.fx.symbolic_trace(model)(x), plain(x))
    torch.testing.assert_close(torch.compile(model, backend="eager", fullgraph=True)(x), plain(x))
    assert who_runs(leave(model), x) == {"pyconv"}


@pytest.mark.parametrize(
    ("stream", "captured", "runner"), [(0, True, "aten"), (7, False, "aten"), (7, True, "pyconv")]
)
def test_a_small_layer_looks_further_only_in_a_capture(monkeypatch, stream, captured, runner):
    monkeypatch.setattr(pyconv.torch._modules, "raw_stream", lambda device: stream)
    monkeypatch.setattr(pyconv.torch._modules, "is_current_stream_capturing", lambda: captured)
    layer = noted_gpu(pyconv.torch.Conv2d(32, 32, 7, groups=32))
    assert who_runs(layer, torch.ones(4, 32, 20, 20)) == {runner}


@pytest.mark.parametrize(("training", "runner"), [(False, "aten"), (True, "pyconv")])
def test_a_captured_pointwise_layer_looks_further_only_in_training(monkeypatch, training, runner):
    monkeypatch.setattr(pyconv.torch._modules, "raw_stream", lambda device: 7)
    monkeypatch.setattr(pyconv.torch._modules, "is_current_stream_capturing", lambda: True)
    layer = noted_gpu(pyconv.torch.Conv2d(32, 32, 1)).train(training)
    assert who_runs(layer, torch.ones(4, 32, 20, 20)) == {runner}


def test_an_eager_call_leaves_a_compiled_model_valid():
    model, x, graphs = converted_copy(nn.Conv2d(3, 4, 3).double()), images(), []
    compiled = torch.compile(model, backend=lambda graph, inputs: graphs.append(graph) or graph)
    for each in compiled, model, compiled:
        each(x)
    assert len(graphs) == 1


def test_a_new_layer_compiles_before_its_first_call():
    layer, x = pyconv.torch.Conv2d(3, 4, 3, dtype=torch.float64), images()
    got = torch.compile(layer, backend="eager", fullgraph=True)(x)
    torch.testing.assert_close(got, torch.conv2d(x, layer.weight, layer.bias))


def test_tied_weights_stay_tied():
    model = nn.Sequential(nn.Conv2d(3, 5, 3), nn.ConvTranspose2d(5, 3, 3)).double()
    model[1].weight = model[0].weight
    converted = converted_copy(model)
    assert converted[1].weight is converted[0].weight
    assert_same_on_pyconv(converted, model, images())


each_reparametrization = pytest.mark.parametrize(
    "reparametrize",
    [
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        lambda module: prune.l1_unstructured(module, "weight", 0.5),
    ],
)


@each_reparametrization
@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
def test_reparametrized_weights(reparametrize, kind):
    def make():
        torch.manual_seed(0)
        return reparametrize(kind(3, 4, 3).double())

    assert_same_on_pyconv(convert(make()), make(), images())


@each_reparametrization
@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
@pytest.mark.parametrize("converted_first", [False, True])
def test_symbolic_trace_of_reparametrized_weights(reparametrize, kind, converted_first):
    first, second = (convert, reparametrize)[:: 1 if converted_first else -1]
    model, x = nn.Sequential(second(first(kind(3, 4, 3).double()))).eval(), images()
    want = results(model, x)
    traced = torch.fx.symbolic_trace(model)
    assert isinstance(model[0].weight, torch.Tensor)
    torch.testing.assert_close(results(traced, x), want)


class Upsample(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.layer, self.size = nn.ConvTranspose2d(3, 2, (3, 2), 3, (1, 0), dilation=(1, 2)), size

    def forward(self, x, like):
        return self.layer(x, output_size=self.size or like.size())


@pytest.mark.parametrize("size", [None, [12, 13]])
def test_symbolic_trace_with_output_size(size):
    model, inputs = Upsample(size).double(), (images(size=4), torch.empty(2, 2, 11, 14))
    traced = torch.fx.symbolic_trace(converted_copy(model))
    torch.testing.assert_close(traced(*inputs), model(*inputs))
    assert who_runs(traced, *inputs) == {"aten"}
    with pytest.raises(RuntimeError, match=r"output.padding"):
        traced(images(size=3), inputs[1])


def test_a_parametrized_copy_converts_alone_and_can_be_undone():
    model, x = parametrizations.weight_norm(nn.Conv2d(3, 4, 3).double()), images()
    converted, want = converted_copy(model), model(x)
    parametrize.remove_parametrizations(converted, "weight")
    assert type(converted) is pyconv.torch.Conv2d
    torch.testing.assert_close(converted(x), want)
    assert who_runs(model, x) == {"aten"}


class Doubled(nn.Conv2d):
    def forward(self, input):
        return 2 * super().forward(input)


class Centred(nn.Conv2d):
    def _conv_forward(self, input, weight, bias):
        return super()._conv_forward(input, weight - weight.mean(), bias)


class Pointwise(nn.Conv2d):
    def __init__(self, c, k):
        super().__init__(c, k, 1)


@pytest.mark.parametrize("kind", [Doubled, Centred])
def test_a_subclass_that_computes_differently_is_left_alone(kind):
    model, x = kind(3, 4, 3).double(), images()
    converted = converted_copy(model)
    assert type(converted) is kind
    assert torch.equal(converted(x), model(x))


@pytest.fixture
def algorithms(monkeypatch):
    """The algorithm of each plan that is made."""
    asked, make_engine = [], _plans.make_engine

    def spy(*arguments, **options):
        asked.append(options["algorithm"])
        return make_engine(*arguments, **options)

    _cpu.SIGNATURES.clear()
    monkeypatch.setattr(_plans, "make_engine", spy)
    return asked


def through_torch_save(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), through_torch_save]
)
def test_copies_stay_converted(duplicate, algorithms):
    model, x = small_network().append(Pointwise(4, 2).double()), images()
    converted = convert(copy.deepcopy(model), algorithm="direct")
    converted(x)
    twin = duplicate(converted)
    assert isinstance(twin[-1], Pointwise)
    assert twin[0].weight is not converted[0].weight
    assert_same_on_pyconv(twin, model, x)
    assert set(algorithms) == {"direct"}
    assert type(revert(twin)[-1]) is Pointwise


def test_pickles_name_public_paths_only():
    model = convert(small_network().append(Pointwise(4, 2)), algorithm="direct")
    assert set(re.findall(rb"(?<!_)pyconv[\w.]*", pickle.dumps(model, 2))) == {b"pyconv.torch"}


def test_a_subclass_as_the_first_release_pickled_it():
    class Stored:
        def __reduce__(self):
            return _convert._new_converted, (Pointwise,), vars(model)

    model, stored = Pointwise(3, 2).double(), Stored()
    assert b"pyconv.torch._convert\n_new_converted" in pickle.dumps(stored, 2)
    assert_same_on_pyconv(pickle.loads(pickle.dumps(stored)), model, images())


@pytest.mark.parametrize("algorithm", ["auto", "direct", "winograd"])
@pytest.mark.parametrize("compiled", [False, True])
def test_the_algorithm_reaches_every_pass(algorithm, compiled, algorithms):
    model = nn.Conv2d(16, 16, 3)
    converted = convert(convert(copy.deepcopy(model), "direct"), algorithm=algorithm)
    run = torch.compile(converted, fullgraph=True, backend="aot_eager") if compiled else converted
    x = torch.randn(2, 16, 12, 12, requires_grad=True)
    run(x).sum().backward()
    assert algorithms == [algorithm] * 3
    with torch.no_grad():
        want = pyconv.conv(x.numpy(), model.weight.numpy(), model.bias.numpy(), algorithm=algorithm)
        assert torch.equal(converted(x), torch.from_numpy(want))


def test_winograd_leaves_other_layers_running():
    model = small_network()
    assert_same_on_pyconv(convert(copy.deepcopy(model), "winograd"), model, images())


def test_an_unknown_algorithm_changes_nothing():
    model = small_network()
    with pytest.raises(ValueError, match=r"algorithm.*fft"):
        convert(model, algorithm="fft")
    assert type(model[0]) is nn.Conv2d


def test_revert_undoes_convert():
    normed = parametrizations.weight_norm(nn.Conv2d(2, 2, 1))
    model = small_network().extend([Pointwise(4, 2), Doubled(2, 2, 1), normed]).double()
    model.append(nn.LazyConv2d(2, 1, dtype=torch.float64))
    before = [(type(each).__mro__[1:], type(each).__name__, set(vars(each))) for each in model]
    assert revert(revert(convert(model, algorithm="direct"))) is model
    after = [(type(each).__mro__[1:], type(each).__name__, set(vars(each))) for each in model]
    assert after[:-1] == before[:-1]
    assert who_runs(model, images()) == {"aten"}
    assert type(model[-1]) is nn.Conv2d
    assert b"pyconv" not in pickle.dumps(model[:-2])


def test_lazy_modules_become_pyconvs():
    model = convert(nn.Sequential(nn.LazyConv2d(4, 3), nn.LazyConvTranspose2d(2, 3)))
    model(images().float())
    assert list(map(type, model)) == [pyconv.torch.Conv2d, pyconv.torch.ConvTranspose2d]


def step(model):
    model(torch.ones(1, 3, 8, 8, dtype=torch.float64)).sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()


def load(model):
    model.load_state_dict({name: -value for name, value in model.state_dict().items()})


def write_through_data(model):
    model[0].weight.data.mul_(2)


def write_through_numpy(model):
    model[0].weight.detach().numpy()[0] = 1


@pytest.mark.parametrize("change", [step, load, write_through_data, write_through_numpy])
def test_the_next_call_sees_new_weights(change):
    model, x = small_network().eval(), images()
    converted = converted_copy(model)
    with torch.inference_mode():
        old = converted(x)
    change(model)
    change(converted)
    with torch.inference_mode():
        torch.testing.assert_close(converted(x), model(x))
        assert not torch.allclose(converted(x), old)

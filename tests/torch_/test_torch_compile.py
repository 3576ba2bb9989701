"""The back end follows eager PyTorch: values, strides, gradients and running statistics."""

import copy
import itertools

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import pyconv.torch
from pyconv.torch._compile import arena, block, frozen, steps

C = 4


@pytest.fixture(autouse=True)
def blocks(monkeypatch):
    """The blocks that run, each as the letters of its steps. All hidden tensors use the arena."""
    seen, call = [], block.Block.__call__

    def noted(self, x, *parts):
        letters = "gnra" if isinstance(parts[0], block.Gate) else "cnra"
        seen.append("".join(c for c, part in zip(letters, parts, strict=False) if part is not None))
        return call(self, x, *parts)

    monkeypatch.setattr(block.Block, "__call__", noted)
    monkeypatch.setattr(arena, "_SMALL", 1)
    monkeypatch.setattr(steps, "_linear_is_faster", lambda: True)
    monkeypatch.setattr(steps, "_LINEAR_MULTIPLIES", 0)
    monkeypatch.setattr(steps, "_GATE_ELEMENTS", 0)
    torch.manual_seed(0)
    return seen


class Net(nn.Module):
    """In float64, with no parameter or statistic at its trivial first value."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        usual = {"a": conv(), "b": conv(), "norm": nn.BatchNorm2d(C), "other": nn.BatchNorm2d(C)}
        for name, layer in (usual | layers).items():
            self.add_module(name, layer)
        for tensor in self.double().state_dict().values():
            if tensor.is_floating_point() and tensor.dim() == 1:
                tensor.uniform_(0.5, 1.5)

    def forward(self, x):
        return self.function(self, x)


def conv():
    return nn.Conv2d(C, C, 3, padding=1)


def batch(*shape):
    return torch.randn(shape or (3, C, 6, 5), dtype=torch.float64)


def compiled(model, fullgraph=True, dynamic=None, **options):
    how = {"fullgraph": fullgraph, "dynamic": dynamic, "options": options}
    return torch.compile(copy.deepcopy(model), backend="pyconv", **how)


def step(model, x):
    torch.manual_seed(1)
    model.zero_grad()
    x = x.clone().requires_grad_()
    y = model(x)
    y.sin().sum().backward()
    gradients = [x.grad, *(each.grad for each in model.parameters())]
    assert all(each is None or each.untyped_storage().resizable() for each in (y, *gradients))
    return y, y.stride(), gradients, list(model.buffers())


@torch.no_grad()
def infer(model, x):
    torch.manual_seed(1)
    return model(x.clone())


def assert_follows_eager(model, x=None, **how):
    """In training, with its running statistics, and in inference, frozen and not."""
    x, fast = batch() if x is None else x, compiled(model, **how)
    for training in (True, False):
        torch.testing.assert_close(step(fast.train(training), x), step(model.train(training), x))
    for each in (fast, compiled(model, freeze=True, **how)):
        torch.testing.assert_close(infer(each, x), infer(model, x), check_stride=True)


ACTIVATIONS = [
    nn.ReLU(inplace=True),
    nn.ReLU6(),
    nn.LeakyReLU(0.2, inplace=True),
    nn.LeakyReLU(-0.2),
    nn.GELU(),
    nn.SiLU(inplace=True),
    nn.Hardswish(),
    nn.Sigmoid(),
]


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_every_chain(blocks, activation):
    def chains(m, x):
        x = m.act(m.a(x))
        x = m.act(m.norm(m.b(x)))
        x = m.act(x + m.a(x))
        x = m.act(m.other(m.b(x)).add_(x))
        return m.act(m.other(x) + m.a(m.act(m.norm(x))).tanh())

    assert_follows_eager(Net(chains, act=activation))
    assert blocks[:7] == ["ca", "cna", "cra", "cnra", "na", "c", "nra"]


@pytest.mark.parametrize(
    ("rank", "norm"),
    [
        (1, nn.BatchNorm1d(C, momentum=0.3, eps=0.1)),
        (1, nn.GroupNorm(2, C)),
        (2, nn.BatchNorm2d(C, affine=False)),
        (2, nn.BatchNorm2d(C, track_running_stats=False)),
        (2, nn.InstanceNorm2d(C, track_running_stats=True)),
        (3, nn.InstanceNorm3d(C, affine=True)),
    ],
    ids=str,
)
def test_every_norm_after_a_transposed_convolution(blocks, rank, norm):
    a = getattr(nn, f"Conv{rank}d")(2, 6, 3, padding="same", dilation=2)
    b = getattr(nn, f"ConvTranspose{rank}d")(6, C, 3, 2, 1, 1, groups=2, bias=False)
    model = Net(lambda m, x: m.norm(m.b(m.a(x))).relu(), a=a, b=b, norm=norm)
    assert_follows_eager(model, batch(3, 2, *[4] * rank))
    assert blocks[:2] == ["c", "cna"]


def test_linear_layers_between_permutations(blocks):
    def convnext(m, x):
        y = m.down(F.gelu(m.up(F.layer_norm(m.a(x).permute(0, 2, 3, 1), (C,)))))
        return m.up((x + y.permute(0, 3, 1, 2)).flatten(2).mT)

    assert_follows_eager(Net(convnext, up=nn.Linear(C, 9), down=nn.Linear(9, C, bias=False)))
    assert blocks[:4] == ["c", "ca", "c", "c"]


def squeeze_and_excite(m, x):
    y = m.a(x)
    gate = m.b(F.adaptive_avg_pool2d(y, 1)).sigmoid()
    return m.a(gate * y) + x * gate + gate[:1] * x


def test_gates(blocks):
    assert_follows_eager(Net(squeeze_and_excite))
    assert blocks[:5] == ["c", "ca", "g", "g", "cr"]


def test_factors_for_each_channel(blocks):
    def scaled(m, x):
        y = (m.a.bias[:, None, None] * m.a(x)).add_(x)
        return F.gelu(y.mul(m.b.bias.view(1, C, 1, 1))) * m.norm.running_var.view(C, 1, 1)

    assert_follows_eager(Net(scaled))
    assert blocks[:3] == ["cnr", "na", "cnr"]


def test_blocks_that_feed_only_each_other_are_one_node():
    model = Net(lambda m, x: residual_block(m, F.relu(m.a(m.b(x)) + x)))
    y = compiled(model)(x := batch().requires_grad_())
    assert {type(node).__name__ for node, _ in y.grad_fn.next_functions if node} == {
        "AccumulateGrad"
    }
    dy, (want,) = y.detach().cos(), torch.autograd.grad(model(x).sin().sum(), x)
    for _ in range(2):  # neither dy nor what was saved is overwritten
        torch.testing.assert_close(torch.autograd.grad(y, x, dy, retain_graph=True)[0], want)


def changes_the_input_on_the_way(m, x):
    x = x * 2
    y = m.a(x.detach().clone()) + F.conv2d(x, m.b.weight.detach(), padding=1)
    with torch.no_grad():
        z = m.a(x)
        x.mul_(3)
        z = m.norm(z)
    return y.detach() + z + x


def adds_into_the_shortcut(m, x):
    shortcut = m.a(x)
    view = shortcut[:, :2]
    shortcut += m.norm(m.b(x))
    return view


def changes_through_views(m, x):
    y = m.norm(m.a(x))
    y.view(3, -1)[:, 7] = 0
    z = F.max_pool2d(m.b(y), 2)
    z.reshape(-1).mul_(2)
    return z


def keeps_the_name_after_relu(m, x):
    y = m.norm(m.a(x))
    y.relu_()
    return y


def changes_the_residual_later(m, x):
    shortcut = m.b(x)
    y = F.silu(m.norm(m.a(x)) + shortcut)
    return y.mul_(shortcut.add_(1).detach())


def changes_through_an_idle_dropout(m, x):
    y = m.a(x)
    F.dropout(y, training=False).view(-1)[::2] = 0
    return m.b(y)


def adds_a_leaf_in_place(m, x):
    y = m.a(x.detach())
    y.add_(x)
    return m.b(y)


def changes_the_input_between_blocks(m, x):
    constant = x.detach().clone()
    y = F.conv2d(constant, m.a.weight.detach(), padding=1)
    constant.mul_(2)
    return m.b(y) + x


def uses_the_statistics_that_it_tracks(m, x):
    return F.batch_norm(m.norm(m.a(x)), m.norm.running_mean, m.norm.running_var)


def leaves_no_grad(m, x):
    with torch.no_grad():
        y = m.a(x)
    return m.norm(y) + x


AWKWARD = {
    **{
        each.__name__: each
        for each in (
            changes_the_input_on_the_way,
            adds_into_the_shortcut,
            changes_through_views,
            keeps_the_name_after_relu,
            changes_the_residual_later,
            changes_through_an_idle_dropout,
            adds_a_leaf_in_place,
            changes_the_input_between_blocks,
            uses_the_statistics_that_it_tracks,
            leaves_no_grad,
        )
    },
    "a result as the filter": lambda m, x: F.conv2d(m.a(x), m.b(x)),
    "a block's own input added": lambda m, x: m.b(m.b(y := m.a(x)) + y),
    "one norm in two branches": lambda m, x: (m.norm(m.a(x)) + m.norm(m.b(x))).relu(),
    "a result used twice": lambda m, x: m.norm(y := m.a(x)) + y + (z := m.b(x)).add(z),
    "other additions": lambda m, x: torch.add(m.a(x), x, alpha=2) + (m.b(x) + x[:1]),
    "a leaf as the residual": lambda m, x: m.b(m.norm(m.a(x)) + x) + m.a(m.b(x) + x),
    "a leaf behind cat": lambda m, x: m.b(torch.cat([m.a(x.detach()), x])),
    "raw strides": lambda m, x: m.a(x).tanh().as_strided((5, 5), (7, 1)),
    "random numbers": lambda m, x: m.b(F.dropout2d(m.a(F.dropout(m.b(x), 0.3)), 0.3)),
    "a shape changed in place": lambda m, x: m.norm(m.a(x)).transpose_(1, 2).unsqueeze_(0),
    "chunks": lambda m, x: torch.cat(m.a(x).chunk(2, 1)[::-1], 1)[:, 1:],
    "one pixel": lambda m, x: m.b(F.adaptive_avg_pool2d(m.a(x), 1)).sigmoid(),
    "means": lambda m, x: m.a(x).mean((2, 3), keepdim=True) + m.b(x).mean([0, 2]).sum(),
    "no batch": lambda m, x: m.a(x[0]).relu(),
    "no elements": lambda m, x: m.a(x[:0]).relu(),
    "a computed filter": lambda m, x: m.norm(F.conv2d(x, m.a.weight[..., :2] * 2, padding="same")),
    "vmap": lambda m, x: torch.vmap(lambda each: m.a(each).relu())(x[None]),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_models(name):
    assert_follows_eager(Net(AWKWARD[name]))


def residual_block(m, x):
    y = F.silu(m.norm(m.a(x)))
    return F.relu(m.other(m.b(y)) + x)


def test_channels_last_and_converted_models(blocks):
    model = pyconv.torch.convert(Net(residual_block).to(memory_format=torch.channels_last))
    assert_follows_eager(model, batch().contiguous(memory_format=torch.channels_last))
    assert blocks[:2] == ["cna", "cnra"]


@pytest.mark.parametrize("dynamic", [None, True])
def test_changing_sizes(blocks, dynamic):
    model = Net(lambda m, x: F.max_pool2d(m.a(residual_block(m, x)), 2).view(len(x), -1))
    fast = compiled(model, dynamic=dynamic)
    for n, size in ((2, 6), (3, 7), (5, 9), (1, 4)):
        x = batch(n, C, size, size + 2)
        torch.testing.assert_close(step(fast, x), step(model, x))
    assert blocks == ["cna", "cnra", "c"] * 4


def test_graph_breaks_and_a_cumulative_average():
    def broken(m, x):
        y = m.a(x)
        return residual_block(m, y if y.sum() > 0 else -y)

    assert_follows_eager(Net(broken, norm=nn.BatchNorm2d(C, momentum=None)), fullgraph=False)


@pytest.mark.parametrize("names", [("a", "norm"), ("norm", "other"), ("a", "b", "norm", "other")])
def test_frozen_layers(names):
    model = Net(residual_block)
    for name in names:
        getattr(model, name).eval().requires_grad_(False)
    torch.testing.assert_close(step(compiled(model), x := batch()), step(model, x))


def test_what_no_gradient_needs_is_not_saved():
    def change_it(m, x):
        y, constant = m.b(x), x.detach().clone()
        y += m.linear(y)
        y = (m.norm(constant) + y).relu() + (m.a(constant) + y).relu()
        return y + constant.zero_()

    model = Net(change_it, linear=nn.Linear(5, 5)).requires_grad_(False)
    torch.testing.assert_close(step(compiled(model), x := batch()), step(model, x))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_draws_the_same_numbers_again(blocks, reentrant):
    def checkpointed(m, x):
        return checkpoint(lambda x: residual_block(m, F.dropout(x)), x, use_reentrant=reentrant)

    model = Net(checkpointed)
    torch.testing.assert_close(step(compiled(model), x := batch()), step(model, x))
    assert blocks == ["cna", "cnra"] * 2


def test_tensor_subclasses_and_dual_tensors_stay_pytorchs(blocks):
    class Marked(torch.Tensor):
        pass

    model, x = Net(residual_block).eval(), batch()
    torch.testing.assert_close(compiled(model, fullgraph=False)(x.as_subclass(Marked)), model(x))
    blocks.clear()
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, -x)
        fast = compiled(model, fullgraph=False)
        got, want = (forward_ad.unpack_dual(each(dual)) for each in (fast, model))
        torch.testing.assert_close(got, want)
    assert not blocks


@pytest.mark.parametrize("n", [1, 3])
def test_higher_and_batched_derivatives(n):
    def derivatives(model):
        y, trained = model(x), [each for each in model.parameters() if each.requires_grad]
        (dx,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        rows = torch.autograd.grad(y, x, torch.stack([y, -y]), True, is_grads_batched=True)
        return rows, torch.autograd.grad(dx.square().sum(), trained)

    x = batch(n, C, 6, 5).requires_grad_()
    model = Net(lambda m, x: residual_block(m, m.norm(squeeze_and_excite(m, m.a(x).relu()))))
    model.other = nn.GroupNorm(2, C).double()
    for training in (True, False):
        model.train(training).b.requires_grad_(training)
        torch.testing.assert_close(derivatives(compiled(model)), derivatives(model))


@pytest.mark.parametrize("autocast", [True, False])
def test_bfloat16_is_as_close_to_exact_as_eagers(blocks, autocast):
    def run(model, x):
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            y, _, gradients, buffers = step(model, x)
        return [y, *gradients, *buffers]

    def error(found):
        return (
            sum((a - b).double().square().sum() for a, b in zip(found, exact, strict=True)) ** 0.5
        )

    dtype = torch.float32 if autocast else torch.bfloat16
    model, x = (
        Net(lambda m, x: residual_block(m, squeeze_and_excite(m, m.a(x)))).to(dtype),
        batch(8, C, 9, 9).to(dtype),
    )
    exact = run(copy.deepcopy(model).double(), x.double())
    got, want = run(compiled(model), x), run(model, x)
    assert [each.dtype for each in got] == [each.dtype for each in want]
    assert error(got) < 2 * error(want)
    assert blocks[-2:] == ["cna", "cnra"]


def test_fifty_steps_stay_as_close_as_eagers_two_formats():
    def train(model, order=torch.contiguous_format):
        optimizer = torch.optim.SGD(model.to(memory_format=order).parameters(), 0.02, 0.9)
        for x in batches:
            optimizer.zero_grad()
            F.mse_loss(model(x.contiguous(memory_format=order)), x.flip(1)).backward()
            optimizer.step()
        return torch.cat([each.flatten() for each in model.state_dict().values()])

    model = Net(lambda m, x: m.a(F.silu(m.other(m.b(F.gelu(m.norm(x)))) + x))).float()
    batches = torch.randn(50, 4, C, 12, 12)
    got, other = train(compiled(model)), train(copy.deepcopy(model), torch.channels_last)
    want = train(model)
    assert (got - want).norm() < 3 * (other - want).norm()


@pytest.mark.parametrize("depth", [1, 1000], ids=["unfolded", "folded"])
@torch.no_grad()
def test_freeze_keeps_models_of_one_class_apart_and_sees_a_checkpoint(monkeypatch, depth):
    monkeypatch.setattr(frozen, "_UNFOLDED_DEPTH", depth)
    models, x = [Net(residual_block).eval() for _ in range(3)], batch()
    fast = [torch.compile(each, backend="pyconv", options={"freeze": True}) for each in models[:2]]
    for _, i in itertools.product(range(2), range(2)):
        torch.testing.assert_close(fast[i](x), models[i](x))
    models[0].load_state_dict(models[2].state_dict())
    torch.testing.assert_close(fast[0](x), models[2](x))


@torch.no_grad()
def test_without_freeze_any_change_to_a_weight_shows():
    model, x = Net(residual_block).eval(), batch()
    fast = torch.compile(model, backend="pyconv")
    fast(x)
    model.a.weight.numpy()[0] += 1
    torch.testing.assert_close(fast(x), model(x))


@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_the_algorithm_reaches_convolutions_in_blocks_and_outside(algorithm):
    x, w = torch.randn(2, 32, 16, 16), torch.randn(32, 32, 3, 3)
    how = {"backend": "pyconv", "options": {"algorithm": algorithm}}
    got = torch.compile(lambda x: (F.conv2d(x, w), F.conv2d(x[0], weight=w)), **how)(x)
    with pyconv.torch.enable(algorithm):
        torch.testing.assert_close(got, (F.conv2d(x, w), F.conv2d(x[0], w)), rtol=0, atol=0)


@pytest.mark.parametrize("options", [{"freezing": True}, {"freeze": "no"}, {"algorithm": "fast"}])
def test_bad_options(options):
    with pytest.raises(RuntimeError, match=next(iter(options))):
        compiled(Net(residual_block), **options)(batch())


def test_the_arena_reuses_memory_and_never_shares_it():
    pyconv.release_memory()
    live, starts = {}, set()
    for i, size in enumerate(torch.randint(1, 5000, (400,)).tolist()):
        live[i] = arena.allocator_like(torch.empty(size), True)().fill_(i)
        starts.add(live[i].data_ptr())
        if len(live) > 8:
            gone = list(live)[size % 9]
            assert (live.pop(gone) == gone).all()
    assert max(starts) - min(starts) < 2 * 9 * 5200 * 4

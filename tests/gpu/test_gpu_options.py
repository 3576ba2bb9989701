import inspect

import numpy as np
import pytest
import reference
from gpu_checks import DEVICE, DTYPES, assert_close, exact, gpu, random, real_gpu, torch, type_name

import pyconv
from pyconv.gpu import _chain


@pytest.mark.parametrize("name", gpu.__all__)
def test_arguments_are_the_cpus(name):
    ours, cpus = (inspect.signature(getattr(each, name)).parameters for each in (gpu, pyconv))
    assert [(p.name, p.kind, p.default) for p in ours.values()] == [
        (p.name, p.kind, p.default) for p in cpus.values()
    ]


@pytest.mark.parametrize("groups", [1, 6])
@pytest.mark.parametrize(
    "activation", ["relu", "relu6", "leaky_relu", "gelu", "silu", "hardswish", "sigmoid"]
)
def test_epilogue(activation, groups):
    x, w, bias, residual = random(2, 6, 9), random(6, 6 // groups, 3), random(6), random(2, 6, 7)
    options = {"activation": activation, "negative_slope": 0.2, "groups": groups}
    residual *= 5
    want = reference.conv(exact(x), exact(w), exact(bias), residual=exact(residual), **options)
    assert_close(gpu.conv(x, w, bias, residual=residual, out=residual, **options), want)
    x[0, 0, 0] = torch.nan
    assert gpu.conv(x, w, **options)[0, 0, 0].isnan()


@pytest.mark.parametrize("groups", [1, 8])
def test_scalar_bias_and_full_padding(groups):
    x, w = random(2, 8, 5, dtype=torch.float16, last=True), random(8, 8 // groups, 3).half()
    want = reference.conv(exact(x), exact(w), padding=2, groups=groups) + 1.5
    for bias in (1.5, torch.tensor(1.5, device=DEVICE)):
        assert_close(gpu.conv(x, w, bias, padding="full", groups=groups), want)


@pytest.mark.parametrize("last", [False, True])
def test_all_gradients(last):
    x, w, dy = random(3, 4, 6, 9, last=last), random(5, 4, 3, 3), random(3, 5, 4, 7)
    dx, dw, db = gpu.conv_backward(x, w, dy)
    assert_close(dx, reference.conv_backward_data(exact(dy), exact(w), x.shape))
    assert_close(dw, reference.conv_backward_weight(exact(x), exact(dy), w.shape))
    assert_close(db, exact(dy).sum((0, 2, 3)))
    assert dx.stride() == x.stride()
    got = gpu.conv_backward(x, w, dy, (False, False, True), out=(None, None, db), accumulate=True)
    assert got[:2] == (None, None)
    assert_close(db, 2 * exact(dy).sum((0, 2, 3)))


@pytest.mark.parametrize("groups", [1, 4])
def test_gradients_of_a_transposed_convolution(groups):
    options = {"stride": 2, "padding": 1, "output_padding": 1, "groups": groups}
    x, w, dy = random(2, 4, 5), random(4, 4 // groups, 3), random(2, 4, 10)
    leaves = [each.cpu().double().requires_grad_() for each in (x, w, random(4))]
    y = torch.conv_transpose1d(*leaves, **options)
    wanted = torch.autograd.grad(y, leaves, dy.cpu().double())
    for got, want in zip(
        gpu.conv_backward(x, w, dy, transposed=True, **options), wanted, strict=True
    ):
        assert_close(got, exact(want))


def test_no_gradient_is_written_before_all_are_checked():
    x, w, dy = random(1, 2, 5), random(2, 2, 3), random(1, 2, 3)
    dx = torch.zeros_like(x)
    for db, words in ((random(3), "channels"), (dx[0, :, 0], r"out\[0\] overlaps out\[2\]")):
        with pytest.raises(ValueError, match=words):
            gpu.conv_backward(x, w, dy, out=(dx, None, db))
    with pytest.raises(TypeError, match="out must be a triple"):
        gpu.conv_backward(x, w, dy, out=dx)
    assert not dx.any()


def test_bias_gradient():
    dy = random(9, 40, 24, dtype=torch.bfloat16).abs()
    db = gpu.conv_backward_bias(dy, layout="NWC", out_dtype=torch.float32)
    assert_close(db, exact(dy).sum((0, 1)))
    db = gpu.conv_backward_bias(dy.view(9, 2, 20, 24), layout="NCW24c", channels=(1, 30))
    assert_close(db, exact(dy).reshape(9, 2, 20, 24).sum((0, 2)).ravel()[:30])
    assert not gpu.conv_backward_bias(dy[:0]).any()
    counts = torch.tensor([[[2**40, 1, -(2**40)]]], device=DEVICE)
    assert gpu.conv_backward_bias(counts, out_dtype=torch.float32).tolist() == [1]


@pytest.mark.parametrize(("c", "k", "groups"), [(5, 20, 1), (20, 2, 1), (4, 4, 4), (4, 6, 2)])
def test_transpose(c, k, groups):
    x, w, bias = random(2, c, 3, 4), random(c, k // groups, 3, 2), random(k)
    options = {
        "stride": (2, 3),
        "padding": [(1, 0), (0, 1)],
        "groups": groups,
        "activation": "relu",
    }
    residual = random(2, k, 9, 11)
    y = gpu.conv_transpose(x, w, bias, (3, 1), residual=residual, **options)
    arrays = map(exact, (x, w, bias))
    assert_close(y, reference.conv_transpose(*arrays, (3, 1), residual=exact(residual), **options))


@pytest.mark.parametrize("dtype", DTYPES, ids=type_name)
@pytest.mark.parametrize(("k", "groups", "outputs"), [(80, 1, 20), (48, 48, 270)])
def test_conv_gemm(dtype, k, groups, outputs):
    x = random(1, 48, 5, 6, dtype=dtype, last=True)
    w, matrix = random(k, 48 // groups, 3, 1, dtype=dtype), random(k, outputs, dtype=dtype)
    bias, residual = random(k), random(1, k, 3, 6)
    options = {"groups": groups, "activation": "silu"}
    z = gpu.conv_gemm(x, w, matrix, bias, residual=residual, **options)
    arrays = map(exact, (x, w, matrix, bias))
    assert_close(z, reference.conv_gemm(*arrays, residual=exact(residual), **options))


@pytest.mark.parametrize("images", [0, 2])
def test_conv_gemm_keeps_within_its_workspace(images, monkeypatch):
    """With room for two images it takes parts of the batch, and with none it is one kernel."""
    monkeypatch.setattr(_chain, "_MIDDLE_BYTES", images * 6 * 7 * 4)
    x, w, matrix = random(3, 6, 9 + images)[..., :9], random(6, 1, 3), random(6, 5)
    residual, out = random(3, 6, 7), random(3, 5, 7)
    want = reference.conv_gemm(*map(exact, (x, w, matrix)), residual=exact(residual), groups=6)
    want += exact(out)
    gpu.conv_gemm(x, w, matrix, residual=residual, groups=6, out=out, accumulate=True)
    assert_close(out, want)


def test_float32_matrix_takes_the_convolution_unrounded():
    x, w = random(1, 8, 9, dtype=torch.bfloat16), random(8, 8, 3, dtype=torch.bfloat16)
    matrix = random(8, 5)
    z = gpu.conv_gemm(x, w, matrix, out_dtype=torch.float32)
    assert_close(z, reference.conv_gemm(exact(x), exact(w), exact(matrix)))


@pytest.mark.parametrize(
    ("layout", "out_layout", "filter_layout", "groups"),
    [
        ("NHWC", "CHWN", "HWIO", 1),
        ("WCNH", "NHWC", "RSCK", 6),
        ("NCHW4c", "NCHW8c", "OIHW", 2),
        ("NCHW", "NCHW", "OIHW2i3o2i", 1),
    ],
)
def test_layouts(layout, out_layout, filter_layout, groups):
    """Against the CPU's functions, which also settle shapes and spare lanes."""
    layouts = {"layout": layout, "out_layout": out_layout, "filter_layout": filter_layout}
    options = dict(padding="same", stride=2, groups=groups, **layouts)
    x = pyconv.reorder(exact(random(2, 6, 5, 4)), "NCHW", layout)
    w = pyconv.reorder(exact(random(6, 6 // groups, 3, 2)), "OIHW", filter_layout)
    dy = pyconv.conv(x, w, **options)
    for name, a, b, *rest in (
        ("conv", x, w),
        ("conv_backward_data", dy, w, x.shape),
        ("conv_backward_weight", x, dy, w.shape),
    ):
        want = getattr(pyconv, name)(a, b, *rest, **options)
        tensors = [torch.tensor(each, dtype=torch.float32, device=DEVICE) for each in (a, b)]
        out = torch.full(want.shape, torch.nan, device=DEVICE)
        assert_close(getattr(gpu, name)(*tensors, *rest, out=out, **options), want)


@pytest.mark.parametrize("channels", [12, 16])
def test_groups_never_take_spare_lanes_for_channels(channels):
    """In blocks of 16, both layers have the same shapes."""
    x, w = exact(random(1, channels, 4, 4)), exact(random(16, channels // 4, 3, 3))
    options = {"groups": 4, "layout": "NCHW16c", "filter_layout": "OIHW4i"}
    blocked = pyconv.reorder(x, "NCHW", "NCHW16c"), pyconv.reorder(w, "OIHW", "OIHW4i")
    tensors = [torch.tensor(each, dtype=torch.float32, device=DEVICE) for each in blocked]
    want = pyconv.reorder(reference.conv(x, w, groups=4), "NCHW", "NCHW16c")
    assert_close(gpu.conv(*tensors, channels=(channels, 16), **options), want)
    with pytest.raises(ValueError, match="Pass channels="):
        gpu.conv(*tensors, **options)


def test_bare_signal():
    x, w = random(30), random(4)
    assert_close(gpu.conv(x, w), np.correlate(exact(x), exact(w)))


def test_views_and_alignment():
    """Equal shapes and strides at another alignment must not reuse a kernel."""
    memory, w = random(2, 12, 64, dtype=torch.float16), random(16, 1, 3, dtype=torch.float16)
    w = w.expand(16, 16, 3)
    for first in (0, 1):
        x, out = (memory[..., at : at + 16].mT for at in (first, first + 32))
        before = memory.clone()
        gpu.conv(x, w, padding=1, out=out)
        assert_close(out, reference.conv(exact(x), exact(w), padding=1))
        before[..., first + 32 : first + 48] = out.mT
        assert torch.equal(memory, before)


def test_results_lie_as_the_input_does():
    x, w = random(2, 4, 5, 5, last=True), random(6, 4, 3, 3, last=True)
    y = gpu.conv(x, w)
    assert y.is_contiguous(memory_format=torch.channels_last)
    assert gpu.conv(x.contiguous(), w).is_contiguous()
    assert gpu.conv_backward_data(y, w, x.shape).stride() == x.stride()
    assert gpu.conv_backward_weight(x, y, w.shape).is_contiguous()


@pytest.mark.parametrize("groups", [1, 4])
def test_accumulate_into_float32(groups):
    x, w = random(1, 4, 9, dtype=torch.float16), random(4, 4 // groups, 3, dtype=torch.float16)
    out = random(1, 4, 7)
    want = exact(out) + reference.conv(exact(x), exact(w), groups=groups)
    assert gpu.conv(x, w, groups=groups, out=out, accumulate=True) is out
    assert_close(out, want)


def test_types_promote():
    image, w = (random(1, 2, 9).abs() * 50).to(torch.uint8), random(3, 2, 3)
    assert_close(gpu.conv(image, w), reference.conv(exact(image), exact(w)), torch.float32)
    y = gpu.conv(image, image, out_dtype=torch.float32)
    assert y.item() == (exact(image) ** 2).sum()


@pytest.mark.parametrize("dtype", DTYPES, ids=type_name)
def test_integers_are_not_rounded_before_the_sum(dtype):
    x, w = (torch.tensor(each, device=DEVICE) for each in ([1, 2, 4], [-1, 1]))
    x += 1_700_000_000
    y = gpu.conv(x, w, out_dtype=dtype)
    assert (y.tolist(), y.dtype, y.device) == ([1, 2], dtype, x.device)
    assert gpu.conv(x, w.to(dtype), out=y, accumulate=True).tolist() == [2, 4]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda a: {"x": exact(a["x"])}, TypeError, "x must be a torch.Tensor, got ndarray"),
        (lambda a: {"w": None}, TypeError, "w must be a torch.Tensor"),
        (lambda a: {"w": a["w"].to("meta")}, ValueError, "w is on meta, but x is on"),
        (lambda a: {k: v.to("meta") for k, v in a.items()}, ValueError, "x is on meta, but .* GPU"),
        (lambda a: {"x": a["x"].double()}, TypeError, "x and w is torch.float64"),
        (lambda a: {"bias": a["x"][0, :, 0] * 1j}, TypeError, "bias .* must be real"),
        (lambda a: {"x": a["x"].int(), "w": a["w"].int(), "out": None}, TypeError, "out_dtype"),
        (lambda a: {"out": a["out"].half()}, TypeError, "the dtype of out is torch.float16"),
        (lambda a: {"out_dtype": torch.float16}, TypeError, "but out has dtype"),
        (lambda a: {"w": a["w"][:, :3]}, ValueError, "input channels differ"),
        (lambda a: {"bias": random(5)}, ValueError, r"bias has shape \(5,\)"),
        (lambda a: {"padding": -1}, ValueError, "padding"),
        (lambda a: {"stride": 1.0}, TypeError, "stride must be an integer"),
        (lambda a: {"out": a["x"][..., :7]}, ValueError, "out overlaps x"),
        (lambda a: {"out": a["out"][:1].expand(2, 4, 7)}, ValueError, "overlap itself"),
        (lambda a: {"out": None, "accumulate": True}, ValueError, "needs out"),
        (lambda a: {"accumulate": True, "activation": "relu"}, ValueError, "activation"),
        (lambda a: {"algorithm": "winograd"}, ValueError, "algorithm"),
        (lambda a: {"isa": "avx2"}, ValueError, "isa"),
        (lambda a: {"config": "gemm:17,16,16,4,3,1,0,1"}, ValueError, "config"),
        (lambda a: {"config": "depthwise:16,16,4,4,1,1,0,1"}, ValueError, "config"),
    ],
)
def test_errors_leave_out_untouched(change, error, words):
    arguments = {"x": random(2, 4, 9), "w": random(4, 4, 3), "out": random(2, 4, 7)}
    before = arguments["out"].clone()
    with pytest.raises(error, match=words):
        gpu.conv(**arguments | change(arguments))
    assert torch.equal(arguments["out"], before)


@real_gpu
def test_cpu_tensors_are_refused():
    x, w = random(1, 2, 5), random(2, 2, 3)
    with pytest.raises(ValueError, match=r"x is on cpu, but pyconv\.gpu needs it on a GPU"):
        gpu.conv(x.cpu(), w.cpu())
    with pytest.raises(ValueError, match="w is on cpu, but x is on cuda:0"):
        gpu.conv(x, w.cpu())

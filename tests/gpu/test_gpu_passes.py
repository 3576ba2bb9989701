import random as chance

import numpy as np
import pytest
import reference
from gpu_checks import (
    DEVICE,
    DTYPES,
    INTERPRETED,
    assert_close,
    check_passes,
    exact,
    gpu,
    random,
    real_gpu,
    torch,
    type_name,
)

from pyconv._cli.suite import read_suite
from pyconv.gpu import _split
from pyconv.gpu._call import signature_for

KINDS = {
    "dense": ((2, 32, 6, 5), (40, 32, 3, 3), {"padding": 1}),
    "pointwise": ((2, 72, 5, 5), (24, 72, 1, 1), {}),
    "strided": ((1, 24, 7, 8), (16, 24, 3, 3), {"stride": 2, "padding": 1}),
    "empty phases": ((2, 20, 7, 7), (9, 20, 1, 1), {"stride": 2}),
    "stem": ((1, 3, 13, 16), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
    "audio": ((2, 1, 48), (8, 1, 10), {"stride": 4, "padding": [(3, 5)]}),
    "patches": ((1, 3, 9, 8), (20, 3, 4, 4), {"stride": 4}),
    "common factor": ((1, 17, 30), (5, 17, 4), {"stride": 6, "dilation": 4, "padding": [(5, 2)]}),
    "only padding": ((1, 2, 2, 3), (3, 2, 2, 1), {"padding": [(4, 0), (1, 3)]}),
    "volume": ((1, 18, 4, 5, 4), (7, 18, 2, 3, 2), {"stride": (2, 1, 2), "padding": 1}),
    "narrow groups": ((2, 32, 5, 5), (32, 4, 3, 3), {"groups": 8, "padding": 1}),
    "odd groups": ((1, 15, 9), (21, 5, 3), {"groups": 3, "stride": 2}),
    "multiplier": ((1, 6, 6, 6), (12, 1, 3, 3), {"groups": 6, "dilation": 2, "padding": 1}),
    "depthwise": ((2, 24, 5, 9), (24, 1, 3, 3), {"groups": 24, "padding": 1}),
    "depthwise strided": ((1, 8, 7, 9), (8, 1, 3, 3), {"groups": 8, "stride": 2, "padding": 1}),
    "depthwise volume": (
        (1, 3, 3, 4, 5),
        (3, 1, 2, 2, 3),
        {"groups": 3, "padding": 1, "dilation": 2},
    ),
    "depthwise long": ((1, 4, 20), (4, 1, 35), {"groups": 4, "padding": [(30, 1)]}),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("dtype", "last"),
    [(torch.float32, False), (torch.bfloat16, True)]
    + [(torch.float32, True), (torch.float16, False), (torch.float16, True)] * (not INTERPRETED),
    ids=type_name,
)
def test_kinds(kind, dtype, last):
    x_shape, w_shape, options = KINDS[kind]
    check_passes(x_shape, w_shape, dtype, last, **options)


@pytest.mark.parametrize("seed", range(12 if INTERPRETED else 96))
def test_random_problems(seed):
    draw = chance.Random(seed)
    rank, groups = draw.randint(1, 3), draw.choice([1, 1, 2, 6])
    c, k = (1, 1) if seed % 3 == 0 else draw.choices([1, 2, 3, 8, 17], k=2)
    kernel, stride, dilation = (draw.choices([1, 2, 3, 4][: 5 - rank], k=rank) for _ in range(3))
    padding = [draw.choices(range(4), k=2) for _ in range(rank)]
    sizes = [
        max((taps - 1) * step + 1 - sum(pad), 1) + draw.randrange(12 // rank)
        for taps, step, pad in zip(kernel, dilation, padding, strict=True)
    ]
    shapes = (draw.randint(1, 2), c * groups, *sizes), (k * groups, c, *kernel)
    options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
    check_passes(*shapes, draw.choice(DTYPES), draw.random() < 0.5, **options)


@real_gpu
@pytest.mark.parametrize(
    "row",
    [row for suite in ("corners", "resnet50", "grouped") for row in read_suite(suite)],
    ids=lambda row: row.name,
)
def test_suites(row):
    p = row.problem
    dtype = getattr(torch, row.dtype) if row.name.startswith("corner") else torch.bfloat16
    options = {"stride": p.stride, "padding": p.padding, "dilation": p.dilation, "groups": p.groups}
    check_passes((min(row.n, 2), *p.input_shape[1:]), p.weight_shape, dtype, **options)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    ("w_shape", "groups"),
    [((2, 2, 3, 3), 1), ((4, 2, 1, 3), 2), ((3, 1, 3, 3), 3)],
    ids=["folded", "merged", "depthwise"],
)
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_nan_reaches_only_the_windows_that_cover_it(w_shape, groups, poison):
    x_shape, options = (1, w_shape[1] * groups, 8, 9), {"groups": groups, "stride": 2, "padding": 1}
    x, w = random(*x_shape, dtype=torch.float16, last=True), random(*w_shape, dtype=torch.float16)
    dy = torch.randn_like(gpu.conv(x, w, **options))
    x[0, 1, 3, 3] = dy[0, 1, 2, 2] = poison
    for name, a, *rest in (("conv", x), ("conv_backward_data", dy, x_shape)):
        got = getattr(gpu, name)(a, w, *rest, **options)
        want = getattr(reference, name)(exact(a), exact(w), *rest, **options)
        finite = np.isfinite(want)
        assert 0 < finite.sum() < finite.size
        np.testing.assert_array_equal(exact(got)[~finite], want[~finite])
        assert_close(got.cpu()[torch.from_numpy(finite)], want[finite])


@pytest.mark.parametrize("groups", [1, 16])
def test_split_sums_round_once_and_repeat(groups):
    n = 8 if INTERPRETED else 512
    x, dy = (random(n, 16, 200, dtype=torch.bfloat16, last=True).abs() for _ in range(2))
    shape, options = (16, 16 // groups, 3), {"padding": 1, "groups": groups}
    want = reference.conv_backward_weight(exact(x), exact(dy), shape, **options)
    dw = gpu.conv_backward_weight(x, dy, shape, out_dtype=torch.float32, **options)
    assert_close(dw, want)
    assert torch.equal(dw, gpu.conv_backward_weight(x, dy, shape, out=dw.clone(), **options))
    assert_close(
        gpu.conv_backward_weight(x, dy, shape, out=dw, accumulate=True, **options), 2 * want
    )


@pytest.mark.parametrize(("n", "accumulate"), [(1, False), (1, True), (40, False)])
def test_a_large_gradient_is_turned_into_its_order(monkeypatch, n, accumulate):
    monkeypatch.setattr(_split, "_LEAST_TURNED", 0)
    x, dy = random(n, 20, 6, 5, dtype=torch.float16), random(n, 14, 4, 4, dtype=torch.float16)
    dw, options = random(14, 10, 3, 2, dtype=torch.float16), {"groups": 2}
    want = reference.conv_backward_weight(exact(x), exact(dy), dw.shape, **options)
    want += exact(dw) * accumulate
    options |= {"weight_shape": dw.shape, "accumulate": accumulate}
    plan = signature_for("backward_weight", {"x": x, "dy": dy, "out": dw}, options).plan
    assert plan.launches[-1].kernel is _split.sum_and_turn
    assert_close(gpu.conv_backward_weight(x, dy, out=dw, **options), want)


def test_empty_batch():
    x, w, dy = random(0, 3, 8), random(4, 3, 3), random(0, 4, 6)
    assert gpu.conv(x, w).shape == dy.shape
    assert gpu.conv_backward_data(dy, w, x.shape).shape == x.shape
    assert not gpu.conv_backward_weight(x, dy, w.shape).any()
    assert torch.equal(gpu.conv_backward_weight(x, dy, w.shape, out=w.clone(), accumulate=True), w)


@pytest.mark.parametrize("groups", [1, 8])
def test_offsets_past_32_bits(groups):
    """Only a few pages of the 4 GiB are ever touched."""
    memory = torch.empty(2**31 + 2**12, dtype=torch.float16, device=DEVICE)
    x = memory.as_strided((3, 8, 9), (2**30, 1, 8)).copy_(random(3, 8, 9))
    y = memory.as_strided((3, 8, 7), (2**30, 1, 8), 2**10)
    w = random(8, 8 // groups, 3, dtype=torch.float16)
    gpu.conv(x, w, groups=groups, out=y)
    assert_close(y, reference.conv(exact(x), exact(w), groups=groups))
    dw = gpu.conv_backward_weight(x, y, w.shape, groups=groups)
    assert_close(dw, reference.conv_backward_weight(exact(x), exact(y), w.shape, groups=groups))
    gpu.conv_backward_data(y, w, x.shape, groups=groups, out=x)
    assert_close(x, reference.conv_backward_data(exact(y), exact(w), x.shape, groups=groups))


@real_gpu
def test_more_than_2_to_the_31_pixels():
    x = torch.randn(1, 1, 2**31 + 50, dtype=torch.bfloat16, device=DEVICE)
    w = random(2, 1, 3, dtype=torch.bfloat16)
    for filters in (w, w[:1]):
        y = gpu.conv(x, filters)
        assert_close(y[..., -98:], reference.conv(exact(x[..., -100:]), exact(filters)))


@real_gpu
@pytest.mark.parametrize("kind", ["dense", "strided", "stem", "narrow groups"])
def test_tf32_follows_pytorch(kind):
    x_shape, w_shape, options = KINDS[kind]
    x, w = random(*x_shape, last=True), random(*w_shape, last=True)
    dy = gpu.conv(x, w, **options)
    torch.backends.cudnn.conv.fp32_precision = "tf32"
    for name, a, b, *rest in (
        ("conv", x, w),
        ("conv_backward_data", dy, w, x_shape),
        ("conv_backward_weight", x, dy, w_shape),
    ):
        got = getattr(gpu, name)(a, b, *rest, **options)
        want = getattr(reference, name)(exact(a), exact(b), *rest, **options)
        assert 2e-5 < reference.error(exact(got), want) < 2e-3


@real_gpu
def test_current_stream():
    """Only work on the current stream is captured in a graph."""
    x, dy = random(64, 16, 200), random(64, 16, 198)
    gpu.conv_backward_weight(x, dy, (16, 16, 3))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        dw = gpu.conv_backward_weight(x, dy, (16, 16, 3))
    x.normal_()
    graph.replay()
    assert_close(dw, reference.conv_backward_weight(exact(x), exact(dy), dw.shape))

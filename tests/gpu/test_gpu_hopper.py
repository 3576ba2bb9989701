"""The solver "tma": on a Hopper GPU, or under the interpreter with Gluon emulated."""

import random as chance
import sys

import numpy as np
import pytest
import reference
from gpu_checks import (
    DEVICE,
    INTERPRETED,
    assert_close,
    check_passes,
    exact,
    gpu,
    random,
    real_gpu,
    torch,
)

from pyconv._cpu.signature import SIGNATURES
from pyconv.gpu import _signature
from pyconv.gpu._call import signature_for
from pyconv.gpu._choice import candidates, default_config
from pyconv.gpu._hopper import choice, shape
from pyconv.gpu._launch import Chip, chip_of


@pytest.fixture(autouse=True)
def hopper(monkeypatch):
    """With few multiprocessors, so that small problems give a block several tiles."""
    if INTERPRETED:
        import emulated_gluon

        monkeypatch.setitem(sys.modules, "pyconv.gpu._hopper.gluon", emulated_gluon)
    elif not chip_of(torch.device(DEVICE, 0)).has_tma:
        pytest.skip("needs a Hopper GPU")
    monkeypatch.setattr(_signature, "chip_of", lambda device: Chip("Hopper", 2, 227 << 10, True))
    SIGNATURES.clear()
    yield
    SIGNATURES.clear()


def config(rows=128, columns=32, depth=32, warps=None, merge=1, strip=0):
    return f"tma:{rows},{columns},{depth},{warps or rows // 16},2,{merge},{strip},1"


KINDS = {
    "dense": ((3, 40, 6, 5), (24, 40, 3, 2), {"padding": 1}, config()),
    "pointwise": ((5, 72, 9, 9), (40, 72, 1, 1), {}, config(192, 64, 64)),
    "wide": ((1, 16, 70), (264, 16, 1), {}, config(128, 256, 16)),
    "patches of tiles": ((1, 24, 20), (376, 24, 1), {}, config(64, 16)),
    "two widths": ((2, 104, 40), (104, 104, 2), {}, config(192, 96, 64)),
    "two wide widths": ((1, 200, 20), (328, 200, 1), {}, config(128, 320, 64)),
    "strips of two widths": (
        (2, 88, 4, 3),
        (88, 88, 3, 1),
        {"padding": 1},
        config(64, 80, strip=2),
    ),
    "patches": ((3, 3, 8, 16), (24, 3, 4, 8), {"stride": (4, 8)}, config(64)),
    "odd patches": ((3, 3, 5, 14), (24, 3, 2, 7), {"stride": (2, 7)}, config(64)),
    "one patch": ((3, 4, 4), (16, 4, 4), {"stride": 4}, config(64, 16, 16)),
    "overlapping windows": ((2, 24, 21), (16, 24, 3), {"stride": 2}, config(64)),
    "windows with gaps": ((2, 16, 3, 11), (16, 16, 2, 1), {"stride": (1, 3)}, config(64)),
    "split width": ((2, 24, 5, 8), (16, 24, 2, 3), {"stride": 2, "padding": 1}, config()),
    "empty phases": ((2, 16, 3, 5), (16, 16, 1, 1), {"stride": 2}, config(64)),
    "dilated": ((3, 8, 30), (8, 8, 3), {"stride": 3, "dilation": 2, "padding": [(5, 2)]}, config()),
    "strips": ((2, 16, 4, 6), (16, 16, 3, 2), {"padding": 1}, config(strip=2)),
    "long strips": ((2, 16, 7, 3), (16, 16, 3, 1), {"padding": 1}, config(64, 16, 16, strip=7)),
    "strips of a row": ((2, 16, 3, 6), (24, 16, 1, 3), {"padding": (0, 1)}, config(strip=2)),
    "strips through time": ((2, 16, 4, 2, 3), (16, 16, 3, 1, 1), {"padding": 1}, config(strip=2)),
    "odd channels": ((2, 19, 4, 3), (21, 19, 3, 2), {"padding": 1}, config(strip=2)),
    "one channel": ((2, 16, 5), (1, 16, 3), {}, config(64)),
    "odd groups": ((2, 15, 9), (21, 5, 3), {"groups": 3, "stride": 2}, config(64, merge=3)),
    "volume": ((1, 8, 3, 3, 4), (8, 8, 2, 3, 1), {"stride": (2, 1, 2)}, config(64, strip=1)),
    "split volume": (
        (2, 16, 3, 3, 6),
        (16, 16, 2, 1, 3),
        {"stride": 2, "padding": 1},
        config(64, 16, 16),
    ),
    "groups": (
        (2, 64, 3, 4),
        (64, 4, 3, 1),
        {"groups": 16, "padding": 1},
        config(merge=8, strip=3),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_kinds(kind):
    x_shape, w_shape, options, text = KINDS[kind]
    check_passes(x_shape, w_shape, torch.bfloat16, config=text, **options)


@real_gpu
@pytest.mark.parametrize("seed", range(32))
def test_random_problems_with_the_default_tiles(seed):
    draw = chance.Random(seed)
    dense = 1, *draw.choices([16, 24, 40, 64, 96, 128, 160, 320], k=2)
    groups, c, k = draw.choice([dense, dense, dense, (16, 8, 8), (2, 64, 64), (3, 96, 32)])
    kernel, sizes = draw.choices([1, 2, 3, 5], k=2), draw.choices(range(5, 9), k=2)
    options = {"stride": draw.choices([1, 1, 2], k=2), "padding": draw.choices(range(3), k=2)}
    shapes = (draw.choice([60, 64]), groups * c, *sizes), (groups * k, c, *kernel)
    check_passes(*shapes, draw.choice([torch.float16, torch.bfloat16]), groups=groups, **options)


@pytest.mark.parametrize("seed", range(24))
def test_random_problems_with_any_tiles(seed, monkeypatch):
    monkeypatch.setattr(choice, "_MAX_PADDING", np.inf)
    draw = chance.Random(seed)
    rank, groups = draw.randint(1, 3), draw.choice([1, 1, 2])
    c, k = draw.choices([16, 32, 64] if groups > 1 else [16, 19, 32, 72], k=2)
    sizes, kernel, stride, padding = (
        draw.choices(each, k=rank) for each in ([3, 4], [1, 2, 3], [1, 1, 2], [0, 1])
    )
    shapes = (draw.randint(1, 3), groups * c, *sizes), (groups * k, c, *kernel)

    def any_tile(nest, chip):
        return draw.choice(choice.configs_of(nest, chip) or [default_config(nest, chip)])

    monkeypatch.setattr(_signature, "default_config", any_tile)
    last = draw.random() < 0.7
    check_passes(*shapes, torch.float16, last, groups=groups, stride=stride, padding=padding)


@pytest.mark.parametrize("stride", [1, 2])
def test_teams_in_turn_with_an_epilogue(stride):
    x, w = random(5, 16, 7, 8, dtype=torch.float16, last=True), random(16, 24, 1, 2).half()
    options = {"stride": stride, "activation": "gelu"}
    bias, residual = random(24), random(5, 24, 6 * stride + 1, 7 * stride + 2)
    y = gpu.conv_transpose(x, w, bias, residual=residual, config=config(64, warps=8), **options)
    want = reference.conv_transpose(*map(exact, (x, w, bias)), residual=exact(residual), **options)
    assert_close(y, want)


@pytest.mark.parametrize("keeps", [False, True])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_kept_filter_serves_later_tiles(keeps, stride):
    """Two blocks share two parts of the filter evenly, but not three."""
    x = random(3, 40, 10, 10, dtype=torch.float16, last=True)
    w = random(40, 32 if keeps else 48, 1, 4, dtype=torch.float16)
    options = {"stride": stride, "config": config(64, 16, warps=8)}
    plan = signature_for("forward", {"x": x, "w": w}, options | {"transposed": True}).plan
    assert plan.launches[-1].description.pipeline.kept == 8 * keeps
    want = reference.conv_transpose(exact(x), exact(w), stride=stride)
    assert_close(gpu.conv_transpose(x, w, **options), want)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("rows", "warps", "strip"), [(192, 12, 0), (64, 8, 0), (64, 4, 2)])
@pytest.mark.parametrize(("stride", "dilation", "padding"), [(1, 3, 3), (2, 1, 1), (2, 3, 4)])
def test_tiles_skip_taps_that_meet_only_padding(
    monkeypatch, transposed, rows, warps, strip, stride, dilation, padding
):
    monkeypatch.setattr(shape, "_keeping_filter", lambda nest, config, q, chip: q)
    x, w = random(96, 64, 3, 4, dtype=torch.float16, last=True), random(64, 64, 2, 3).half()
    options = {"stride": (1, stride), "dilation": (1, dilation), "padding": (0, padding)}
    forced = options | {"config": config(rows, 64, 64, warps, strip=strip)}
    plan = signature_for("forward", {"x": x, "w": w}, forced | {"transposed": transposed}).plan
    b = plan.launches[-1].description
    assert b.schedule.skipping[2]
    assert b.cover.run > 1
    name = "conv_transpose" if transposed else "conv"
    want = getattr(reference, name)(exact(x), exact(w), **options)
    assert_close(getattr(gpu, name)(x, w, **forced), want)


@pytest.mark.parametrize(("taps", "padding"), [(3, 0), (3, 1), (4, 1)])
def test_stride_phases_fill_idle_multiprocessors(monkeypatch, taps, padding):
    monkeypatch.setattr(shape, "_keeping_filter", lambda nest, config, q, chip: q)
    x, w = random(4, 16, 1, 2, dtype=torch.float16, last=True), random(16, 24, 2, taps).half()
    options, forced = {"stride": 2, "padding": (0, padding)}, {"config": config(192)}
    plan = signature_for("forward", {"x": x, "w": w}, options | forced | {"transposed": True}).plan
    s = plan.launches[-1].description.schedule
    assert (s.phases, s.tiles) == (1, 4 * s.phase_tiles)
    want = reference.conv_transpose(exact(x), exact(w), **options)
    assert_close(gpu.conv_transpose(x, w, **options, **forced), want)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("scalar", [False, True])
def test_patches_meet_their_bias_and_residual(last, scalar):
    x, w = random(3, 16, 2, 3, dtype=torch.float16, last=True), random(16, 6, 2, 4).half()
    bias, residual = 0.5 if scalar else random(6), random(3, 6, 4, 12, last=last)
    y = gpu.conv_transpose(x, w, bias, stride=(2, 4), residual=residual, config=config(64))
    want = reference.conv_transpose(exact(x), exact(w), stride=(2, 4)) + exact(residual)
    assert_close(y, want + (bias if scalar else exact(bias)[:, None, None]))


@pytest.mark.parametrize("pass_", ["forward", "backward_data"])
def test_an_embedding_of_patches_takes_it_by_default(pass_):
    x = torch.empty(64, 96, 96, 3, dtype=torch.float16, device=DEVICE).movedim(-1, 1)
    w, dy = x.new_empty(512, 3, 16, 16), x.new_empty(64, 6, 6, 512).movedim(-1, 1)
    tensors = {"x": x, "w": w} if pass_ == "forward" else {"dy": dy, "w": w}
    nest = signature_for(pass_, tensors, {"stride": 16, "input_shape": x.shape}).nest
    assert default_config(nest, _signature.chip_of(x.device)).solver == "tma"


@pytest.mark.parametrize("copied", [False, True])
def test_a_large_layer_aligns_the_rows_of_its_filter(monkeypatch, copied):
    monkeypatch.setattr(shape, "_PRODUCTS_FOR_A_COPY", 0 if copied else np.inf)
    x, w = (random(n, 72, size, dtype=torch.float16, last=True) for n, size in ((2, 9), (48, 2)))
    options = {"config": config(64, 16)}
    plan = signature_for("forward", {"x": x, "w": w}, options).plan
    assert plan.temporaries == ({"packed": (48 * 2 * 128, torch.float16)} if copied else {})
    assert_close(gpu.conv(x, w, **options), reference.conv(exact(x), exact(w)))


@pytest.mark.parametrize(("c", "k", "columns"), [(64, 192, 96), (32, 80, 80), (128, 16, 16)])
@pytest.mark.parametrize("pixels", [190, 1500])
def test_three_teams_share_a_filter_that_never_moves(c, k, columns, pixels):
    """ptxas 12.8 gets half of these wrong without `own_zero`."""
    depth = min(c, 64)
    x, w = random(1, c, pixels, dtype=torch.float16, last=True), random(c, k, 1).half()
    y = gpu.conv_transpose(x, w, config=f"tma:192,{columns},{depth},12,8,1,0,1")
    assert_close(y, reference.conv_transpose(exact(x), exact(w)))


def test_strips_along_a_row_meet_their_residual():
    x, w = random(2, 16, 3, 7, dtype=torch.float16, last=True), random(16, 16, 1, 3).half()
    residual = random(2, 16, 3, 5)
    y = gpu.conv(x, w, residual=residual, config=config(64, strip=2))
    assert_close(y, reference.conv(exact(x), exact(w), residual=exact(residual)))


def test_accumulates_into_a_window_in_float32():
    x = random(1, 16, 1, 9, dtype=torch.float16, last=True).expand(2, 16, 3, 9)
    w, memory = random(136, 16, 1, 3, dtype=torch.float16), random(2, 152, 4, 9, last=True)
    out, want = memory[:, 8:144, 1:, 1:8], exact(memory)
    want[:, 8:144, 1:, 1:8] += reference.conv(exact(x), exact(w))
    gpu.conv(x, w, out=out, accumulate=True, config=config(128, 128))
    assert_close(memory, want)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_nan_stays_in_its_group():
    x, w = random(1, 16, 3, 4, dtype=torch.float16, last=True), random(16, 4, 2, 1).half()
    x[0, 5, 1, 2] = torch.nan
    y = exact(gpu.conv(x, w, groups=4, config=config(64, 16, 16, merge=4, strip=3)))
    want = reference.conv(exact(x), exact(w), groups=4)
    np.testing.assert_array_equal(np.isnan(y), np.isnan(want))
    reference.assert_close(np.nan_to_num(y), np.nan_to_num(want), dtype="float16")


@pytest.mark.filterwarnings("ignore:invalid value")
def test_nan_reaches_only_the_taps_that_meet_it():
    x, dy = (random(1, 8, size, dtype=torch.float16, last=True) for size in (15, 13))
    x[0, 0, -1] = torch.nan
    dw = gpu.conv_backward_weight(x, dy, (8, 8, 3), config=config(64, 16, 16))
    assert dw.isnan().sum((0, 1)).tolist() == [0, 0, 8]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(("at", "counts"), [(0, [8, 8, 0]), (-1, [0, 8, 8])])
def test_boxes_overhang_where_a_tap_meets_no_x(at, counts):
    x, dy = (random(1, 8, 13, dtype=torch.float16, last=True) for _ in range(2))
    options = {"padding": 1, "config": config(64, 16, 16)}
    plan = signature_for(
        "backward_weight", {"x": x, "dy": dy}, options | {"weight_shape": (8, 8, 3)}
    )
    assert plan.plan.launches[0].description.cover.overhangs == (0, 0, 0, 3)
    x[0, 0, at] = torch.nan
    assert (
        gpu.conv_backward_weight(x, dy, (8, 8, 3), **options).isnan().sum((0, 1)).tolist() == counts
    )


@pytest.mark.parametrize(("c", "pixels", "stride"), [(24, 2, 1), (8, 4, 1), (16, 2, 2), (16, 4, 2)])
@pytest.mark.parametrize("padding", [0, 1])
def test_a_narrow_weight_gradient_merges_pixels(c, pixels, stride, padding):
    x, w = random(3, c, 4, 12, dtype=torch.float16, last=True), (16, c, 2, 1 + 2 * padding)
    options = {"stride": (1, stride), "padding": (0, padding)}
    dy = random(3, 16, 3, 12 // stride, dtype=torch.float16, last=True)
    dw = gpu.conv_backward_weight(x, dy, w, config=config(64, 64, merge=pixels, strip=3), **options)
    assert_close(dw, reference.conv_backward_weight(exact(x), exact(dy), w, **options))


@pytest.mark.parametrize("c", [24, 64, 96, 160])
def test_a_dense_layer_takes_it_by_default(c):
    x, w = random(16, c, 4, 4, dtype=torch.float16, last=True), random(c, c, 3, 3).half()
    for pass_, tensors in ("forward", {"x": x, "w": w}), ("backward_weight", {"x": x, "dy": x}):
        nest = signature_for(pass_, tensors, {"padding": 1, "weight_shape": w.shape}).nest
        chip = _signature.chip_of(x.device)
        solvers = [each.solver for each in candidates(nest, chip)]
        assert (solvers[0], solvers[-1]) == ("tma", "gemm")
        assert default_config(nest, chip._replace(has_tma=False)).solver == "gemm"


@pytest.mark.parametrize(("groups", "strip"), [(1, 0), (2, 0), (2, 2)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_block_stores_several_tiles_of_a_gradient_by_boxes(groups, strip, dtype):
    x, dy = (random(2, groups * c, 4, 3, dtype=torch.float16, last=True) for c in (136, 72))
    memory = random(groups * 72, 152, 3, 1, dtype=dtype, last=True)
    out, want, shared = memory[:, 8:144], exact(memory), {"padding": (1, 0), "groups": groups}
    options = shared | {"weight_shape": out.shape, "config": config(64, 128, 16, strip=strip)}
    plan = signature_for("backward_weight", {"x": x, "dy": dy, "out": out}, options).plan
    (p,) = (launch.description for launch in plan.launches)
    assert p.pipeline.staging_bytes
    assert p.parts > p.blocks
    gpu.conv_backward_weight(x, dy, out=out, **options)
    want[:, 8:144] = reference.conv_backward_weight(exact(x), exact(dy), out.shape, **shared)
    assert_close(memory, want)


def test_a_gradient_in_another_order_goes_by_a_rounded_copy():
    x, dy = (random(2, c, 4, 3, dtype=torch.float16, last=True) for c in (40, 72))
    options = {"weight_shape": (72, 40, 3, 1), "padding": (1, 0)}
    forced = options | {"config": config(64, 16, 16, strip=2)}
    plan = signature_for("backward_weight", {"x": x, "dy": dy}, forced).plan
    assert plan.temporaries == {"workspace": (72 * 40 * 3, torch.float16)}
    want = reference.conv_backward_weight(exact(x), exact(dy), **options)
    assert_close(gpu.conv_backward_weight(x, dy, **forced), want)


def test_channels_first_goes_by_copies():
    check_passes((2, 72, 5, 6), (24, 72, 2, 1), torch.bfloat16, False, config(), stride=(1, 2))


@pytest.mark.parametrize("first", [8, 3])
@pytest.mark.parametrize("accumulate", [False, True])
def test_windows_of_odd_channels_keep_to_themselves(first, accumulate):
    """A window from channel 8 has boxes, and they end inside a vector."""
    x, w = (
        random(n, 32, size, dtype=torch.float16, last=True).fill_(torch.nan)[:, first : first + 19]
        for n, size in ((3, 9), (13, 2))
    )
    memory, bias = random(3, 32, 8, last=True), random(13)
    out, want = memory[:, first : first + 13], exact(memory)
    gpu.conv(x.normal_(), w.normal_(), bias, out=out, accumulate=accumulate, config=config())
    want[:, first : first + 13] *= accumulate
    want[:, first : first + 13] += reference.conv(exact(x), exact(w), exact(bias))
    assert_close(memory, want)


@pytest.mark.parametrize(
    ("n", "taps", "solver"), [(32, 3, "tma"), (32, 1, "gemm"), (1, 3, "gemm"), (2048, 3, "gemm")]
)
def test_copies_need_many_products_and_little_memory(n, taps, solver):
    x = torch.empty(n, 255, 14, 14, dtype=torch.float16, device=DEVICE)
    w = x.new_empty(256, 255, taps, taps)
    nest = signature_for("forward", {"x": x, "w": w}, {"padding": "same"}).nest
    assert default_config(nest, _signature.chip_of(x.device)).solver == solver


def test_no_box_reaches_into_the_next_stride_phase():
    x, w = random(1, 16, 2, 2, 4, dtype=torch.float16, last=True), random(16, 16, 1, 1, 2).half()
    with pytest.raises(ValueError, match="cannot run"):
        gpu.conv(x, w, stride=(1, 1, 2), padding=(0, 0, 1), config=config())


def test_conv_gemm_has_no_room_for_large_copies():
    x = torch.empty(64, 56, 56, 255, dtype=torch.float16, device=DEVICE).movedim(-1, 1)
    tensors = {"x": x, "w": x.new_empty(448, 255, 3, 3)}

    def has_copies(plan):
        inner = (each.plan for each in plan.launches if hasattr(each, "plan"))
        return "source copy" in plan.temporaries or any(map(has_copies, inner))

    assert has_copies(signature_for("forward", tensors, {}).plan)
    assert not has_copies(
        signature_for("forward", tensors | {"matrix": x.new_empty(448, 8)}, {}).plan
    )


def test_no_strip_is_stored_over_a_single_row():
    x, w = random(2, 16, 3, 4, dtype=torch.float16, last=True), random(16, 16, 3, 1).half()
    with pytest.raises(ValueError, match="cannot run"):
        gpu.conv(x, w, config=config(strip=2))


def test_float32_is_refused():
    with pytest.raises(ValueError, match="cannot run"):
        gpu.conv(random(2, 16, 9, last=True), random(16, 16, 3), config=config())

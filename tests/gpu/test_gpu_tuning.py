import pytest
import reference
from gpu_checks import INTERPRETED, assert_close, exact, gpu, random, real_gpu, torch

import pyconv
from pyconv._cpu import tuning_file
from pyconv._cpu.signature import SIGNATURES
from pyconv.gpu._call import signature_for
from pyconv.gpu._choice import candidates
from pyconv.gpu._launch import chip_of


def signature(x, w, groups=1):
    return signature_for("forward", {"x": x, "w": w}, {"groups": groups})


@pytest.mark.parametrize("groups", [1, 16])
def test_every_candidate_is_right(groups):
    x, w = (
        random(*shape, dtype=torch.float16, last=True)
        for shape in [(1, 16, 40), (16, 16 // groups, 3)]
    )
    configs = candidates(signature(x, w, groups).nest, chip_of(x.device))
    assert 4 <= len(configs) <= 12
    for config in configs:
        y = gpu.conv(x, w, groups=groups, config=str(config))
        assert_close(y, reference.conv(exact(x), exact(w), groups=groups))


@pytest.mark.parametrize(
    ("stored", "used"), [("gemm:16,32,16,2,2,1,0,1", True), ("later:1", False)]
)
def test_stored_config(stored, used, tmp_path, monkeypatch):
    monkeypatch.setenv("PYCONV_TUNING_FILE", str(tmp_path / "tuning.json"))
    x, w = random(1, 5, 50), random(7, 5, 2)
    tuning_file.store(*signature(x, w).tuning_key, "forward", stored)
    SIGNATURES.clear()
    assert (signature(x, w).plan.launches[-1].warps == 2) == used
    assert_close(gpu.conv(x, w), reference.conv(exact(x), exact(w)))


@real_gpu
def test_tune_stores_under_the_key_that_calls_look_up(tmp_path, monkeypatch):
    monkeypatch.setenv("PYCONV_TUNING_FILE", str(tmp_path / "tuning.json"))
    x, w = random(8, 32, 20, 20, dtype=torch.float16), random(32, 32, 3, 3, dtype=torch.float16)
    winners = pyconv.tune(pyconv.Problem(x.shape, w.shape, "float16"), device="cuda", budget=3)
    assert len(winners) == 3
    assert tuning_file.lookup(*signature(x, w).tuning_key) == winners
    assert_close(gpu.conv(x, w), reference.conv(exact(x), exact(w)))


@pytest.mark.skipif(not INTERPRETED or torch.cuda.is_available(), reason="there is a GPU")
def test_tune_needs_a_gpu():
    with pytest.raises(ValueError, match="PyTorch finds no GPU"):
        pyconv.tune(pyconv.Problem((1, 1, 5), (1, 1, 3)), device="cuda")

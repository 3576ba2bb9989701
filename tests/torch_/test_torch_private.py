"""A release of PyTorch that drops a private name costs speed, and nothing else."""

import importlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")

import torch
from torch_checks import images, results, small_network

import pyconv.torch

SOURCE = Path(pyconv.torch.__file__).parent
NAMES = re.findall(r'_find\(\s*"(.+?)"', (SOURCE / "_private.py").read_text())


def test_no_other_module_names_one():
    private = re.compile(r"\b(torch|forward_ad|profiler|fx|nn)(\.\w+)*(\.| import )_[a-zA-Z]")
    users = [file.name for file in SOURCE.glob("*.py") if private.search(file.read_text())]
    assert users == ["_private.py"]


def test_this_release_has_them_all():
    assert len(NAMES) > 20
    built = [name for name in NAMES if torch.backends.cuda.is_built() or "_cuda_" not in name]
    assert all(pkgutil.resolve_name(name) is not None for name in built)


def check_without(name):
    """Imports pyconv.torch anew while `name` is hidden from it. PyTorch itself still needs it."""
    sys.modules["pyconv.torch._ops"].library._destroy()
    for module in [each for each in sys.modules if each.startswith("pyconv.torch")]:
        del sys.modules[module]
    pyconv._cpu.signature.SIGNATURES.clear()
    resolve = pkgutil.resolve_name
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pkgutil, "resolve_name", lambda n: resolve(n + "_gone" * n.startswith(name)))
        convert = importlib.import_module("pyconv.torch").convert

    def run(change):
        torch.manual_seed(0)
        model = change(small_network().to(memory_format=torch.channels_last))
        found = [results(model, images()), torch.func.jvp(model, (images(),), (images(),))]
        with torch.no_grad():
            found.append(model(images()))
        with torch.autocast("cpu", torch.bfloat16):
            return found, model.float()(images().float()).dtype

    (got, dtype), (want, _) = run(convert), run(lambda model: model)
    torch.testing.assert_close(got, want, check_stride=True, msg=lambda text: f"{name}: {text}")
    assert dtype == torch.bfloat16


def test_each_may_be_missing():
    """In one other process, since the operators are registered anew for each."""
    script = f"""
import sys
sys.path[:0] = {sys.path!r}
from test_torch_private import NAMES, check_without
for name in [*NAMES, "torch"]:
    check_without(name)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr

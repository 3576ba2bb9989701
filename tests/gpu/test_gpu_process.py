"""What needs a process of its own, and the manual's examples."""

import os
import re
import subprocess
import sys
from pathlib import Path

from gpu_checks import real_gpu


def test_import_is_light_and_no_gpu_is_a_clear_error():
    script = (
        "import sys, pyconv; assert not {'torch', 'triton', 'pyconv.gpu'} & {*sys.modules}\n"
        "import torch, pyconv.gpu; pyconv.gpu.conv(torch.ones(5), torch.ones(3))"
    )
    hidden = os.environ | {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, "-c", script], env=hidden, capture_output=True, text=True
    )
    assert "ValueError: x is on cpu, but pyconv.gpu needs a GPU" in done.stderr


def test_hopper_kernels_compile():
    """Emulation leaves out Gluon itself, whose compiler needs no GPU."""
    script = Path(__file__).with_name("compile_for_hopper.py")
    compiling = os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run([sys.executable, script], env=compiling, capture_output=True, text=True)
    assert done.stdout.split() == [*["tma_gemm", "tma_weight_gemm"] * 2, "tma_weight_gemm"], (
        done.stderr
    )


@real_gpu
def test_manual():
    text = (Path(__file__).parents[2] / "docs/gpu.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})

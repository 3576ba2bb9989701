"""Runs with or without PyTorch."""

import subprocess
import sys


def test_without_pytorch_the_import_says_what_to_install():
    script = (
        "import sys; sys.modules['torch'] = None; import pyconv; print('ok'); import pyconv.torch"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "ok\n"
    assert "pip install torch" in run.stderr.splitlines()[-1]

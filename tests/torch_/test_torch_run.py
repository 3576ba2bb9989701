"""`pyconv run`."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")

import pyconv

RUN = [sys.executable, "-m", "pyconv", "run"]

WORKERS = """
import multiprocessing, sys, torch

def work(channels, dtype=None):
    torch.conv1d(torch.ones(1, channels, 9, dtype=dtype), torch.ones(2, channels, 3, dtype=dtype))

if __name__ == "__main__":
    work(3)
    work(3, torch.long)
    for channels, method in ((5, "fork"), (7, "spawn")):
        with multiprocessing.get_context(method).Pool(1) as pool:
            pool.map(work, [channels] * channels)
    print(sys.modules["pyconv.torch._switch"]._algorithm)
    sys.exit(3)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", f"{Path(pyconv.__file__).parents[1]}{os.pathsep}{tmp_path}")
    return lambda *words: subprocess.run([*RUN, *words], capture_output=True, text=True)


def test_the_report_covers_workers_and_what_fell_back(run):
    Path("train.py").write_text(WORKERS)
    done = run("--report", "--algorithm", "direct", "train.py")
    assert (done.returncode, done.stdout) == (3, "direct\n"), done.stderr
    for channels, calls in ((3, 1), (5, 5), (7, 7)):
        assert re.search(rf"float32, x 1x{channels}x9, .* pyconv +{calls} ", done.stderr)
    assert re.search("int64, .* fell back: its type", done.stderr)
    assert re.search(r"busiest of 3 processes: [\d.]+% of the run", done.stderr)


def test_a_program_that_imports_pyconv_first(run):
    done = run("python", "-c", "import pyconv.torch; print(pyconv.torch.is_enabled())")
    assert done.stdout == "True\n", done.stderr


@pytest.mark.parametrize("how", [["show.py"], ["-m", "show"], ["./show"], ["--report", "show.py"]])
def test_a_program_starts_as_it_would_alone(run, how):
    Path("sitecustomize.py").write_text("theirs = True")
    text = "import sys, sitecustomize as s\n"
    text += "print(__name__, sys.argv[1:], s.theirs, 'numpy' in sys.modules)"
    Path("show.py").write_text(text)
    Path("show").write_text(f"#!{sys.executable}\n{text}")
    Path("show").chmod(0o755)
    arguments = ["--report", "-m", "a b", "--", "-h", "--algo"]
    done = run(*how, *arguments)
    assert (done.returncode, done.stdout) == (0, f"__main__ {arguments} True False\n"), done.stderr


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize("options", [[], ["--report"]])
def test_a_signal_reaches_the_program_and_comes_back(options):
    Path("wait.py").write_text("import time; print(flush=True); time.sleep(600)")
    with subprocess.Popen([*RUN, *options, "wait.py"], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert (process.stdout.read(), process.wait()) == (b"", -signal.SIGTERM)


@pytest.mark.parametrize(("words", "message"), [([], "name a script"), (["no.py"], "'no.py'")])
def test_nothing_to_run(run, words, message):
    done = run(*words)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr

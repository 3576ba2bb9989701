"""The programs in examples/, and the code blocks of the README and the docs."""

import os
import re
import shlex
import shutil
import subprocess

import pytest
from support import ROOT, run_python

LIBRARY = ROOT / "build" / "examples"  # kept, so that a later run compiles only what changed
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks_of(page, language):
    pattern = rf"^```{language}\n(.*?)^```"
    return re.findall(pattern, page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def run_c(tmp_path_factory):
    """Compiles a program against pyconv.h and libpyconv.so alone, and returns what it prints."""
    if not shutil.which("make"):
        pytest.skip("the C library is built with make, which is not installed")
    # The quickest build that runs: portable kernels only, and no optimisation.
    settings = [f"BUILD={LIBRARY.relative_to(ROOT)}", "CFLAGS=-O0", "isas="]
    subprocess.run(["make", "-s", f"-j{os.cpu_count()}", *settings], cwd=ROOT, check=True)
    compiler = [*shlex.split(os.environ.get("CC", "cc")), "-std=c11", "-Wall", "-Wextra", "-Werror"]
    flags = [f"-I{ROOT / 'include'}", f"-L{LIBRARY}", "-lpyconv", f"-Wl,-rpath,{LIBRARY}"]
    program = tmp_path_factory.mktemp("c") / "program"

    def run(source):
        subprocess.run([*compiler, source, *flags, "-o", program], check=True)
        return subprocess.run(program, stdout=subprocess.PIPE, text=True, check=True).stdout

    return run


def test_the_digits_network_learns():
    last = run_python(ROOT / "examples" / "digits.py", OMP_NUM_THREADS="1").splitlines()[-1]
    assert float(re.search(r"([\d.]+)%", last)[1]) >= 97


def test_the_flax_network_learns():
    pytest.importorskip("flax")
    last = run_python(ROOT / "examples" / "flax_digits.py").splitlines()[-1]
    assert float(re.search(r"([\d.]+)%", last)[1]) >= 97


def test_python_threads_drive_execute_thread():
    assert run_python(ROOT / "examples" / "threads.py").endswith("True\n")


def test_the_c_program(run_c):
    y, x, w = map(float, re.findall(r"= (\S+)", run_c(ROOT / "examples" / "passes.c")))
    assert y > 0
    assert [x, w] == pytest.approx([y, y], rel=2e-5)


def test_the_c_block_of_the_docs_prints_what_they_say(run_c, tmp_path):
    page = ROOT / "docs" / "c-api.md"
    (source,), (printed,) = blocks_of(page, "c"), blocks_of(page, "text")
    (tmp_path / "block.c").write_text(source)
    assert run_c(tmp_path / "block.c") == printed


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks_of(page, "python") and page.name != "gpu.md"],
    ids=lambda page: page.name,
)
def test_the_python_blocks_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    """Those of gpu.md are run by the tests in gpu/."""
    source = "\n".join(blocks_of(page, "python"))
    if re.search(r"^(import|from) (pyconv\.)?torch", source, re.MULTILINE):
        pytest.importorskip("torch", reason=f"{page.name} uses PyTorch")
    if re.search(r"^(import|from) flax", source, re.MULTILINE):
        pytest.importorskip("flax", reason=f"{page.name} uses Flax")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYCONV_TUNING_FILE", str(tmp_path / "tuning.json"))
    exec(compile(source, page.name, "exec"), {"__name__": "__main__"})


def test_no_text_installs_by_a_name_that_is_not_ours_on_pypi():
    sources = [path for folder in ("pyconv", "examples") for path in (ROOT / folder).rglob("*.py")]
    by_name = re.compile(r"""pip install (-\S+ )*['"]?pyconv""")
    assert [path for path in PAGES + sources if by_name.search(path.read_text("utf-8"))] == []

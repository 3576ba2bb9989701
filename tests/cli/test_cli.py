import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import reference
from support import PASSES, needs_posix, run_python

import pyconv
from pyconv._cli import main
from pyconv._cli.bench_report import verdict
from pyconv._cli.comparison import Comparison, Record, Times
from pyconv._cli.suite import read_suite
from pyconv._tune import workload
from pyconv._tune.progress import progress
from pyconv._tune.reference import cancellation, exact

pytestmark = pytest.mark.usefixtures("tuning_path")


@pytest.fixture
def cli(capsys):
    def run(*arguments, status=0):
        try:
            returned = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            returned = stop.code
        out, err = capsys.readouterr()
        assert returned == status, out + err
        return err if status == 2 else json.loads(out) if "--json" in arguments else out

    return run


def test_info_says_why_an_isa_is_unusable(cli, tuning_path, monkeypatch):
    isas = cli("info", "--json")["isas"]
    assert [name for name in isas if isas[name]["usable"]] == pyconv.available_isas()
    monkeypatch.setenv("PYCONV_MAX_ISA", "generic")
    text = cli("info")
    assert text.count("unusable: ") == len(isas) - 1 == 5
    assert f"{tuning_path} (none yet)" in text


def test_bench_runs_each_isa(cli, suite, tuning_path):
    options = "--budget", 0, "--no-torch", "--threads", 1, "--dtype", "float16", "--batch", 3
    runs = cli("bench", suite, "--isa", "all", "--json", *options)["runs"]
    assert [run["machine"]["isa"] for run in runs] == pyconv.available_isas()
    results = runs[0]["suites"][0]["results"]
    assert [each["pass"] for each in results] == [*PASSES] * 2
    assert {(each["n"], each["dtype"]) for each in results} == {(3, "float16")}
    flops = 2 * 3 * 16 * 24 * 120 * 9
    assert results[0]["gflops"] == pytest.approx(flops / results[0]["seconds"] / 1e9)
    assert not tuning_path.parent.exists()


def test_bench_table_without_pytorch(cli, suite, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    text = cli("bench", suite, "--budget", 0, "--rows", "uneven")
    (line,) = (each for each in text.splitlines() if "uneven[b]" in each)
    assert " ".join(line.split()).startswith(
        "uneven[b] 1 1x6x31 4 of 4, stride 2, dilation 2, groups 2 float32 "
    )
    assert "of peak" in text
    assert "wide" not in text
    assert "PyTorch" not in text


def test_bench_table_with_pytorch(cli, suite):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    text = cli("bench", suite, "--budget", 0, "--threads", 1)
    assert f"PyTorch {torch.__version__.partition('+')[0]}" in text
    assert "of 6 timings" in text


def test_bench_ends_with_the_isas_side_by_side(cli, suite):
    lines = cli("bench", suite, "--budget", 0, "--no-torch", "--isa", "all").splitlines()
    headers = [line.split()[2:] for line in lines if line.split()[:2] == ["suite", "figure"]]
    isas = pyconv.available_isas()
    assert headers == [isas] * (len(isas) > 1)


@pytest.mark.parametrize(("slowdown", "warns"), [(1.1, False), (2, True)])
def test_bench_warns_when_the_peak_moves(suite, slowdown, warns):
    row = read_suite(suite)[0]
    at_peak = [row.flops / 100e9 * each for each in (1, 1, slowdown)]
    times = [{"of peak": Times(1, each)} for each in at_peak]
    text = " ".join(verdict(Comparison("s", [*map(Record, [row] * 3, PASSES, times)])))
    assert "measured 100 GFLOP/s" in text
    assert ("Warning" in text) == warns


@pytest.mark.parametrize(("name", "total"), [("network", (3 * 4 + 2) / (3 + 2)), ("grouped", 2)])
def test_totals_are_weighted_sums_or_geometric_means(suite, name, total):
    thrice, once = read_suite(suite)
    records = [
        Record(thrice, "forward", {"peer": Times(1, 4)}),
        Record(once, "backward_data", {"peer": Times(2, 2)}),
    ]
    comparison = Comparison(name, records)
    totals = {part: ratios["peer"] for part, ratios in comparison.totals().items()}
    assert totals == pytest.approx({"forward": 4, "backward_data": 1, "all": total})
    assert comparison.worst() == ["lowest peer: 1.00x, uneven[b] backward_data"]


@pytest.mark.parametrize("shape", [(2, 6, 11, 14), (2, 6, 5, 5), (0, 6, 9, 9)])
def test_the_verifiers_reference_agrees_with_that_of_the_tests(shape):
    options = {"stride": (2, 3), "padding": ((1, 0), (2, 1)), "dilation": (2, 1), "groups": 2}
    work = workload.Workload.random(pyconv.Problem(shape, (4, 3, 3, 4), **options))
    wanted = (
        reference.conv(work.x, work.w, **options),
        reference.conv_backward_data(work.dy, work.w, shape, **options),
        reference.conv_backward_weight(work.x, work.dy, work.w.shape, **options),
    )
    for pass_, each in zip(PASSES, wanted, strict=True):
        np.testing.assert_allclose(exact(work, pass_), each, atol=1e-13)


def test_verify_passes_right_results(cli, suite):
    mine, corners = cli("verify", suite, "corners", "--rows", "wide|r[135]$|17", "--json")["suites"]
    assert (mine["checks"], corners["checks"]) == (6, 24)
    assert 0 < mine["worst"]["error"] < 2e-5
    assert "All results are right" in cli("verify", suite, "--isa", "all", "--dtype", "bfloat16")


@pytest.mark.parametrize("fault", [1.001, np.nan])
def test_verify_finds_a_wrong_result(cli, suite, monkeypatch, fault):
    def faulty(dy, *arguments, **options):
        dx = pyconv.conv_backward_data(dy, *arguments, **options)
        return dx if dy.flags.c_contiguous else dx * np.float32(fault)

    monkeypatch.setattr(workload, "conv_backward_data", faulty)
    wrong = cli("verify", suite, "--json", status=1)["suites"][0]["wrong"]
    where = [(each["name"], each["pass"], each["memory"]) for each in wrong]
    assert where == [(name, "backward_data", "channels_last") for name in ("wide", "uneven[b]")]
    assert "Wrong results" in cli("verify", suite, status=1)


def test_a_sum_that_cancels_is_judged_by_the_size_of_its_terms():
    x, w = np.float32([[[3, 4]]]), np.float32([[[1, -0.7421875]]])
    work = workload.Workload(pyconv.Problem(x.shape, w.shape), x, w, x[..., :1])
    found = cancellation(work, "forward", exact(work, "forward"))
    assert found == pytest.approx(np.hypot(3, 2.96875) / 0.03125)


def test_tune_stores_each_pass_and_memory_order(cli, suite):
    results = cli("tune", suite, "--budget", 0.01, "--threads", 1, "--json")["results"]
    assert [each["stored"] for each in results] == [True] * 12
    assert "4 problems tuned" in cli("info")
    one = "--pass", "forward", "--memory", "channels_last", "--rows", "wide"
    assert "1 of 1 plans stored" in cli("tune", suite, "--budget", 0, *one)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "required"),
        ("verify", "required"),
        ("bench resnet5", "one of cliffs, corners"),
        pytest.param("bench .", "directory", marks=needs_posix),
        ("bench --isa sse", "isa is 'sse'"),
        ("bench --dtype int8", "--dtype"),
        ("bench --threads 0", "--threads"),
        ("bench --threads 99999999", "threads must be from 1"),
        ("bench --rows (", "regular expression"),
        ("bench --rows nothing", "no row has a name"),
        ("bench corners --rows corner17", "no row that can be timed"),
        ("bench --batch 999999999999", "row stem: "),
        ("tune corners --budget nan", "--budget"),
        ("verify corners --rows corner6 --algorithm winograd", "row corner6: algorithm"),
    ],
)
def test_bad_input_is_one_line(cli, arguments, cause):
    message = cli(*arguments.split(), status=2)
    assert cause in message
    assert message.count("\n") == 1


NAME = "\x1b]0;a\x07\x9b\u202e[/b]:smile:\n\u5c42"
SHOWN = r"\x1b]0;a\x07\x9b\u202e[/b]:smile:\n" + "\u5c42"


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("bench --budget 0 --no-torch", 0),
        ("tune --budget 0 --pass forward", 0),
        ("verify --algorithm winograd", 2),
    ],
)
def test_a_rows_name_stays_text(cli, suite, arguments, status):
    suite.write_text(suite.read_text().replace("uneven[b]", f'"{NAME}"'), "utf-8")
    assert SHOWN in cli(*arguments.split(), suite, status=status)


@needs_posix
def test_a_files_name_stays_text(cli, suite, monkeypatch):
    odd = suite.rename(suite.with_name("\x1b[2J\udcff[b]:smile:"))
    shown = r"\x1b[2J\udcff[b]:smile:"
    assert shown in cli("verify", odd)
    assert shown in cli("bench", odd, "--budget", 0, "--no-torch")
    assert shown in cli("verify", f"{odd}.missing", status=2)
    assert shown in cli("info", odd, status=2)
    monkeypatch.setenv("PYCONV_TUNING_FILE", str(odd))
    assert shown in cli("info")


def test_a_progress_bars_label_stays_text(capsys, monkeypatch):
    for variable, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "200"}.items():
        monkeypatch.setenv(variable, value)
    assert list(progress([1, 2], NAME)) == [1, 2]
    assert SHOWN in capsys.readouterr().err


def test_a_name_outside_the_terminals_encoding_is_escaped(suite):
    named = suite.rename(suite.with_name("\u5c42.tsv"))
    assert r"\u5c42" in run_python("-m", "pyconv", "verify", named, PYTHONIOENCODING="ascii")


def test_the_package_runs_as_a_module():
    assert pyconv.__version__ in run_python("-m", "pyconv", "--version")


def test_an_unbuilt_source_folder_is_explained(tmp_path):
    built = shutil.ignore_patterns("*.so", "*.pyd")
    shutil.copytree(pyconv.__path__[0], tmp_path / "pyconv", ignore=built)
    # Without `site`, an editable install cannot supply the extension.
    command = [sys.executable, "-S", "-c", "import pyconv"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "ImportError: pyconv's compiled extension is not in" in done.stderr
    assert "pip install -e ." in done.stderr

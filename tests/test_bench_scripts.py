"""The scripts run and report what they should. No test here looks at a speed."""

import importlib.util
import json
import os
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import ROOT, run_python

import pyconv
from pyconv._cli.suite import read_suite

BENCH = ROOT / "bench"


def needs(module):
    missing = not importlib.util.find_spec(module)
    return pytest.mark.skipif(missing, reason=f"{module} is not installed")


def run_script(name, *arguments):
    path = os.pathsep.join(map(str, (BENCH, Path(pyconv.__file__).parents[1])))
    return run_python(*map(str, (BENCH / name, *arguments)), PYTHONPATH=path)


@pytest.fixture
def script(tmp_path):
    def run(name, *arguments):
        output = tmp_path / "results.json"
        common = "--budget", 0, "--threads", 1, "--json", output
        run_script(name, *arguments, *common)
        return json.loads(output.read_text())

    return run


def columns(results):
    return list(results["suites"][0]["totals"]["all"])


@pytest.mark.parametrize(
    ("name", "options", "column"),
    [
        ("scaling.py", [], "of loop's gain"),
        ("half.py", [], "float16"),
        ("algorithms.py", [], "direct NCHW"),
        ("epilogue.py", [], "bare NHWC"),
        ("tuned.py", ["--search", 0.01], "tuned"),
    ],
)
def test_pyconv_against_itself(script, suite, name, options, column):
    assert column in columns(script(name, suite, *options))


def test_conv_gemm(script):
    assert len(script("conv_gemm.py", "--batch", 1)["suites"][0]["results"]) == 4


@needs("torch")
@needs("matplotlib")
def test_pytorch_agrees_and_is_plotted(script, suite, tmp_path):
    results = script("compare.py", suite, "--peers", "torch-nhwc,torch-nchw", "--isa", "generic")
    assert columns(results) == ["PyTorch NHWC", "PyTorch NCHW"]
    plot = tmp_path / "plot.svg"
    run_script("plot.py", tmp_path / "results.json", "--output", plot)
    assert f"{results['suites'][0]['totals']['all']['PyTorch NHWC']:.2f}" in plot.read_text()


@needs("matplotlib")
def test_names_stay_text_in_the_plot(tmp_path):
    names = ["a$_$b.tsv", "$x^2$.tsv", "<b>&--\x1b\udcff.tsv", "one/same.tsv", "two/same.tsv"]
    suites = [{"suite": name, "totals": {"all": {"oneDNN": 1.5}}} for name in names]
    machine = {"cpu": "$cpu$", "isa": "generic", "threads": 1}
    results, plot = tmp_path / "results.json", tmp_path / "plot.svg"
    results.write_text(json.dumps({"machine": machine, "suites": suites}))
    run_script("plot.py", results, "--output", plot)
    labels = [each.text for each in ElementTree.parse(plot).findall(".//{*}text")]
    assert {"a$_$b", "$x^2$", r"<b>&--\x1b\udcff", "$cpu$, generic, 1 threads"} <= set(labels)
    assert labels.count("same") == 2


@pytest.mark.skipif("ONEDNN_PREFIX" not in os.environ, reason="ONEDNN_PREFIX names no oneDNN")
@needs("pybind11")
def test_onednn_agrees(script, suite):
    results = script("compare.py", suite, "--peers", "onednn")["suites"][0]["results"]
    assert [bool(each["columns"]["oneDNN"]["note"]) for each in results] == [True] * 6


@needs("jax")
def test_jax_agrees(script, suite):
    assert columns(script("compare.py", suite, "--peers", "jax")) == ["JAX"]


@needs("flax")
def test_jax_step(script):
    results = script("jax_step.py", "--depth", 10, "--batch", 2, "--size", 40)
    assert list(results["seconds"]) == ["pyconv.jax", "jax.lax"]


@needs("torch")
def test_cliff_hunt(script, tmp_path):
    found = tmp_path / "found.tsv"
    results = script("cliff_hunt.py", "--problems", 8, "--mflop", 5, "--tsv", found)
    assert len(columns(results)) == 4
    names = [each["name"] for each in results["suites"][0]["results"][::3]]
    assert names == [row.name for row in read_suite(found)]
    assert len({name.partition(".")[0] for name in names}) == 8


@needs("torch")
def test_tiny(script):
    assert {"pyconv.conv", "torch conv2d", "bind and execute"} < {*script("tiny.py")["seconds"]}


@needs("torch")
def test_norm(script):
    results = script("norm.py", "--suites", "unet3d-leaky_relu", "--batch", 1)
    assert results["suites"]["unet3d-leaky_relu"]["total"]["PyTorch"] > 0


@needs("torch")
def test_torch_step():
    rows = json.loads(
        run_script(
            "torch_step.py",
            "resnet50-inference",
            "--ways",
            "eager,pyconv",
            "--only",
            "time",
            "--rounds",
            1,
            "--json",
        )
    )["figures"]
    assert [row["way"] for row in rows] == ["eager", "pyconv"]

"""The C tests of tests/c, on every ISA that this CPU has. Their build is kept in build/."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import pyconv

ROOT = Path(__file__).parent.parent
PROGRAM = "build/tests/c/check"
SUITES = ["kernels", "copies", "problems", "solvers", "frozen", "threads"]

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="the C tests are built by make")


@pytest.fixture(scope="module")
def check():
    subprocess.run(["make", "-s", f"-j{os.cpu_count()}", PROGRAM], cwd=ROOT, check=True)

    def run(*arguments):
        done = subprocess.run([ROOT / PROGRAM, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        # One case checks the dispatch, whatever else runs.
        assert int(re.search(r"^(\d+) passed, 0 failed\n\Z", done.stdout, re.MULTILINE)[1]) > 1

    return run


def test_dispatch_winograd_identity_and_cgroups(check):
    check("--expect", ",".join(pyconv.available_isas()), "basics")


def test_thread_pools(check):
    check("team", "processes")


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize("isa", [*pyconv.available_isas(), "soft_amx"])
def test_suite(check, isa, suite):
    check("--isa", isa, suite)


@pytest.mark.parametrize("isa", pyconv.available_isas())
def test_wild_descriptors(check, isa):
    check("--isa", isa, "--count", "2000", "descriptors")

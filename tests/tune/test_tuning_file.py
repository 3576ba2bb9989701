import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import warnings
from pathlib import Path

import pytest
from stored.samples import RELEASED, TUNED
from support import needs_posix, run_python
from test_tuning import QUICK, plans

import pyconv
from pyconv import _native
from pyconv._cli import main
from pyconv._cpu import tuning_file
from pyconv._tune.workload import Workload

PROBLEM, BRAND = TUNED["direct"], _native.describe_cpu()["model"]
(_ISAS,) = json.loads((RELEASED / "tuning.json").read_text())["entries"].values()
SAMPLE = json.dumps({"version": 1, "entries": {BRAND: _ISAS}})
KEY = next(iter(_ISAS["generic"]))
ENTRY = "cpu", "isa", "problem"

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("tuning_path")]
IS_ROOT = os.name == "posix" and os.geteuid() == 0
needs_root = pytest.mark.skipif(not IS_ROOT, reason="only root can act as other users")


@pytest.fixture(autouse=True)
def nothing_warned_yet(monkeypatch):
    monkeypatch.setattr(tuning_file, "_warned", set())


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


def used():
    return plans(PROBLEM, isa="generic")


def test_a_write_keeps_all_that_it_does_not_know(tuning_path):
    default, contents = used(), json.loads(SAMPLE) | {"note": [1]}
    contents["entries"][BRAND]["generic"][KEY]["backward_data"] = "a_later_solver:knob=1"
    contents["entries"]["A GPU"] = {"sm_90": {KEY: {"forward": "gemm:pixels=128"}}}
    write(tuning_path, json.dumps(contents))
    tuning_path.chmod(0o640)
    before, mode = used(), tuning_path.stat().st_mode
    assert [before[pass_] == default[pass_] for pass_ in default] == [False, True, False]

    winner = pyconv.tune(PROBLEM, "backward_weight", isa="generic", **QUICK)
    assert used() == before | winner
    contents["entries"][tuning_file.cpu_model()] = {"generic": {KEY: winner}}
    assert json.loads(tuning_path.read_text()) == contents
    assert tuning_path.stat().st_mode == mode


@pytest.mark.parametrize("other", [{"model": "Other"}, {"family": 99}, {"model_number": 999}])
def test_another_cpus_entries_are_not_used(monkeypatch, other):
    default, cpu = used(), _native.describe_cpu()
    config = _ISAS["generic"][KEY]["forward"]
    tuning_file.store(tuning_file.cpu_model(), "generic", KEY, "forward", config)
    assert used() != default
    monkeypatch.setattr(_native, "describe_cpu", lambda: cpu | other)
    assert used() == default


def test_a_cpus_own_entry_beats_one_for_its_brand(tuning_path):
    default = used()
    write(tuning_path, SAMPLE)
    by_brand = used()
    tuning_file.store(tuning_file.cpu_model(), "generic", KEY, "forward", default["forward"])
    assert used() == by_brand | {"forward": default["forward"]} != by_brand
    assert tuning_file.status().startswith(f"{sum(map(len, _ISAS.values()))} problems")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SAMPLE[:200], "damaged"),
        ("", "damaged"),
        ("[1]", "damaged"),
        ('{"version": 1, "entries": {"cpu": {"avx2": 3}}}', "damaged"),
        (SAMPLE.replace('"version": 1', '"version": 99'), "newer"),
    ],
    ids=["cut short", "empty", "a list", "wrong shape", "newer"],
)
def test_an_unusable_file_warns_once_and_is_left_alone(tuning_path, text, cause):
    default = used()
    write(tuning_path, text)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        Workload.random(PROBLEM).function("forward")()
        pyconv.tune(PROBLEM, isa="generic", **QUICK)
        assert used() == default
    assert [cause in str(warning.message) for warning in caught] == [True]
    assert tuning_path.read_text() == text


def test_a_read_only_file_is_used_and_left_alone(tuning_path):
    default = used()
    write(tuning_path, SAMPLE)
    writable = used()
    tuning_path.chmod(0o444)
    assert used() == writable != default
    with pytest.warns(RuntimeWarning, match="not stored .* read-only"):
        pyconv.tune(PROBLEM, isa="generic", **QUICK)
    assert list(tuning_path.parent.iterdir()) == [tuning_path]
    assert tuning_path.read_text() == SAMPLE


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("USERPROFILE" if os.name == "nt" else "HOME", str(tmp_path))
    monkeypatch.setenv("PYCONV_TUNING_FILE", "~/plans.json")
    assert tuning_file.store(*ENTRY, "forward", "config")
    assert (tmp_path / "plans.json").exists()


@needs_posix
@pytest.mark.parametrize("named", ["", "~/plans.json"])
def test_a_user_without_a_home_gets_default_plans(tmp_path, monkeypatch, capsys, named):
    default = used()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYCONV_TUNING_FILE", named)
    for variable in "HOME", "XDG_CACHE_HOME":
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert used() == default
    with pytest.warns(RuntimeWarning, match="no home folder"):
        assert list(pyconv.tune(PROBLEM, "forward", **QUICK)) == ["forward"]
    assert main(["info", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["tuning_file"]["path"] is None
    assert not list(tmp_path.iterdir())


def test_a_home_that_cannot_be_entered_gives_no_warning(monkeypatch):
    default = used()
    monkeypatch.delenv("PYCONV_TUNING_FILE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", os.devnull)
    assert used() == default


@contextlib.contextmanager
def acting_as(user, group):
    """A user with a group of their own, who is also in `group`."""
    groups, gid = os.getgroups(), os.getgid()
    os.setgroups([group])
    os.setresgid(user, user, gid)
    os.setresuid(user, user, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)
        os.setresgid(gid, gid, gid)
        os.setgroups(groups)


@needs_root
@pytest.mark.parametrize("leftovers", [[], ["lock", "new"]])
def test_a_group_shares_a_file(monkeypatch, leftovers):
    first, second, group = 61001, 61002, 61000
    with tempfile.TemporaryDirectory() as folder:  # other users cannot enter pytest's
        file = Path(folder, "tuning.json")
        monkeypatch.setenv("PYCONV_TUNING_FILE", str(file))
        assert tuning_file.store(*ENTRY, "0", "config")
        for path, mode in (folder, 0o770), (file, 0o660):
            os.chown(path, first, group)
            os.chmod(path, mode)
        for suffix in leftovers:
            Path(f"{file}.{suffix}").touch()
            Path(f"{file}.{suffix}").chmod(0o644)
        for turn, user in enumerate([second, first, second], 1):
            with acting_as(user, group):
                assert tuning_file.store(*ENTRY, str(turn), "config")
        assert tuning_file.store(*ENTRY, "4", "config")
        assert list(tuning_file.lookup(*ENTRY)) == list("01234")
        stat = file.stat()
        assert (stat.st_uid, stat.st_gid, stat.st_mode & 0o777) == (second, group, 0o660)


def test_only_storing_imports_the_lock():
    script = "import sys, pyconv; pyconv.conv([1.0, 2], [1.0]); print('filelock' in sys.modules)"
    assert run_python("-c", script) == "False\n"


def test_a_failed_write_leaves_the_old_file_whole(tuning_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, os.strerror(28))

    write(tuning_path, SAMPLE)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.warns(RuntimeWarning, match="cannot be written"):
        pyconv.tune(PROBLEM, "forward", **QUICK)
    assert tuning_path.read_text() == SAMPLE
    assert {path.suffix for path in tuning_path.parent.iterdir()} - {".lock"} == {".json"}


def test_a_reader_does_not_stop_a_write(tuning_path):
    write(tuning_path, SAMPLE)
    with tuning_path.open() as reader:
        threading.Timer(0.1, reader.close).start()
        assert tuning_file.store(*ENTRY, "forward", "config")
    assert tuning_file.lookup(*ENTRY) == {"forward": "config"}


def test_processes_that_write_at_once_lose_nothing(tuning_path):
    script = (
        "import sys; from pyconv._cpu.tuning_file import store\n"
        "print(flush=True); sys.stdin.read()\n"
        "for i in range(25): assert store('cpu', 'isa', f'{sys.argv[1]}{i}', 'forward', 'config')"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-Pc", script, name], **pipes) for name in "abc"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
        writer.stdout.close()
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert len(json.loads(tuning_path.read_text())["entries"]["cpu"]["isa"]) == 75

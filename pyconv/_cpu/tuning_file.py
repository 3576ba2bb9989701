"""The tuning file: the winning config by device, ISA, problem and pass. See docs/tuning.md.

A writer holds a lock from reading the file to renaming a new one over it, so no entry is lost.
Readers need no lock, since they only ever see a whole file.
"""

import contextlib
import functools
import json
import os
import shutil
import time
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import platformdirs

from .. import _native
from .._core.geometry import Geometry
from .._core.text import printable

VERSION = 1
_LEVELS = 4  # device, ISA, problem, pass
_WRITE_BITS = 0o222
_VARIABLE = "PYCONV_TUNING_FILE"
_NAME = "tuning.json"
_READER_SECONDS = 2  # how long a writer waits for readers, on Windows
_HOMELESS = "there is no home folder"

_warned: set[str] = set()


def path() -> Path | None:
    """None if it would lie in the home folder, and the user has none."""
    named = os.environ.get(_VARIABLE)
    try:
        file = Path(os.path.expanduser(named or platformdirs.user_cache_path("pyconv") / _NAME))
    except RuntimeError:
        return None
    return None if file.parts[:1] == ("~",) else file


def cpu_model() -> str:
    """Virtual machines give many CPUs one brand string, so the numbers count too."""
    return "{model} (family {family}, model {model_number})".format_map(_native.describe_cpu())


def _cpu_names() -> tuple[str, str]:
    """Where this CPU's entries are, the preferred last: 0.1.0 stored them by brand string."""
    return _native.describe_cpu()["model"], cpu_model()


def problem_key(geometry: Geometry, channels_last: bool) -> str:
    """Stored files depend on this spelling. The activation is left out: it changes no plan."""
    g = geometry
    sizes: dict[str, Iterable[int]] = {
        "n": [g.n],
        "c": [g.c],
        "k": [g.k],
        "groups": [g.groups],
        "input": g.input,
        "kernel": g.kernel,
        "stride": g.stride,
        "pad_before": [before for before, _ in g.padding],
        "pad_after": [after for _, after in g.padding],
        "dilation": g.dilation,
    }
    if g.transposed:
        sizes["output_padding"] = g.output_padding
    if g.matrix_columns:
        sizes["matrix_columns"] = [g.matrix_columns]
    words = [f"{name}={'x'.join(map(str, values))}" for name, values in sizes.items()]
    return " ".join([g.dtype.name, "channels_last" if channels_last else "channels_first", *words])


def _is_tree(value: object, levels: int) -> bool:
    if not levels:
        return isinstance(value, str)
    return isinstance(value, dict) and all(_is_tree(each, levels - 1) for each in value.values())


def _parse(file: Path) -> dict[str, Any] | str:
    """The contents, or what is wrong with them."""
    try:
        contents = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        return f"it is damaged ({error})"
    version = contents.get("version") if isinstance(contents, dict) else None
    if isinstance(version, int) and version > VERSION:
        return f"it is of version {version}, from a newer pyconv"
    if version != VERSION or not _is_tree(contents.get("entries"), _LEVELS):
        return "it is damaged (it is JSON, but not a tuning file)"
    return dict(contents)


@functools.lru_cache(maxsize=1)
def _parse_once(file: Path, *stamp: int) -> dict[str, Any] | str:
    return _parse(file)


def _read(file: Path, *, cached: bool) -> dict[str, Any] | str:
    """The contents, or why the file cannot be used."""
    try:
        stat = file.stat()
        stamp = stat.st_ino, stat.st_mtime_ns, stat.st_size
        return _parse_once(file, *stamp) if cached else _parse(file)
    except FileNotFoundError:
        return {"version": VERSION, "entries": {}}
    except OSError as error:
        return f"it cannot be read ({error.strerror})"


def _warn(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        warnings.warn(
            f"{printable(message)}. Name another file in {_VARIABLE}", RuntimeWarning, stacklevel=1
        )


def _read_or_warn(file: Path, *, cached: bool) -> dict[str, Any] | None:
    contents = _read(file, cached=cached)
    if isinstance(contents, dict):
        return contents
    _warn(f"the tuning file {file} is left as it is, and default plans are used: {contents}")
    return None


def _is_read_only(file: Path) -> bool:
    """The mode counts too, since root may write anything."""
    return file.exists() and not (file.stat().st_mode & _WRITE_BITS and os.access(file, os.W_OK))


def status() -> str:
    """What is in the file, in words."""
    file = path()
    if file is None:
        return f"{_HOMELESS}; name a file in {_VARIABLE}"
    contents = _read(file, cached=True)
    if isinstance(contents, str):
        return f"not used: {contents}"
    if not file.exists():
        return "none yet"
    tuned = {
        (isa, problem)
        for name in _cpu_names()
        for isa, problems in contents["entries"].get(name, {}).items()
        for problem in problems
    }
    return f"{len(tuned)} problems tuned for this CPU{', read-only' * _is_read_only(file)}"


def lookup(device: str, isa: str, problem_key: str) -> dict[str, str]:
    """The stored config of each pass that has one."""
    file = path()
    # Whoever has named no file is not troubled about a home folder that is closed to them.
    if file is None or not (os.environ.get(_VARIABLE) or os.path.exists(file)):
        return {}
    contents = _read_or_warn(file, cached=True)
    entries = contents["entries"] if contents else {}
    return dict(entries.get(device, {}).get(isa, {}).get(problem_key, {}))


def tuned_configs(geometry: Geometry, isa: str, channels_last: bool) -> dict[str, str]:
    key = problem_key(geometry, channels_last)
    by_brand, by_model = (lookup(name, isa, key) for name in _cpu_names())
    return by_brand | by_model


@contextlib.contextmanager
def _locked(file: Path) -> Iterator[None]:
    """Every user may take the lock: the file's own permissions say who may write."""
    from filelock import FileLock  # it would slow `import pyconv` down

    lock = Path(f"{file}.lock")
    if _is_read_only(lock):  # 0.1.0 left locks that only their owner can open
        lock.unlink(missing_ok=True)
    with FileLock(lock, mode=0o666):
        yield


def _copy_access(file: Path, draft: Path) -> None:
    """Whoever could write the file can write its successor. Only root can keep the owner."""
    stat = file.stat()
    for owner, group in ((-1, stat.st_gid), (stat.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.chown(draft, owner, group)
    shutil.copystat(file, draft)  # the mode, and any access control list


def _rename_over(file: Path, draft: Path) -> None:
    """Windows refuses while any process has the file open."""
    deadline = time.monotonic() + _READER_SECONDS
    while os.name == "nt" and time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            return os.replace(draft, file)
        time.sleep(0.01)
    os.replace(draft, file)


def _replace(file: Path, text: str) -> None:
    """Only the holder of the lock writes the draft, so one name for it will do."""
    draft = file.with_name(f"{file.name}.new")
    draft.unlink(missing_ok=True)  # a writer that was killed may have been another user
    try:
        with draft.open("x") as stream:
            if file.exists() and os.name == "posix":  # on Windows, the folder gives the access
                _copy_access(file, draft)
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        _rename_over(file, draft)
    finally:
        draft.unlink(missing_ok=True)
    _parse_once.cache_clear()


def store(device: str, isa: str, problem_key: str, pass_: str, config: str) -> bool:
    """Adds or replaces one entry, and keeps all else. False, with a warning, if it cannot."""
    file = path()
    if file is None:
        _warn(f"tuned plans are not stored: {_HOMELESS}")
        return False
    target = Path(os.path.realpath(file))
    try:
        if _is_read_only(target):
            _warn(f"tuned plans are not stored in {file}: it is read-only")
            return False
        target.parent.mkdir(parents=True, exist_ok=True)
        with _locked(target):
            contents = _read_or_warn(file, cached=False)
            if contents is None:
                return False
            problems = contents["entries"].setdefault(device, {}).setdefault(isa, {})
            problems.setdefault(problem_key, {})[pass_] = config
            _replace(target, json.dumps(contents, indent=1) + "\n")
    except OSError as error:
        cause = f"its folder cannot be written ({error.strerror})"
        _warn(f"tuned plans are not stored in {file}: {cause}")
        return False
    return True

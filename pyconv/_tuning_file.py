"""The tuning file: the winning config by device, ISA, problem and pass. See docs/tuning.md.

A writer holds a lock from reading the file to renaming a new one over it, so no entry is lost.
Readers need no lock, since they only ever see a whole file.
"""

import fcntl
import functools
import json
import os
import shutil
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import platformdirs

from . import _pyconv
from ._geometry import Geometry

VERSION = 1
_LEVELS = 4  # device, ISA, problem, pass
_WRITE_BITS = 0o222

_warned: set[Path] = set()


def path() -> Path:
    named = os.environ.get("PYCONV_TUNING_FILE")
    return Path(named) if named else platformdirs.user_cache_path("pyconv") / "tuning.json"


def cpu_model() -> str:
    return _pyconv.describe_cpu()["model"]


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
        # The mode counts too, since root may write anything.
        if not (stat.st_mode & _WRITE_BITS and os.access(file, os.W_OK)):
            return "it is read-only"
        stamp = stat.st_ino, stat.st_mtime_ns, stat.st_size
        return _parse_once(file, *stamp) if cached else _parse(file)
    except FileNotFoundError:
        return {"version": VERSION, "entries": {}}
    except OSError as error:
        return f"it cannot be read ({error.strerror})"


def _warn(file: Path, reason: str) -> None:
    if file not in _warned:
        _warned.add(file)
        warnings.warn(
            f"the tuning file {file} is left as it is, and default plans are used: {reason}. "
            "Delete it, or name another in PYCONV_TUNING_FILE",
            RuntimeWarning,
            stacklevel=1,
        )


def status() -> str:
    """What is in the file, in words."""
    contents = _read(path(), cached=True)
    if isinstance(contents, str):
        return f"not used: {contents}"
    if not path().exists():
        return "none yet"
    by_isa = contents["entries"].get(cpu_model(), {})
    return f"{sum(map(len, by_isa.values()))} problems tuned for this CPU"


def lookup(device: str, isa: str, problem_key: str) -> dict[str, str]:
    """The stored config of each pass that has one."""
    file = path()
    contents = _read(file, cached=True)
    if isinstance(contents, str):
        _warn(file, contents)
        return {}
    return dict(contents["entries"].get(device, {}).get(isa, {}).get(problem_key, {}))


def tuned_configs(geometry: Geometry, isa: str, channels_last: bool) -> dict[str, str]:
    return lookup(cpu_model(), isa, problem_key(geometry, channels_last))


def _replace(file: Path, text: str) -> None:
    """Only the holder of the lock writes the draft, so one name for it will do."""
    draft = file.with_name(f"{file.name}.new")
    try:
        with draft.open("w") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        if file.exists():
            shutil.copymode(file, draft)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
    _parse_once.cache_clear()


def store(device: str, isa: str, problem_key: str, pass_: str, config: str) -> bool:
    """Adds or replaces one entry, and keeps all else. False, with a warning, if it cannot."""
    file = path()
    target = Path(os.path.realpath(file))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(f"{target}.lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            contents = _read(target, cached=False)
            if isinstance(contents, str):
                _warn(file, contents)
                return False
            problems = contents["entries"].setdefault(device, {}).setdefault(isa, {})
            problems.setdefault(problem_key, {})[pass_] = config
            _replace(target, json.dumps(contents, indent=1) + "\n")
    except OSError as error:
        _warn(file, f"it cannot be written ({error.strerror})")
        return False
    return True

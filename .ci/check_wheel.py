"""Fails if the installed pyconv lacks a file, or an ISA that its compiler refused."""

import platform
from importlib.resources import files

from pyconv import _native

ARM = {"neon", "generic"}
X86 = {"amx", "avx512_bf16", "avx512", "avx2", "generic"}

built = {isa for isa, why in _native.isa_obstacles().items() if "not built" not in (why or "")}
assert built == (ARM if platform.machine() in ("aarch64", "arm64") else X86), built
for name in "py.typed", "_native/__init__.pyi", "_cli/startup/sitecustomize.py":
    assert files("pyconv").joinpath(name).is_file(), name

"""Check that includes go one way: a file uses its own folder and the layers below it.

And that csrc/platform alone, of the library and its bindings, knows the operating system.
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2] / "csrc"

# Lowest first. Folders on one line know nothing of each other.
LAYERS = [
    "platform",
    "kernels",
    "kernels/vector",
    "kernels/shared",
    "kernels/gemm kernels/depthwise kernels/winograd kernels/elementwise",
    "kernels/targets",
    "tensor",
    "solvers",
    "solvers/shared",
    "solvers/taps solvers/weights solvers/norm",
    "solvers/winograd",
    "api",
]
HEIGHTS = {folder: height for height, line in enumerate(LAYERS) for folder in line.split()}


def may_include(folder, other):
    """Kernel bodies are compiled for one ISA, so the layers above reach them by tables alone."""
    if other.startswith("kernels/") and not folder.startswith("kernels/"):
        return False
    return other == folder or HEIGHTS[other] < HEIGHTS[folder]


def layer_faults():
    for path in sorted(ROOT.rglob("*.[ch]")):
        folder = path.parent.relative_to(ROOT).as_posix()
        if folder not in HEIGHTS:
            yield f"{path}: {folder} is no layer"
            continue
        for other in re.findall(r'#\s*include "(.+)/.+"', path.read_text()):
            if other not in HEIGHTS or not may_include(folder, other):
                yield f"{path}: {folder} must not include from {other}"


# Standard C, less its threads, clocks, signals and files, and intrinsics.
PORTABLE_HEADERS = re.compile(
    r"(std(arg|atomic|bool|def|int|io|lib)|float|inttypes|limits|math|string|immintrin|arm_neon)\.h"
)
SYSTEM_WORDS = re.compile(
    r"\bpthread_\w+|\bPTHREAD_\w+|\bsched_\w+|\b_WIN(?:32|64)\b|__APPLE__|__linux__|\bfopen\b"
    r"|\b(?:from|cimport) (?:posix|openmp|libc\.(?:signal|time))\b"
)


def system_faults():
    bindings = ROOT.parent / "pyconv" / "_native"
    for path in sorted(
        [*ROOT.rglob("*.[ch]"), *bindings.rglob("*.[ch]"), *bindings.glob("*.p?[xdi]")]
    ):
        if path.parent == ROOT / "platform":
            continue
        text = path.read_text()
        headers = re.findall(r'(?:#\s*include |extern from ")<(.+?)>', text)
        foreign = [name for name in headers if not PORTABLE_HEADERS.fullmatch(name)]
        for name in foreign + SYSTEM_WORDS.findall(text):
            yield f"{path}: {name} belongs in csrc/platform"


if __name__ == "__main__":
    sys.exit("\n".join([*layer_faults(), *system_faults()]) or None)

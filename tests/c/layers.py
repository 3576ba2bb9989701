"""Check that includes go one way: a file uses its own folder and the layers below it."""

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


def faults():
    for path in sorted(ROOT.rglob("*.[ch]")):
        folder = path.parent.relative_to(ROOT).as_posix()
        if folder not in HEIGHTS:
            yield f"{path}: {folder} is no layer"
            continue
        for other in re.findall(r'#\s*include "(.+)/.+"', path.read_text()):
            if other not in HEIGHTS or not may_include(folder, other):
                yield f"{path}: {folder} must not include from {other}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)

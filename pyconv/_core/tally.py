"""How `pyconv run` and the processes under it talk: two variables, and a file of counts for each.

A file is mapped into memory, so it is whole however its process ends: pools kill their workers.
"""

import os
import tempfile
import threading
from pathlib import Path

import numpy as np

from .dtypes import Array

ALGORITHM_VARIABLE, FOLDER_VARIABLE = "PYCONV_RUN_ALGORITHM", "PYCONV_RUN_REPORT"

# A row is a layer, and the reason why PyTorch ran it, if it did. The last takes all further ones.
_ROW = np.dtype(
    [("calls", "i8"), ("forward", "f8"), ("backward", "f8"), ("layer", "U120"), ("reason", "U120")]
)
_ROWS = 4096
_OVERFLOW = ("all further layers", "")


class Tally:
    """Calls and seconds by layer. A forked child starts a file of its own."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._start_anew()
        if hasattr(os, "fork"):
            os.register_at_fork(after_in_child=self._start_anew)

    def _start_anew(self) -> None:
        self._lock = threading.Lock()
        self._index: dict[tuple[str, str], int] = {}

    def _new_table(self) -> Array:
        try:
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
                return np.asarray(np.memmap(file, _ROW, "w+", shape=_ROWS))
        except FileNotFoundError:  # this process has outlived the report
            return np.zeros(_ROWS, _ROW)

    def add(self, layer: str, reason: str, pass_: str, seconds: float) -> None:
        key = layer, reason
        with self._lock:
            if not self._index:
                self._table = self._new_table()
            if key not in self._index and len(self._index) >= _ROWS - 1:
                key = _OVERFLOW
            if key not in self._index:
                self._table[len(self._index)] = (0, 0, 0, *key)
            row = self._index.setdefault(key, len(self._index))
            self._table["calls"][row] += 1
            self._table[pass_][row] += seconds


def read_tallies(folder: str) -> list[Array]:
    """The rows of each process."""
    tables = [np.fromfile(path, _ROW) for path in Path(folder).iterdir()]
    return [table[table["calls"] > 0] for table in tables]

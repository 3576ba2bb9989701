"""Suites: tables of convolutions to time, verify or tune. docs/cli.md has the format."""

import csv
import io
import itertools
import math
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from .._core.problem import Problem

_FOLDER = Path(__file__).parents[1] / "suites"
_LEAST = {"count": 1, "n": 0, "c": 1, "k": 1, "groups": 1}
_PER_AXIS = ("input", "kernel", "stride", "pad_before", "pad_after", "dilation")
_REQUIRED = ("name", *_LEAST, *_PER_AXIS)
_DELIMITERS = "\t;,"
_MOST_BYTES, _MOST_LINES, _LARGEST = 16 << 20, 100_000, 10**12
# Spreadsheets write 3 as 3.0, 3,00 or 3.00E+00. In 3.000 the point might separate thousands.
_NUMBER = re.compile(r"\+?\d+(?![.,]\d{3}$)([.,]\d*)?(e[+-]?\d{1,4})?", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    """One layer. `count` is how often its network has it; `c` and `k` are totals over groups."""

    name: str
    count: int
    n: int
    c: int
    k: int
    groups: int
    input: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    pad_before: tuple[int, ...]
    pad_after: tuple[int, ...]
    dilation: tuple[int, ...]
    dtype: str = "float32"

    @property
    def problem(self) -> Problem:
        """With channels first."""
        return Problem(
            (self.n, self.c, *self.input),
            (self.k, self.c // self.groups, *self.kernel),
            self.dtype,
            stride=self.stride,
            padding=tuple(zip(self.pad_before, self.pad_after, strict=True)),
            dilation=self.dilation,
            groups=self.groups,
        )

    @property
    def flops(self) -> int:
        """Of one pass done directly, products with padding included."""
        problem = self.problem
        return 2 * math.prod(problem.output_shape) * math.prod(problem.weight_shape[1:])

    @property
    def bytes(self) -> int:
        """Of the three tensors that any one pass reads or writes."""
        problem = self.problem
        shapes = problem.input_shape, problem.weight_shape, problem.output_shape
        return sum(map(math.prod, shapes)) * problem.dtype.itemsize


def suite_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.tsv"))


def read_suite(source: str | Path) -> list[Row]:
    """The rows of a shipped suite or of a file. A ValueError names the line that is wrong."""
    lines = _lines(source)
    start, delimiter = _find_header(lines)
    for number, line in enumerate(lines[:start], 1):
        if sum(map(bool, map(str.strip, line.split(delimiter)))) >= len(_REQUIRED):
            raise ValueError(f"{source}, line {number}: a row stands above the header")
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = list(_rows(reader))
    except (csv.Error, ValueError, TypeError) as error:
        raise ValueError(f"{source}, line {start + reader.line_num}: {error}") from None
    if not rows:
        raise ValueError(f"{source} has no rows")
    return rows


def _lines(source: str | Path) -> list[str]:
    path = _FOLDER / f"{source}.tsv" if source in suite_names() else Path(source)
    try:
        with path.open("rb") as stream:
            data = stream.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise ValueError(f"{source} is over the limit of {_MOST_BYTES >> 20} MiB")
        text = io.StringIO(data.decode("utf-8-sig"), newline=None)
    except OSError as error:
        raise ValueError(
            f"{source}: {error.strerror}; give a file, or one of {', '.join(suite_names())}"
        ) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{source}, line {line}: this is not UTF-8; save it as that") from None
    lines = list(itertools.islice(text, _MOST_LINES + 1))
    if len(lines) > _MOST_LINES:
        raise ValueError(f"{source} is over the limit of {_MOST_LINES:,} lines; split it")
    return lines


def _column(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip('"').strip().lower())


def _find_header(lines: Sequence[str]) -> tuple[int, str]:
    """The index of the first line that names the most columns, and what separates them."""
    declared = re.match(r'"?sep=(.)', "".join(lines[:1]), re.IGNORECASE)  # Excel's first line
    delimiters = _DELIMITERS + (declared[1] if declared else "")
    most, best = 0, (0, delimiters[0])
    for (index, line), delimiter in itertools.product(enumerate(lines), delimiters):
        named = len({_column(cell) for cell in set(line.split(delimiter))} & set(_REQUIRED))
        if named > most:
            most, best = named, (index, delimiter)
        if named == len(_REQUIRED):
            break
    return best


def _rows(records: Iterator[list[str]]) -> Iterator[Row]:
    header: list[str] = []
    for record in records:
        cells = [cell.strip() for cell in record]
        if not any(cells):
            continue
        if not header:
            header = _header(cells)
        elif any(cells[len(header) :]):
            raise ValueError(f"it has {len(cells)} cells, but the header has {len(header)}")
        else:
            yield _row(dict(zip(header, cells, strict=False)))


def _header(cells: list[str]) -> list[str]:
    header = list(map(_column, cells))
    if missing := [column for column in _REQUIRED if column not in header]:
        raise ValueError(f"the header lacks {', '.join(missing)}")
    if repeated := [column for column in (*_REQUIRED, "dtype") if header.count(column) > 1]:
        raise ValueError(f"the header has {', '.join(repeated)} more than once")
    return header


def _row(cells: Mapping[str, str]) -> Row:
    if empty := [column for column in _REQUIRED if not cells.get(column)]:
        raise ValueError(f"it has no value for {', '.join(empty)}")
    count, n, c, k, groups = (_number(column, cells[column]) for column in _LEAST)
    if c % groups or k % groups:
        raise ValueError(f"groups is {groups}, but must divide c ({c}) and k ({k})")
    rank = cells["input"].lower().count("x") + 1
    sizes, kernel, stride, before, after, dilation = (
        _sizes(column, cells[column], rank) for column in _PER_AXIS
    )
    dtype = cells.get("dtype", "").lower() or Row.dtype
    row = Row(
        cells["name"], count, n, c, k, groups, sizes, kernel, stride, before, after, dilation, dtype
    )
    _ = row.problem  # refuses an impossible one while its line is known
    return row


def _whole(column: str, text: str) -> int | None:
    if not _NUMBER.fullmatch(text := text.strip()):
        return None
    number = Decimal(text.replace(",", "."))
    if number > _LARGEST:
        raise ValueError(f"{column} has {reprlib.repr(text)}, over the limit of {_LARGEST:,}")
    return int(number) if number == int(number) else None


def _number(column: str, text: str) -> int:
    number = _whole(column, text)
    if number is None or number < _LEAST[column]:
        raise ValueError(
            f"{column} is {reprlib.repr(text)}, "
            f"but must be a whole number, {_LEAST[column]} or more"
        )
    return number


def _sizes(column: str, text: str, rank: int) -> tuple[int, ...]:
    parts = text.lower().split("x")
    sizes = tuple(size for part in parts if (size := _whole(column, part)) is not None)
    if not len(sizes) == len(parts) == rank:
        raise ValueError(
            f"{column} is {reprlib.repr(text)}, but must be a whole number for each axis of input, "
            f"as in {'x'.join('3' * rank)}"
        )
    return sizes

"""Our time beside others' for each row and pass of a suite, and its totals.

Every figure is a ratio, their time over ours. "They" may be a peer, or pyconv run another way, or
the time that the machine's limits would allow, whose ratio is shown as a percentage.
"""

import statistics
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeAlias

from rich.table import Table

from .. import __version__, _native
from .._core.arguments import Pass
from .._tune.progress import progress
from .output import blamed_on, new_table
from .suite import Row

# These have no network to add up, so each of their rows counts alike.
_GEOMETRIC_SUITES = ("grouped", "cliffs")


@dataclass(frozen=True)
class Times:
    """Median seconds, from alternating calls."""

    ours: float
    theirs: float
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


@dataclass(frozen=True)
class Record:
    row: Row
    pass_: str
    times: dict[str, Times]  # by column; one that could not be measured is absent

    @property
    def seconds(self) -> float:
        """Ours, in the first column."""
        return next(iter(self.times.values())).ours


Measured: TypeAlias = Iterator[tuple[Pass, dict[str, Times]]]  # one row's columns, by pass


def conditions(args: Namespace, isa: str, threads: int) -> dict[str, Any]:
    """What a figure must be quoted with."""
    cpu = _native.describe_cpu()["model"]
    options = {name: vars(args).get(name) for name in ("algorithm", "dtype", "batch", "memory")}
    given = {name: value for name, value in options.items() if value}
    return {"pyconv": __version__, "cpu": cpu, "isa": isa, "threads": threads, **given}


def heading(facts: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in facts.items())


def format_ratio(column: str, ratio: float | None) -> str:
    if ratio is None:
        return "-"
    return f"{ratio:.0%}" if column.startswith("of ") else f"{ratio:.2f}x"


@dataclass(frozen=True)
class Comparison:
    suite: str
    records: list[Record]

    @classmethod
    def measured(
        cls, suite: str, rows: Sequence[Row], measure: Callable[[Row], Measured]
    ) -> "Comparison":
        """Rows with an empty batch have no speed, and are left out."""
        records = []
        for row in progress([row for row in rows if row.n], Path(suite).name):
            with blamed_on(row):
                records += [Record(row, pass_, times) for pass_, times in measure(row) if times]
        if not records:
            raise ValueError(f"{suite} has no row that can be timed")
        return cls(suite, records)

    @property
    def columns(self) -> list[str]:
        fullest_first = sorted(self.records, key=lambda record: -len(record.times))
        return list(dict.fromkeys(column for record in fullest_first for column in record.times))

    @property
    def geometric(self) -> bool:
        return Path(self.suite).stem in _GEOMETRIC_SUITES

    def _parts(self) -> dict[str, list[Record]]:
        parts: dict[str, list[Record]] = {}
        for record in self.records:
            parts.setdefault(record.pass_, []).append(record)
        return parts | {"all": self.records}

    def _total(self, records: list[Record], column: str) -> float | None:
        found = [(each.row.count, each.times[column]) for each in records if column in each.times]
        if not found:
            return None
        if self.geometric:
            return statistics.geometric_mean(times.ratio for _, times in found)
        theirs = sum(count * times.theirs for count, times in found)
        return theirs / sum(count * times.ours for count, times in found)

    def totals(self) -> dict[str, dict[str, float | None]]:
        """Each column's ratio, for each pass and for "all"."""
        return {
            part: {column: self._total(records, column) for column in self.columns}
            for part, records in self._parts().items()
        }

    def ranked(self, column: str) -> list[Record]:
        """The worst first."""
        found = [record for record in self.records if column in record.times]
        return sorted(found, key=lambda record: record.times[column].ratio)

    def table_of(self, records: Iterable[Record]) -> Table:
        columns = self.columns
        table = new_table(["layer", "pass"], ["ms", "GFLOP/s", *columns])
        for record in records:
            ratios = {column: times.ratio for column, times in record.times.items()}
            table.add_row(
                record.row.name,
                record.pass_,
                *_speed(record.seconds, record.row.flops),
                *(format_ratio(column, ratios.get(column)) for column in columns),
            )
        return table

    def table(self) -> Table:
        table = self.table_of(self.records)
        table.add_section()
        for records, (part, ratios) in zip(
            self._parts().values(), self.totals().items(), strict=True
        ):
            seconds = sum(record.row.count * record.seconds for record in records)
            flops = sum(record.row.count * record.row.flops for record in records)
            table.add_row(
                "geometric mean" if self.geometric else "total",
                part,
                *(("", "") if self.geometric else _speed(seconds, flops)),
                *(format_ratio(*cell) for cell in ratios.items()),
                style="bold",
            )
        return table

    def worst(self) -> list[str]:
        return [
            f"lowest {column}: {format_ratio(column, record.times[column].ratio)}, "
            f"{record.row.name} {record.pass_}"
            for column in self.columns
            for record in self.ranked(column)[:1]
        ]

    def as_json(self) -> dict[str, Any]:
        return {
            "suite": self.suite,
            "total_by": "geometric mean" if self.geometric else "sum",
            "totals": self.totals(),
            "results": [
                asdict(record.row)
                | {
                    "pass": record.pass_,
                    "seconds": record.seconds,
                    "gflops": record.row.flops / record.seconds / 1e9,
                    "columns": {
                        column: asdict(times) | {"ratio": times.ratio}
                        for column, times in record.times.items()
                    },
                }
                for record in self.records
            ],
        }


def _speed(seconds: float, flops: int) -> tuple[str, str]:
    return f"{seconds * 1e3:.3f}", f"{flops / seconds / 1e9:.1f}"

"""Tables, JSON and error messages."""

import contextlib
import io
import json
import sys
from collections.abc import Callable, Iterator
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Column, Table

from .._core.text import printable
from .suite import Row


def _shown(part: RenderableType) -> RenderableType:
    return printable(part) if isinstance(part, str) else part


class _TextTable(Table):
    def add_row(self, *cells: RenderableType | None, **how: Any) -> None:
        super().add_row(*(cell and _shown(cell) for cell in cells), **how)


def new_table(labels: list[str], figures: list[str]) -> Table:
    """Columns of words, and then columns of numbers."""
    return _TextTable(
        *(Column(header, overflow="fold") for header in labels),
        *(Column(header, justify="right", overflow="fold") for header in figures),
        box=box.HORIZONTALS,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )


def show(*parts: RenderableType, stderr: bool = False) -> None:
    """Each string is one line of text, never markup: names come from users' files."""
    file = sys.stderr if stderr else sys.stdout
    width = None if file.isatty() else 1000  # a pipe has no width to fit
    console = Console(file=file, markup=False, emoji=False, highlight=False, width=width)
    for part in parts:
        console.print(_shown(part))


def show_json(value: object) -> None:
    print(json.dumps(value, indent=1))


@contextlib.contextmanager
def blamed_on(row: Row) -> Iterator[None]:
    """Names the row that cannot be run."""
    try:
        yield
    except (ValueError, MemoryError) as error:
        raise ValueError(f"row {row.name}: {error}") from None


def exit_status(program: str, command: Callable[[], int]) -> int:
    """Runs a command. What the user can put right is one line on standard error, and status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names outside its encoding
    try:
        return command()
    except (ValueError, OSError, ImportError) as error:
        print(f"{program}: error: {printable(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130

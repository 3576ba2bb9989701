"""Tables, JSON and error messages."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator

from rich import box
from rich.console import Console, RenderableType
from rich.table import Column, Table

from .._suite import Row


def new_table(labels: list[str], figures: list[str]) -> Table:
    """Columns of words, and then columns of numbers."""
    return Table(
        *(Column(header, overflow="fold") for header in labels),
        *(Column(header, justify="right", overflow="fold") for header in figures),
        box=box.HORIZONTALS,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )


def show(*parts: RenderableType) -> None:
    """Names come from users' files, so they are not markup; and a pipe has no width to fit."""
    width = None if sys.stdout.isatty() else 1000
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    for part in parts:
        console.print(part)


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
    try:
        return command()
    except (ValueError, OSError, ImportError) as error:
        print(f"{program}: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130

"""The progress bar of long runs."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress, TextColumn

from .._core.text import printable

_Item = TypeVar("_Item")


def progress(items: Sequence[_Item], description: str) -> Iterator[_Item]:
    """Shows a bar on standard error, if that is a terminal.

    It is drawn only between items: a thread that drew it would disturb their timings.
    """
    console = Console(stderr=True)
    hidden = not (console.is_terminal or console.is_jupyter)
    label = TextColumn("{task.description}", markup=False)
    _, *columns = Progress.get_default_columns()
    with Progress(
        label, *columns, auto_refresh=False, console=console, transient=True, disable=hidden
    ) as bar:
        yield from bar.track(items, description=printable(description))

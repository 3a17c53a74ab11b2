"""Text, tables and progress bars on the terminal."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from rich.console import Console

if TYPE_CHECKING:
    from rich.progress import Progress

Item = TypeVar("Item")

# Header text is printed as it is: never as markup, and never as control characters.
stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)


def plain(text: object) -> str:
    """The text with a space in place of each control character."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(text))


def say(*lines: object, console: Console = stdout) -> None:
    """Print lines on standard output."""
    for line in lines:
        console.print(plain(line), soft_wrap=True)


def warn(*lines: object) -> None:
    """Print lines on standard error."""
    say(*lines, console=stderr)


def show_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print rows in aligned columns."""
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    # In a pipe nothing is wrapped, so each row stays one line.
    console = stdout if stdout.is_terminal else Console(markup=False, highlight=False, emoji=False, width=1000)
    console.print(table)


def progress_bar(hidden: bool = False) -> "Progress":
    """A progress bar on standard error. It is shown only on a terminal."""
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    hidden = hidden or not stderr.is_terminal
    return Progress(*columns, console=stderr, transient=True, disable=hidden, redirect_stdout=stdout.is_terminal)


def with_progress(items: Sequence[Item], description: str) -> Iterator[Item]:
    """Yield the items, and show how many are done."""
    with progress_bar(hidden=len(items) < 2) as progress:
        yield from progress.track(items, description=description)

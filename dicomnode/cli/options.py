"""Options and output that the commands share."""

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum, StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer
from rich.console import Console

if TYPE_CHECKING:
    from rich.progress import Progress

Item = TypeVar("Item")


class Exit(IntEnum):
    FAULT = 1
    USAGE = 2
    NOT_ANALYSED = 3


class DeviceName(StrEnum):
    AUTO = "auto"
    CUDA = "cuda"
    CPU = "cpu"


Config = Annotated[Path | None, typer.Option("--config", help="A TOML file of settings.")]
Models = Annotated[Path | None, typer.Option("--models", help="A model bundle to use in place of the shipped one.")]
Device = Annotated[
    DeviceName | None, typer.Option(help="Where networks run. auto, the default, takes CUDA if it loads.")
]
DataDir = Annotated[Path | None, typer.Option(help="The node's data folder.", show_default="dicomnode-data")]
StudyPath = Annotated[Path, typer.Argument(metavar="STUDY", help="A folder or zip of DICOM files.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

# Header text is printed as it is: never as markup, and never as control characters.
stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)


def plain(text: object) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(text))


def say(*lines: object, console: Console = stdout) -> None:
    for line in lines:
        console.print(plain(line), soft_wrap=True)


def warn(*lines: object) -> None:
    say(*lines, console=stderr)


def show_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    # In a pipe nothing is wrapped, so each row stays one line.
    (stdout if stdout.is_terminal else Console(markup=False, highlight=False, emoji=False, width=1000)).print(table)


def progress_bar(hidden: bool = False) -> "Progress":
    from rich.progress import MofNCompleteColumn, Progress

    columns, hidden = (*Progress.get_default_columns(), MofNCompleteColumn()), hidden or not stderr.is_terminal
    return Progress(*columns, console=stderr, transient=True, disable=hidden, redirect_stdout=stdout.is_terminal)


def with_progress(items: Sequence[Item], description: str) -> Iterator[Item]:
    with progress_bar(hidden=len(items) < 2) as progress:
        yield from progress.track(items, description=description)

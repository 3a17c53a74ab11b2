"""The `dicomnode` command."""

import logging
import os
import sys
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Annotated, NoReturn

import typer

from dicomnode import __version__
from dicomnode.cli import demo, doctor, erase, inspect, logins, operate, pull, replay, run, serve, status
from dicomnode.errors import NodeError, UsageError, describe_file_error
from dicomnode.system.console import say, warn
from dicomnode.system.garbage import collect_seldom, keep_what_is_loaded
from dicomnode.system.logs import configure_logging
from dicomnode.system.options import Exit

app = typer.Typer(
    help="A DICOM node that analyses studies with ONNX models and returns SEG and SR. For research, not diagnosis.",
    epilog="Exit codes: 0 success, 1 fault or regression, 2 wrong usage, 3 study not analysed or ignored.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "serve": serve.serve,
    "open": logins.open_page,
    "run": run.run,
    "inspect": inspect.inspect,
    "demo": demo.demo,
    "replay": replay.replay,
    "status": status.status,
    "retry": operate.retry,
    "withdraw": operate.withdraw,
    "confirm": operate.confirm,
    "audit": operate.audit,
    "erase": erase.erase,
    "pull": pull.pull,
    "worker": serve.worker,
    "doctor": doctor.doctor,
    "password": logins.password,
}
for name, command in _COMMANDS.items():
    app.command(name)(command)
for plugin in entry_points(group="dicomnode.commands"):
    app.command(plugin.name)(plugin.load())


def _show_version(asked: bool) -> None:
    if asked:
        say(f"dicomnode {__version__}")
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    configure_logging(logging.INFO, timestamps=False)


def run_command(arguments: list[str] | None = None) -> NoReturn:
    """Run a command, and exit. A fault that the user can act on is shown as a message, with no traceback."""
    try:
        app(arguments, prog_name="dicomnode")
    except NodeError as error:
        warn(*f"Error: {error}".split("\n"))
        sys.exit(Exit.USAGE if isinstance(error, UsageError) else Exit.FAULT)
    except OSError as error:
        warn(f"Error: {describe_file_error(error)}")
        sys.exit(Exit.FAULT)
    sys.exit()


def main() -> None:
    """The entry point of the `dicomnode` program."""
    # NumPy's products here are small, and its idle threads would spin against those of onnxruntime.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Pydantic would search every installed package for plug-ins, which could also see each validated value.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    collect_seldom()
    try:
        run_command()
    finally:
        # Python searches all objects for cycles when it exits, which takes a noticeable time.
        keep_what_is_loaded()

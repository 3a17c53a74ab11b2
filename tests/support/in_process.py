"""The command line in the test's own process, which saves the seconds that a new process needs to load."""

import contextlib
import io
import logging
import os
import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

from dicomnode.cli.main import run_command

TOY = Path(__file__).parent / "toy"


@contextlib.contextmanager
def toy_installed():
    """The toy pipeline is installed by being on the path. Model processes inherit the path."""
    with mock.patch.object(sys, "path", [str(TOY), *sys.path]):
        yield


@contextlib.contextmanager
def _logging_restored():
    root, package = logging.getLogger(), logging.getLogger("dicomnode")
    with (
        warnings.catch_warnings(),
        mock.patch.object(root, "handlers", []),
        contextlib.ExitStack() as levels,
    ):
        for logger in (root, package):
            levels.callback(logger.setLevel, logger.level)
        yield


def dicomnode(*arguments, expect=0, **environment):
    """As `processes.dicomnode`, for commands that end by themselves."""
    arguments = list(map(str, arguments))
    with (
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
        mock.patch.dict(os.environ, environment),
        toy_installed(),
        _logging_restored(),
    ):
        try:
            run_command(arguments)
        except SystemExit as stop:
            code = int(stop.code or 0)
    assert code == expect, stdout.getvalue() + stderr.getvalue()
    return subprocess.CompletedProcess(arguments, code, stdout.getvalue(), stderr.getvalue())

"""Release 0.1.0, taken from git and run against the libraries that are installed now.

Tests of upgrades use it, so that the old files are written by the old code itself.
"""

import atexit
import configparser
import io
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from tests.support import needs

COMMIT = "34b69a1"
VERSION = "0.1.0"
COMMAND = [sys.executable, "-m", "dicomnode"]
"""It runs the release when it is given `environment()`."""

_ROOT = Path(__file__).parents[2]


@cache
def source():
    """The release's whole tree, with `models/bundle` and `docs/examples`. It is removed when this process ends."""
    git = needs.program("git")
    archive = subprocess.run([git, "-C", _ROOT, "archive", COMMIT], capture_output=True)
    if archive.returncode:
        needs.missing(f"a git checkout whose history has the commit {COMMIT}")
    folder = Path(tempfile.mkdtemp(prefix="dicomnode-release-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    subprocess.run([needs.program("tar"), "--extract", "--directory", folder], input=archive.stdout, check=True)
    _install_in_place(folder)
    return folder


def _install_in_place(folder):
    (folder / "dicomnode_prostate").symlink_to("pipelines/dicomnode_prostate")
    (folder / "dicomnode_models").symlink_to("models/dicomnode_models")
    (folder / "dicomnode_bundle").symlink_to("models/bundle")
    setup = configparser.ConfigParser()
    setup.read(folder / "setup.cfg")
    entry_points = io.StringIO()
    for group, lines in setup["options.entry_points"].items():
        entry_points.write(f"[{group}]{lines}\n")
    metadata = folder / f"dicomnode-{VERSION}.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: dicomnode\nVersion: {VERSION}\n")
    (metadata / "entry_points.txt").write_text(entry_points.getvalue())


def environment(**more):
    """For a process that imports the release, its toy pipeline and its `tests.support`, in place of today's."""
    search_path = os.pathsep.join([str(source()), str(source() / "tests" / "support" / "toy")])
    # The release did not turn telemetry off itself. The safe path keeps the working folder from being searched.
    return os.environ | {"PYTHONPATH": search_path, "PYTHONSAFEPATH": "1", "ORT_DISABLE_TELEMETRY": "1"} | more


def python(code, *arguments, cwd=None, **variables):
    """Run Python source under the release. The arguments are in `sys.argv[1:]`."""
    return _run([sys.executable, "-c", code, *arguments], 0, cwd, variables)


def dicomnode(*arguments, expect=0, cwd=None, **variables):
    """Run one of the release's commands to its end."""
    return _run([*COMMAND, *arguments], expect, cwd, variables)


def _run(command, expect, cwd, variables):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, cwd=cwd, env=environment(**variables)
    )
    assert done.returncode == expect, done.stdout + done.stderr
    return done

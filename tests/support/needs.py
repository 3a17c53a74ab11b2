"""What a test needs from outside. Where it is missing, the test skips for a user and fails in CI."""

import os
import shutil
import sys
from pathlib import Path

import pytest

STUDY_NAMES = [f"ProstateX-{number:04d}" for number in (0, 1, 2, 4, 6, 7, 9, 218)]
_OWN_BIN = Path(sys.executable).parent


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI needs {what}")
    pytest.skip(f"needs {what}")


def real_data():
    folder = os.environ.get("DICOMNODE_TEST_DATA")
    if not folder or not (Path(folder) / "studies").is_dir():
        missing("real studies: set DICOMNODE_TEST_DATA (see docs/reference/development.md)")
    return Path(folder)


def program(name):
    search = os.pathsep.join([str(_OWN_BIN), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=search) or missing(f"the program {name}")


def file(description, *candidates):
    return next((Path(one) for one in candidates if one and Path(one).exists()), None) or missing(description)


def dcmtk(name):
    """pynetdicom installs programs of the same names, so this looks beside one that only DCMTK has."""
    return str(Path(program("dsrdump")).resolve().with_name(name))

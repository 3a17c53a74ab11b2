"""Installed outside the checkout, with no torch, from a wheel and from a git URL."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.support import needs
from tests.support.processes import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not os.environ.get("CI"), reason="installs all dependencies afresh; set CI=true to run it"),
]


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_demo_works_from_a_wheel_and_from_a_git_url(tmp_path):
    run(needs.program("git"), "clone", ROOT, "clone", cwd=tmp_path)
    run(sys.executable, "-m", "build", "--outdir", tmp_path, "clone", cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
    assert {name.partition("/")[0] for name in sizes if ".dist-info" not in name} == {
        f"dicomnode{suffix}" for suffix in ("", "_prostate", "_models", "_bundle")
    }
    assert sum(size for name, size in sizes.items() if name.startswith("dicomnode_bundle")) < 40e6

    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    pip, command = tmp_path / "venv" / "bin" / "pip", tmp_path / "venv" / "bin" / "dicomnode"
    for source in (wheel, f"git+{ROOT.as_uri()}"):
        run(pip, "install", source, cwd=tmp_path)
        assert "torch" not in run(pip, "list", cwd=tmp_path)
        assert "Index lesion: left mid PZ" in run(command, "demo", cwd=tmp_path)
        refused = subprocess.run([command, "train", ".", "--out", "run"], cwd=tmp_path, capture_output=True, text=True)
        assert "`train` extra" in refused.stderr
        run(pip, "uninstall", "--yes", "dicomnode", cwd=tmp_path)

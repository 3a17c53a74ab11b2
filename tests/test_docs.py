"""What the docs promise."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from dicomnode.node.routing import Routes
from dicomnode.settings.model import Settings, load_settings
from tests.support import release
from tests.support.processes import ROOT, dicomnode
from tests.support.studies import T2, phantom, series

PAGES = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md"), *(ROOT / "conformance").glob("*.md")]


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)[1]


@pytest.mark.slow
@pytest.mark.parametrize("version", ["today", release.VERSION])
def test_the_example_pipeline_works_as_the_page_says(phantom_folder, tmp_path, monkeypatch, version):
    tree = ROOT if version == "today" else release.source()
    (page,) = (tree / "docs").rglob("own-pipeline.md")
    monkeypatch.chdir(tmp_path)
    subprocess.run([sys.executable, "-c", block(page, "python")], check=True)
    install, export, *commands = (line.split() for line in block(page, "sh").splitlines())
    source = shutil.copytree(tree / install[-1], tmp_path / "source")
    subprocess.run([sys.executable, "-m", *install[:-1], "--quiet", "--target", "site", source], check=True)
    settings = dict([export[1].split("=")]) | {"PYTHONPATH": str(tmp_path / "site")}
    expected_ml = round(
        sum(np.count_nonzero(image.pixel_array > 500) for image in series(phantom(), T2)) * 3 * 0.625**2 / 1000, 2
    )
    for command in commands:
        shown = dicomnode(*(phantom_folder if word == "STUDY" else word for word in command[1:]), **settings).stdout
        assert f"Bright volume {expected_ml} ml" in shown
    assert json.loads((tmp_path / "results" / "findings.json").read_text())["volume_ml"] == expected_ml


def test_the_example_pipeline_has_one_import_from_the_node():
    source = (ROOT / "docs" / "examples" / "own_pipeline" / "bright_volume.py").read_text()
    assert re.findall(r"^(?:from|import) dicomnode.*", source, re.MULTILINE) == ["from dicomnode import plugin"]


def test_the_example_configuration_names_every_key_starts_held_and_works_uncommented(processor, tmp_path):
    text = (ROOT / "deploy" / "dicomnode.toml").read_text()
    assert [key for key in Settings.model_fields if not re.search(rf"^(# )?\[*{key}\b", text, re.MULTILINE)] == []
    (route,) = Routes(load_settings(ROOT / "deploy" / "dicomnode.toml"), processor.outputs).listed
    assert route.release == "held"
    uncommented = re.sub(r"^# (\w+ = |\[)", r"\1", text, flags=re.MULTILINE).replace("hosts =", "# hosts =")
    (tmp_path / "all.toml").write_text(uncommented)
    assert len(Routes(load_settings(tmp_path / "all.toml"), processor.outputs).listed) == 5
    assert load_settings(ROOT / "deploy" / "compose.toml").why_refused("ORTHANC", "172.29.112.10") is None


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]

"""What the docs promise."""

import json
import re
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pytest
from typer.main import get_command

from dicomnode.cli.main import app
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
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]


def test_the_index_lists_every_page():
    index = (ROOT / "docs" / "README.md").read_text()
    pages = [page.relative_to(ROOT / "docs").as_posix() for page in (ROOT / "docs").glob("*/*.md")]
    assert "reference/glossary.md" in pages
    assert [page for page in pages if f"]({page})" not in index] == []


def test_the_map_of_the_modules_has_the_layers_that_the_linter_checks():
    page = (ROOT / "docs" / "reference" / "architecture.md").read_text()
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    layered = [contract for contract in contracts if "containers" in contract]
    assert len(layered) == 4
    for contract in layered:
        section = page.split(f"### `{contract['containers'][0]}`\n")[1].split("\n#")[0]
        first_cells = re.findall(r"^\| (`[^|]*)", section, re.MULTILINE)
        drawn = [set(re.findall(r"\w+", cell)) for cell in first_cells]
        assert drawn == [set(re.findall(r"\w+", layer)) for layer in contract["layers"]]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_file_that_a_page_names_exists(page):
    named = re.findall(
        r"`((?:dicomnode|pipelines|tests|benchmarks|deploy|conformance|docs)/[\w./-]*)`", page.read_text()
    )
    assert [path for path in named if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_and_option_that_a_page_shows_exists(page):
    commands = get_command(app).commands
    for name, rest in re.findall(r"(?:^|`)dicomnode ([a-z][a-z-]+)([^`#|\n]*)", code_in(page), re.MULTILINE):
        assert name in commands
        known = {flag for option in commands[name].params for flag in (*option.opts, *option.secondary_opts)}
        assert set(re.findall(r"--[\w-]+", rest)) <= known | {"--help"}, name


def code_in(page):
    return "\n".join(re.findall(r"```.*?```|`[^`]*`", page.read_text(), re.DOTALL))

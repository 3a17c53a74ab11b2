"""What release 0.1.0 offered its users is still there: commands, options, settings, exit codes and keys."""

import inspect
import json
import re

import pytest

from dicomnode.cohort.records import CaseOutcome
from dicomnode.settings.model import Settings, load_settings
from dicomnode.system.options import Exit
from tests.support import release
from tests.support.processes import ROOT

# No page of the release showed these, and the commands ignored them.
DROPPED_OPTIONS = {
    f"{command} --models" for command in ("inspect", "retry", "withdraw", "confirm", "audit", "pull", "status")
}


def public_names(node_settings):
    """This runs under both releases, so it uses only what both have."""
    from typer.main import get_command

    from dicomnode.cli.main import app
    from dicomnode_prostate.pipeline import ProstatePipeline

    def keys(schema, definitions, path=""):
        if "$ref" in schema:
            yield from keys(definitions[schema["$ref"].rpartition("/")[2]], definitions, path)
        for name, inner in schema.get("properties", {}).items():
            yield path + name
            yield from keys(inner, definitions, f"{path}{name}.")
        for inner in (*schema.get("anyOf", ()), schema.get("items"), schema.get("additionalProperties")):
            if isinstance(inner, dict):
                yield from keys(inner, definitions, path)
        yield from (f"{path}={value}" for value in schema.get("enum", ()))

    def keys_of(model, mode):
        from pydantic.json_schema import GenerateJsonSchema

        class Lenient(GenerateJsonSchema):
            def handle_invalid_for_json_schema(self, schema, error_info):
                return {}

        schema = model.model_json_schema(mode=mode, schema_generator=Lenient)
        return sorted(set(keys(schema, schema.get("$defs", {}))))

    commands = get_command(app).commands
    options = [(name, option) for name, command in commands.items() for option in command.params]
    return {
        "commands": sorted(commands),
        "options": [f"{name} {flag}" for name, option in options for flag in option.opts if flag.startswith("-")],
        "settings": keys_of(node_settings, "validation"),
        "analysis settings": keys_of(ProstatePipeline.settings_type, "validation"),
        "findings": keys_of(ProstatePipeline.findings_type, "serialization"),
        "outputs": list(ProstatePipeline.outputs),
        "columns": [f"{name}.{key}" for name, columns in ProstatePipeline.table_columns.items() for key in columns],
    }


@pytest.fixture(scope="module")
def first_names():
    imports = "import json; from dicomnode.settings import Settings"
    code = f"{imports}\n{inspect.getsource(public_names)}\nprint(json.dumps(public_names(Settings)))"
    return json.loads(release.python(code).stdout)


@pytest.fixture(scope="module")
def first_manual():
    pages = [release.source() / "README.md", *(release.source() / "docs").glob("*.md")]
    return "\n".join(page.read_text() for page in pages)


def test_every_command_option_setting_and_key_is_still_there(first_names):
    today = public_names(Settings)
    assert all(len(names) >= 8 for names in first_names.values())
    lost = {kind: sorted(set(names) - set(today[kind]) - DROPPED_OPTIONS) for kind, names in first_names.items()}
    assert {kind: names for kind, names in lost.items() if names} == {}


def test_no_page_showed_an_option_that_was_dropped(first_manual):
    shown = [option for option in DROPPED_OPTIONS if re.search(option.replace(" ", r"\b[^\n`]*"), first_manual)]
    assert shown == []


def test_the_exit_codes_and_the_first_columns_of_a_cohort_are_the_same():
    assert [Exit.FAULT, Exit.USAGE, Exit.NOT_ANALYSED] == [1, 2, 3]
    first_columns = "folder source accession_number patient_id study_date study_uid status reason"
    assert " ".join(CaseOutcome.model_fields) == first_columns


def test_every_metric_and_monitoring_path_is_still_served(first_manual):
    (metrics_row,) = re.findall(r"^\| `/metrics` \|.*", first_manual, re.MULTILINE)
    metrics = [name.removeprefix("dicomnode").removesuffix("_total") for name in re.findall(r"`(\w+)`", metrics_row)]
    source = "\n".join(path.read_text() for path in (ROOT / "dicomnode").rglob("*.py"))
    assert len(metrics) == 7
    assert [name for name in metrics if f'"dicomnode{name}' not in source] == []
    assert [path for path in ("/healthz", "/readyz", "/metrics") if f'"{path}"' not in source] == []


def test_the_example_configurations_still_load(tmp_path):
    deploy = release.source() / "deploy"
    text = (deploy / "dicomnode.toml").read_text()
    uncommented = re.sub(r"^# (\w+ = |\[)", r"\1", text, flags=re.MULTILINE).replace("hosts =", "# hosts =")
    (tmp_path / "all.toml").write_text(uncommented)
    assert len(load_settings(tmp_path / "all.toml").destinations) > len(
        load_settings(deploy / "dicomnode.toml").destinations
    )
    assert load_settings(deploy / "compose.toml").callers[0].ae_title == "ORTHANC"

"""`run`, `inspect` and `demo` on one study."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dicomnode_prostate.anatomy.sextants import SEXTANTS
from dicomnode_prostate.pipeline import shipped_bundle
from tests.support import processes
from tests.support.in_process import dicomnode
from tests.support.studies import T2, as_new_study, changed, phantom, without, write_study


def findings_in(folder):
    return json.loads((folder / "findings.json").read_text())


def test_run_writes_the_contract_from_a_folder_and_the_same_objects_from_a_zip(phantom_folder, tmp_path):
    done = dicomnode("run", phantom_folder, "--out", tmp_path / "folder")
    findings = findings_in(tmp_path / "folder")
    assert "Networks run on the" in done.stderr
    assert "left mid" in done.stdout
    assert sorted(path.name for path in (tmp_path / "folder").iterdir()) == [
        ".dicomnode-results",
        "findings.json",
        *(f"overlay-{number:03d}.dcm" for number in range(1, 23)),
        "seg.dcm",
        "sr.dcm",
        "summary.dcm",
        "summary.png",
    ]
    assert (findings["format_version"], findings["status"], findings["reason"]) == (1, "analysed", None)
    assert findings["series"].keys() == {"t2", "adc", "high_b"}
    assert findings["lesions"][0].keys() >= {
        "centroid_lps_mm",
        "volume_ml",
        "probability",
        "category",
        "sextants",
        "epe",
    }
    assert all(findings["sextants"][name].keys() >= {"probability", "category", "epe"} for name in SEXTANTS)
    dicomnode("run", shutil.make_archive(tmp_path / "study", "zip", phantom_folder), "--out", tmp_path / "zip")
    assert findings_in(tmp_path / "zip") == findings


def test_a_refusal_exits_3_and_leaves_no_earlier_seg_behind(phantom_folder, tmp_path):
    out = tmp_path / "out"
    dicomnode("run", phantom_folder, "--out", out, "--masks")
    assert {"seg.dcm", "overlay-001.dcm", "mask-gland.nii.gz"} < {path.name for path in out.iterdir()}
    done = dicomnode("run", write_study(without(phantom(), T2), tmp_path / "study"), "--out", out, expect=3)
    assert "NOT ANALYSED: no axial T2 series" in done.stdout
    assert sorted(path.name for path in out.glob("[!.]*")) == ["findings.json", "sr.dcm", "summary.dcm", "summary.png"]
    assert [findings_in(out)[key] for key in ("category", "gland", "lesions", "sextants")] == [None] * 4


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Invalid value")
def test_several_studies_get_a_folder_each_and_a_bad_one_does_not_stop_the_next(tmp_path):
    bad = changed(as_new_study(without(phantom(), T2)), StudyInstanceUID="../escape")
    dicomnode("run", write_study(bad + phantom(), tmp_path / "in"), "--out", tmp_path / "out", "--jobs", 1, expect=3)
    statuses = sorted(findings_in(folder)["status"] for folder in (tmp_path / "out").glob("*/"))
    assert statuses == ["analysed", "not_analysed"]


def test_an_unreadable_file_is_named_and_its_gap_refuses_the_study(phantom_folder, tmp_path):
    study = shutil.copytree(phantom_folder, tmp_path / "study")
    (study / "0010.dcm").write_bytes((study / "0010.dcm").read_bytes()[:300])
    (study / "notes.txt").write_text("not an image")
    done = dicomnode("run", study, "--out", tmp_path / "out", expect=3)
    assert "Skipped 0010.dcm" in done.stderr
    assert "notes.txt" not in done.stderr
    assert "1 of its 22 slices is missing" in findings_in(tmp_path / "out")["reason"]


def test_a_missing_or_empty_study_is_named(tmp_path):
    assert "does not exist" in dicomnode("run", tmp_path / "none", "--out", tmp_path / "out", expect=2).stderr
    assert "no readable DICOM file" in dicomnode("run", tmp_path, "--out", tmp_path / "out", expect=3).stdout
    assert "no node has run" in dicomnode("status", "--data-dir", tmp_path, expect=1).stderr


@pytest.mark.parametrize("command", ["run", pytest.param("serve", marks=pytest.mark.slow)])
def test_a_damaged_model_file_is_named(phantom_folder, tmp_path, command):
    bundle = Path(shutil.copytree(shipped_bundle(), tmp_path / "bundle"))
    (bundle / "ucnet-0.onnx").write_bytes((bundle / "ucnet-0.onnx").read_bytes()[:-9])
    arguments = (
        [phantom_folder, "--out", tmp_path] if command == "run" else ["--port", 0, "--data-dir", tmp_path / "data"]
    )
    run = dicomnode if command == "run" else processes.dicomnode
    assert "ucnet-0.onnx is damaged" in run(command, *arguments, "--models", bundle, expect=1).stderr


@pytest.mark.slow
def test_demanding_cuda_without_a_gpu_is_an_error(phantom_folder, tmp_path):
    done = processes.dicomnode(
        "run", phantom_folder, "--out", tmp_path, "--device", "cuda", expect=1, CUDA_VISIBLE_DEVICES=""
    )
    assert "device is set to cuda, but CUDA did not load" in done.stderr


def test_inspect_explains_every_series(data):
    lines = dicomnode("inspect", data / "studies" / "ProstateX-0001").stdout.splitlines()
    assert len([line for line in lines if line[0].isdigit()]) == 11
    assert "series 10 is a later repeat" in next(line for line in lines if line.startswith("6 "))
    assert lines[-1] == "Rated complete"


def test_inspect_and_run_give_one_verdict_on_a_removed_gland(tmp_path):
    study = write_study(changed(phantom(), AdditionalPatientHistory="Post prostatectomy"), tmp_path / "study")
    verdict = dicomnode("inspect", study, expect=3).stdout.splitlines()[-1]
    dicomnode("run", study, "--out", tmp_path / "out", "--outputs", "none", expect=3)
    assert verdict == f"Refused: {findings_in(tmp_path / 'out')['reason']}"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--b-value", "1400"], "DICOM images state their own"),
        (["--b-value", "nan"], "above 0"),
        (["--psa", "high"], "the PSA must be a number"),
        (["--psa", "6", "--clinical", "psa_ng_ml=7"], "given twice"),
        (["--clinical", "age=70"], "no clinical value 'age'"),
        (["--clinical", "treated"], "KEY=VALUE"),
        (["--psa", "6", "--psa-table", "psa.csv"], "not both"),
        (["--outputs", "seg,film"], "no output 'film'"),
    ],
)
def test_run_refuses_an_option_that_it_cannot_follow(phantom_folder, tmp_path, arguments, message):
    assert message in dicomnode("run", phantom_folder, "--out", tmp_path, *arguments, expect=2).stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_the_demo_makes_the_round_trip():
    shown = processes.dicomnode("demo").stdout
    assert "Received Segmentation Storage" in shown
    assert "Index lesion: left mid PZ" in shown
    assert "not for diagnosis" in shown


def test_help_loads_no_heavy_library():
    code = "import sys, dicomnode.cli.main; print({'torch', 'dbos', 'numpy', 'pydicom'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("package", ["dicomnode", "dicomnode_prostate", "dicomnode_models", "benchmarks"])
def test_each_package_turns_telemetry_off_before_onnxruntime_can_load(package):
    code = f"import os, sys, {package}; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    shown = subprocess.check_output([sys.executable, "-c", code], text=True, env=environment, cwd=processes.ROOT)
    assert shown.split() == ["1", "False"]

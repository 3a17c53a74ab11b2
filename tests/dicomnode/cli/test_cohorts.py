"""`run` on many studies and on image files, and `dicomnode.analyse`."""

import csv
import json
import shutil

import numpy as np
import openpyxl
import pytest
import SimpleITK as sitk

import dicomnode as package
from dicomnode.errors import NodeError, UsageError
from dicomnode.imaging.image_files import read_volume, write_volume
from dicomnode_prostate.phantom import LEFT_MID_PERIPHERAL
from tests.support.in_process import dicomnode
from tests.support.studies import phantom, small_study, study_of, write_study


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_a_cohort_survives_bad_cases_names_each_and_reruns_only_what_changed(tmp_path):
    root, out = tmp_path / "in", tmp_path / "in" / "results"
    for name, attributes in {
        "a": {"AccessionNumber": "=1+1"},
        "b": {"StudyDescription": "crash"},
        "c": {"StudyDescription": "hang"},
    }.items():
        write_study(small_study(**attributes)[0], root / name)
    shutil.make_archive(root / "d", "zip", write_study(small_study()[0], tmp_path / "d"))
    (root / "e.zip").write_bytes(b"PK cut off")
    (write_study([], root / "f") / "1.dcm").write_bytes((root / "a" / "0000.dcm").read_bytes()[:200])
    settings = {"DICOMNODE_PIPELINE": "toy", "DICOMNODE_ANALYSIS_TIMEOUT_S": "3"}
    dicomnode("run", root, "--out", out, expect=3, **settings)
    rows = {row["source"]: row for row in table(out / "studies.csv")}
    assert {name: row["reason"][:22] for name, row in rows.items()} == {
        **{"a": "", "b": "the analysis crashed", "c": "the analysis took long", "d.zip": ""},
        **dict.fromkeys(("e.zip", "f"), "there is no readable D"),
    }
    assert rows["a"]["accession_number"] == "'=1+1"
    workbook = openpyxl.load_workbook(out / "studies.xlsx", data_only=True)
    assert {source: number for _, source, number, *_ in workbook["studies"].values}["a"] == "=1+1"

    shutil.rmtree(root / "c")
    (root / "a" / "0001.dcm").touch()
    again = dicomnode("run", root, "--out", out, expect=3, **settings).stderr
    assert sorted(line.split()[1] for line in again.splitlines() if line[0].isdigit()) == ["a:", "b:"]
    assert table(out / "studies.csv") == [row for name, row in rows.items() if name != "c"]


@pytest.fixture(scope="module")
def exams(processor, tmp_path_factory):
    folder, inputs = tmp_path_factory.mktemp("exams"), processor.pipeline.choose(study_of(phantom())).inputs
    (folder / "one").mkdir()
    for name, picai_name in (("t2", "T2W"), ("adc", "adc"), ("high_b", "hbv")):
        write_volume(inputs[name].read_volume(), folder / "one" / f"{name}.nii.gz")
        reordered = sitk.DICOMOrient(inputs[name].read_volume().to_sitk(), "RAI")
        sitk.WriteImage(reordered, folder / f"7_{picai_name}.mha")
    shutil.copy(folder / "7_T2W.mha", folder / "8_t2w.mha")
    return folder


@pytest.mark.slow
def test_exams_in_image_files_give_masks_and_the_findings_of_the_dicom(exams, processor, phantom_folder, tmp_path):
    (tmp_path / "psa.csv").write_text("study,psa\none,6.2\nother,1")
    done = dicomnode("run", exams, "--out", tmp_path, "--psa-table", tmp_path / "psa.csv", "--jobs", 1, expect=3)
    assert "gives values to 1 of 3 studies.\nThese rows name no study of the cohort: 3." in done.stderr
    assert [row["psa_ng_ml"] for row in table(tmp_path / "studies.csv")] == ["", "", "6.2"]
    reasons = {row["source"]: row["reason"] for row in table(tmp_path / "studies.csv")}
    assert reasons == {"7": "", "8": "no file is named as the ADC map or the high-b image", "one": ""}
    expected = package.analyse(phantom_folder)
    lesions = [(row["side"], float(row["volume_ml"]), row["models"]) for row in table(tmp_path / "lesions.csv")]
    assert lesions == [("left", pytest.approx(expected.lesions[0].volume_ml, rel=0.05), expected.models)] * 2
    assert (len(table(tmp_path / "sextants.csv")), list(tmp_path.rglob("*.dcm"))) == (12, [])
    for name in ("7", "one"):
        mask = read_volume(tmp_path / name / "mask-lesion_1.nii.gz")
        assert np.linalg.norm(mask.grid.to_lps(np.argwhere(mask.voxels).mean(axis=0)) - LEFT_MID_PERIPHERAL) < 2.5


def test_analyse_returns_typed_findings_with_masks_that_agree_with_run(phantom_folder, exams, tmp_path):
    dicomnode("run", phantom_folder, "--out", tmp_path, "--masks", "--psa", "6,2", "--outputs", "seg, PDF")
    findings = package.analyse(str(phantom_folder), psa_ng_ml=6.2)
    assert json.loads(findings.as_json()) == json.loads((tmp_path / "findings.json").read_text())
    assert sorted(path.name for path in tmp_path.glob("*.dcm")) == ["pdf.dcm", "seg.dcm"]
    gland = findings.masks["gland"]
    assert sitk.GetArrayFromImage(gland).sum() * np.prod(gland.GetSpacing()) / 1000 == pytest.approx(
        findings.gland.volume_ml, abs=0.01
    )
    assert np.array_equal(sitk.GetArrayFromImage(gland), read_volume(tmp_path / "mask-gland.nii.gz").voxels)
    assert package.analyse(exams / "7_T2W.mha").status == "analysed"
    with pytest.raises(NodeError, match="several exams"):
        package.analyse(exams)
    assert (
        "would be overwritten"
        in dicomnode("run", phantom_folder, "--seg", tmp_path / "seg.dcm", "--out", tmp_path, expect=2).stderr
    )
    assert (
        "reader's outlines"
        in dicomnode("run", phantom_folder, "--seg", tmp_path / "seg.dcm", "--out", tmp_path / "again").stdout
    )


def test_a_stated_b_value_and_a_sidecar_give_the_same_findings(exams, tmp_path):
    exam = shutil.copytree(exams / "one", tmp_path / "exam")
    dicomnode("run", exam, "--out", tmp_path / "out", "--b-value", 1000)
    stated = json.loads((tmp_path / "out" / "findings.json").read_text())
    estimated = package.analyse(exam)
    (exam / "high_b.bval").write_text("1000\n")
    from_sidecar = json.loads(package.analyse(exam).as_json())
    assert (stated["lesions"], stated["sextants"]) == (from_sidecar["lesions"], from_sidecar["sextants"])
    assert "estimated" in " ".join(estimated.notes)
    assert "estimated" not in " ".join(stated["notes"])


@pytest.mark.parametrize(
    "arguments",
    [
        {"psa_ng_ml": -1},
        {"psa_ng_ml": float("nan")},
        {"psa_ng_ml": "high"},
        {"psa_ng_ml": [6]},
        {"psa": 6},
        {"b_value": 1400},
        {"b_value": "high"},
        {"device": "tpu"},
        {"config": "missing.toml"},
    ],
    ids=str,
)
def test_analyse_raises_its_own_error_for_a_wrong_argument(phantom_folder, arguments):
    with pytest.raises(UsageError):
        package.analyse(phantom_folder, **arguments)

"""`run` never deletes or overwrites a file that it did not write."""

import json
import shutil

import pytest

from dicomnode.cohort.output_folder import ForeignFileError, OutputFolder
from tests.support import release
from tests.support.in_process import dicomnode
from tests.support.studies import T2, phantom, small_study, without, write_study

TOY = {"DICOMNODE_PIPELINE": "toy"}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}


@pytest.fixture
def folder(tmp_path):
    return OutputFolder(tmp_path, "results", unlisted=lambda path: [])


def test_a_new_set_replaces_the_earlier_set_and_nothing_else(folder, tmp_path):
    (tmp_path / "seg.dcm").write_bytes(b"the user's")
    folder.replace({"overlay-001.dcm": b"1", "overlay-002.dcm": b"2", "sr.dcm": b"old"})
    (tmp_path / "overlay-002.dcm").write_bytes(b"edited")
    folder.replace({"sr.dcm": b"new"})
    assert contents(tmp_path) == {"seg.dcm": b"the user's", "overlay-002.dcm": b"edited", "sr.dcm": b"new"}


@pytest.mark.parametrize("kind", ["file", "empty file", "edited result", "folder", "dangling link"])
def test_a_name_that_is_taken_stops_the_run_before_anything_changes(folder, tmp_path, kind):
    folder.replace({"sr.dcm": b"old"} | ({"seg.dcm": b"old"} if kind == "edited result" else {}))
    taken = tmp_path / "seg.dcm"
    if kind == "folder":
        taken.mkdir()
    elif kind == "dangling link":
        taken.symlink_to("elsewhere")
    else:
        taken.write_bytes(b"" if kind == "empty file" else b"the user's")
    before = taken.lstat()
    with pytest.raises(ForeignFileError, match=r"seg\.dcm would be overwritten"):
        folder.replace({"sr.dcm": b"new", "seg.dcm": b"new"})
    assert (taken.lstat().st_ctime_ns, (tmp_path / "sr.dcm").read_bytes()) == (before.st_ctime_ns, b"old")


def test_a_run_that_was_cut_off_does_not_block_the_next(folder, tmp_path):
    folder.replace({"seg.dcm": b"old", "sr.dcm": b"old", "findings.json": b"old"})
    (tmp_path / "findings.json").unlink()
    (tmp_path / "sr.dcm").write_bytes(b"")
    folder.replace({"sr.dcm": b"new"})
    assert contents(tmp_path) == {"sr.dcm": b"new"}


def test_a_foreign_seg_survives_a_refusal_and_stops_an_analysis(phantom_folder, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    foreign = dict.fromkeys(("seg.dcm", "overlay-001.dcm", "mask-gland.nii.gz"), b"the user's")
    for name, content in foreign.items():
        (out / name).write_bytes(content)
    dicomnode("run", write_study(without(phantom(), T2), tmp_path / "study"), "--out", out, expect=3)
    after_refusal = contents(out)
    assert foreign.items() < after_refusal.items()
    assert "seg.dcm would be overwritten" in dicomnode("run", phantom_folder, "--out", out, expect=2).stderr
    assert contents(out) == after_refusal


@pytest.mark.slow
def test_a_cohort_of_the_first_release_is_run_again_and_keeps_the_files_of_its_user(tmp_path):
    cohort, out = tmp_path / "cohort", tmp_path / "out"
    uids = []
    for name in "abc":
        images, uid = small_study()
        write_study(images, cohort / name)
        uids.append(uid)
    release.dicomnode("run", cohort, "--out", out, "--jobs", 1, **TOY)
    (out / uids[1] / "report.dcm").write_bytes(b"edited")
    shutil.copy2(out / uids[2] / "report.dcm", out / uids[2] / "report-001.dcm")

    done = dicomnode("run", cohort, "--out", out, "--jobs", 1, expect=3, **TOY)
    assert "2 analysed, 1 not analysed" in done.stdout
    assert "report.dcm would be overwritten" in (out / "studies.csv").read_text().splitlines()[2]
    assert (out / uids[1] / "report.dcm").read_bytes() == b"edited"
    assert (out / uids[2] / "report-001.dcm").exists()
    assert json.loads((out / uids[0] / "findings.json").read_text())["status"] == "analysed"

    (out / "studies.csv").write_text("with the user's own column")
    assert "studies.csv would be overwritten" in dicomnode("run", cohort, "--out", out, expect=2, **TOY).stderr

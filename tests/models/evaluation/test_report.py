import csv
import json

import numpy as np
import openpyxl
import pytest
from PIL import Image

from tests.support import cohorts
from tests.support.in_process import dicomnode
from tests.support.studies import as_new_study, phantom, write_study

pytestmark = pytest.mark.slow

TABLE = """Hospital No,Location,Histology,x,y,z,PI-RADS,Surgeon
found,target,4+3,14,11,0,5,Ash
,left mid,"benign, chronic inflammation",,,,,
missed,target,3+4 (2/3 cores),-12,9,0,4,
unplaced,right anterior,3+4,,,,,
<b>alarm,left,NAD,,,,2,
clear,target,benign,-40,-30,0,2,
treated,left,4+4,,,,,
absent,left,4+5,,,,,
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with_lesion, without = phantom(), phantom(lesion_lps_mm=None)
    studies = {"found": with_lesion, "missed": without, "unplaced": without, "<b>alarm": with_lesion, "clear": without}
    for name, datasets in studies.items():
        model = "Vida" if name == "found" else "Skyra"
        attributes = {"Manufacturer": "Siemens Healthineers", "ManufacturerModelName": model}
        write_study(as_new_study(datasets, PatientID=name, AccessionNumber="00123", **attributes), folder / name)
    write_study(as_new_study(with_lesion, PatientID="treated", StudyDescription="Prostate, HQ7"), folder / "treated")
    (folder / "biopsies.csv").write_text(TABLE)
    (folder / "node.toml").write_text('[analysis]\ntreated_patterns = ["HQ7"]')
    return folder


@pytest.fixture(scope="module")
def report(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    (folder / "pictures").mkdir()
    (folder / "pictures" / "miss-earlier-1.png").touch()
    printed = dicomnode("evaluate", site, "--out", folder, "--config", site / "node.toml", "--json")
    assert json.loads(printed.stdout) == json.loads((folder / "figures.json").read_text())
    assert "Skipped absent (row 9)" in printed.stderr
    return folder


def test_the_table_of_cases_has_each_study_and_scores_none_that_the_node_refuses(report):
    with (report / "cases.csv").open(encoding="utf-8-sig") as file:
        rows = {row["study"]: row for row in csv.DictReader(file)}
    assert {study: (row["grade_group"], row["outcome"]) for study, row in rows.items()} == {
        "found": ("3", "true positive"),
        "missed": ("2", "false negative"),
        "unplaced": ("2", "false negative"),
        "<b>alarm": ("0", "false positive"),
        "clear": ("0", "true negative"),
        "treated": ("4", ""),
    }
    assert (rows["treated"]["status"], rows["treated"]["category"], rows["treated"]["probability"]) == (
        "refused",
        "",
        "",
    )
    assert int(rows["found"]["category"]) >= 3 > int(rows["clear"]["category"])
    assert float(rows["found"]["probability"]) > float(rows["clear"]["probability"])
    headings, *cells = openpyxl.load_workbook(report / "cases.xlsx").active.values
    assert cells[0][headings.index("accession_number")] == "00123"


def test_the_page_gives_the_figures_and_all_that_was_left_out(report):
    page = (report / "report.html").read_text()
    for words in (
        "33% (6 to 79), 1 of 3",
        "If they count as missed, the sensitivity from category 3 is 25%",
        "Beside the radiologist",
        "SIEMENS Vida",
        "rule of this site",
        "absent (row 9)",
        "were not used: &#39;Surgeon&#39;",
        "clear: the position (-40, -30, 0) lies",
        "HQ7",
        "For research, not diagnosis",
        "&lt;b&gt;alarm",
    ):
        assert words in page
    assert "<b>alarm" not in page
    assert page.count("data:image/png") >= 2


def test_each_mistake_has_a_picture_with_the_patients_left_on_the_right(report):
    names = {path.name for path in (report / "pictures").iterdir()}
    assert names == {"miss-missed-1.png", "miss-unplaced-1.png", "false-alarm-_b_alarm-1.png"}

    def place_in_first_panel(name, is_ink):
        pixels = np.asarray(Image.open(report / "pictures" / name).convert("RGB"), int)[60:-30, :333]
        return np.argwhere(is_ink(*np.moveaxis(pixels, -1, 0)))[:, 1].mean() / 333

    assert place_in_first_panel("false-alarm-_b_alarm-1.png", lambda red, green, blue: red - green > 100) > 0.6
    assert place_in_first_panel("miss-missed-1.png", lambda red, green, blue: green - np.maximum(red, blue) > 80) < 0.4


def test_a_folder_is_never_left_empty_without_a_word_and_no_file_of_the_user_is_replaced(tmp_path):
    for kind in ("t2", "gland"):
        cohorts.save(cohorts.volumes(True)[kind], tmp_path / "data" / "a" / f"{kind}.nii.gz")
    printed = dicomnode("evaluate", tmp_path / "data", "--plots", tmp_path / "plots", "--out", tmp_path / "report")
    assert "No plot was drawn" in printed.stderr
    assert not (tmp_path / "plots").exists()
    assert "there are no figures by study" in (tmp_path / "report" / "report.html").read_text()
    (tmp_path / "cases.csv").write_text("mine")
    assert "would be overwritten" in dicomnode("evaluate", tmp_path / "data", "--out", tmp_path, expect=2).stderr

import openpyxl
import pytest

from dicomnode.errors import NodeError
from dicomnode_models.data.biopsies import parse_sextant, read_biopsies
from dicomnode_models.data.grades import parse_grade

EXPECTED = {"A1": {"left_apex": 0, "left_mid": 3, "right_base": 1}, "A2": {"right_mid": 0}}


@pytest.mark.parametrize(
    ("grade", "spellings"),
    [
        (None, ["", "N/A", "not done"]),
        (0, ["Benign.", "negative", "0", "0+0", "HGPIN", "no cancer"]),
        (1, ["3+3", "6", "Gleason 6", "GG1", "ISUP 1", "1.0"]),
        (2, ["3+4", "3 + 4 = 7", "7a", "Gleason 7 (3+4)", "Grade group II", "adenocarcinoma, Gleason 3+4, GG 2"]),
        (3, ["4+3=7", "7b", "gg3", "III"]),
        (4, ["4+4", "3+5", "5+3", "8", "GS 8"]),
        (5, ["4+5", "5+5", "9", "10", "ISUP grade 5"]),
    ],
)
def test_grades_as_people_type_them(grade, spellings):
    assert [parse_grade(text, None) for text in spellings] == [grade] * len(spellings)


@pytest.mark.parametrize(
    ("text", "is_gleason", "message"),
    [
        ("7", None, "grade group 2 or 3"),
        ("4", True, "not a Gleason score"),
        ("6", False, "not a grade group"),
        ("3+4=8", None, "not a Gleason score"),
        ("3+4, GG3", None, "several different grades"),
        ("positive", None, "not a Gleason score"),
    ],
)
def test_an_unclear_grade_is_never_guessed(text, is_gleason, message):
    with pytest.raises(ValueError, match=message):
        parse_grade(text, is_gleason)


def test_sextants_as_people_type_them():
    assert {
        parse_sextant(text) for text in ("Left apex", "L-apex", "LA", "apex left", "left_apical lateral", "lt apex 2")
    } == {"left_apex"}
    assert {
        parse_sextant(text) for text in ("left", "left mid-base", "left and right apex", "lateral", "right a lateral")
    } == {None}


def grades_in(path):
    return {name: biopsies.sextant_grades for name, biopsies in read_biopsies(path)[1].items()}


@pytest.mark.parametrize(
    "text",
    [
        "accession,location,gleason\nA1,left apex,benign\nA1,left mid,3+4\nA1,left mid,4+3\n"
        "A1,right base,3+3\nA2,right mid,0\n",
        "\ufeffBiopsies 2026;;;\r\n\r\nAccession No.;Side;Level;ISUP grade\r\n"
        "A1;L;apex;0\r\n;;;\r\nA1;L;mid;3,0\r\nA1;R;base;1\r\nA2;R;mid;neg",
        "ACCESSION\tLeft apex\tLeft mid\tRight mid\tRight base\nA1\tbenign\t4+3\t\t3+3\nA2\t\t\tbenign\n",
        "Accession,Site,Type,Gleason,Grade group\nA1,LA,,0,\nA1,LM,targeted,7,3\n"
        "A1,RB,,6,1\nA1,RA,targeted,benign,\nA2,RM,,,0\n",
    ],
    ids=["plain", "from a spreadsheet", "a column a sextant", "targets and two grade columns"],
)
def test_every_form_of_a_table_gives_the_same_grades(tmp_path, text):
    (tmp_path / "table.csv").write_bytes(text.encode())
    assert grades_in(tmp_path / "table.csv") == EXPECTED


def test_excel_with_a_cover_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Prostate audit"])
    sheet = book.create_sheet()
    for row in (
        ["Accession", "Sextant", "GG"],
        ["A1", "LA", 0],
        ["A1", "LM", 3],
        [],
        ["A1", "RB", 1.0],
        ["A2", "RM", 0],
    ):
        sheet.append(row)
    book.save(tmp_path / "table.xlsx")
    assert grades_in(tmp_path / "table.xlsx") == EXPECTED


def test_a_target_keeps_its_position_and_category_and_a_sextant_its_extension(tmp_path):
    (tmp_path / "t.csv").write_text(
        "study;location;result;x (mm);y (mm);z (mm);PI-RADS;EPE\n"
        "S;target 1;3+4;\N{MINUS SIGN}1,5;2E+00;3;4;\nS;LB;3+4;n/a;-;;;yes"
    )
    biopsies = read_biopsies(tmp_path / "t.csv")[1]["S"]
    (target,) = biopsies.targets
    assert (target.position_lps_mm.tolist(), target.grade, target.pirads) == ([-1.5, 2, 3], 2, 4)
    assert biopsies.sextant_extension == {"left_base": True}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,age\nx,1", "no header row with an accession number"),
        ("accession,location,gleason\n\nA1,left mid,7", "row 3: Gleason 7 can be"),
        ("accession,location,gleason\nA1,left,3+3", "row 2: 'left' names no sextant"),
        ("accession,location,gleason\nA1,left mid,", "row 2: 'left mid' has no result"),
        ("accession,location,gleason\n,left mid,3+3", "row 2: its accessionnumber is empty"),
        ("accession,gleason,isup\nA1,3+3,2", "row 2: its columns disagree"),
        ("accession,gleason,GS\nA1,3+3,6", "several columns give the gleason"),
    ],
)
def test_a_fault_names_its_row(tmp_path, text, message):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(NodeError, match=message):
        read_biopsies(tmp_path / "table.csv")

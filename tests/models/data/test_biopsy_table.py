from datetime import date

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dicomnode.errors import NodeError
from dicomnode_models.data.biopsies.matching import SiteStudy, match_biopsies
from dicomnode_models.data.biopsies.table import read_biopsies
from dicomnode_models.data.labelled import Identity

EXPECTED = {"A1": {"left_apex": 0, "left_mid": 3, "right_base": 1}, "A2": {"right_mid": 0}}
SEXTANT_HEADINGS = "R apex,R mid,R base,L apex,L mid,L base"
ALL_BENIGN = ",".join(["benign"] * 6)


def study(name, patient=None, day=date(2021, 1, 10), is_prostate=True):
    return SiteStudy(name, Identity(name, patient or name, name, f"1.2.{name}", day), lambda: is_prostate)


def saved(folder, content):
    """Text as CSV, or rows by the name of their sheet as a workbook."""
    if isinstance(content, str):
        (folder / "table.csv").write_bytes(content.encode())
        return folder / "table.csv"
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in content.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(folder / "table.xlsx")
    return folder / "table.xlsx"


class Read:
    def __init__(self, folder, content, studies=None):
        table = read_biopsies(saved(folder, content))
        matches = match_biopsies(table, studies or [study(name) for name in ("A1", "A2", "A3")], within_days=180)
        table.raise_for_faults()
        self.results = {found.identity.name: results for found, results in matches.results.items()}
        self.grades = {name: results.grade for name, results in self.results.items()}
        self.sextants = {name: results.sextant_grades for name, results in self.results.items()}
        self.notes = " ".join([*table.notes, *map(str, matches.unmatched)])


@pytest.mark.parametrize(
    "content",
    [
        "accession,location,gleason\nA1,left apex,benign\nA1,left mid,3+4\nA1,left mid,4+3\n"
        "A1,right base,3+3\nA2,right mid,0\n",
        "\ufeffBiopsies 2026;;;\r\n\r\nAccession No.;Side;Level;ISUP grade\r\n"
        "A1;L;apex;0\r\n;;;\r\nA1;L;mid;3,0\r\nA1;R;base;1\r\nA2;R;mid;neg",
        "ACCESSION\tLeft apex\tLeft mid\tRight mid\tRight base\nA1\tbenign\t4+3\t\t3+3\nA2\t\t\tbenign\n",
        "Accession,Site,Type,Gleason,Grade group\nA1,LA,,0,\nA1,LM,targeted,7,3\n"
        "A1,RB,,6,1\nA1,RA,targeted,benign,\nA2,RM,,,0\n",
        "Hospital No,Site,Primary,Secondary,Cores positive\nA1,L apex,NAD,,0\n,L mid,4,3,2\n,R base,3,3,1\n"
        "A2,R mid,0,0,0\nTotal,,,,3",
        "Pt ID,LA,LM,RM,RB\nA1,0,3,,1\nPt ID,RM,LA\nA2,0,",
        "MRN,Left,,Right,\n,apex,mid,mid,base\nA1,benign,4+3,,3+3\nA2,,,benign,",
        ",Left,,Right,\nMRN,apex,mid,mid,base\nA1,benign,4+3,,3+3\nA2,,,benign,",
        "MRN,Site 1,Gleason 1,Site 2,Gleason 2,Site 3,Gleason 3\nA1,LA,benign,LM,4+3,RB,3+3\nA2,RM,benign,,,,",
        "MRN,Site,Gleason 1,Gleason 2\nA1,LA,benign,\nA1,LM,4,3\nA1,RB,3,3\nA2,RM,benign,benign",
        {
            "Cover": [["Prostate audit"]],
            "Data": [["Accession", "Sextant", "GG"], ["A1", "LA", 0], ["A1", "LM", 3], [], ["A1", "RB", 1.0]],
            "More": [["MRN", "R mid"], ["A2", "benign"]],
        },
    ],
    ids=[
        *("plain", "from a spreadsheet", "a column a sextant", "targets and two grade columns", "a clinic's own"),
        *("a second header", "levels under sides", "sides over levels", "pairs of columns", "numbered patterns"),
        "sheets",
    ],
)
def test_every_form_of_a_table_gives_the_same_grades(tmp_path, content):
    assert Read(tmp_path, content).sextants == EXPECTED


def test_a_cancer_in_a_target_or_a_zone_counts_and_casts_doubt_on_the_sextants_that_may_hold_it(tmp_path):
    read = Read(
        tmp_path,
        f"MRN,{SEXTANT_HEADINGS},Target 1,R anterior\nA1,{ALL_BENIGN},4+3,\nA2,{ALL_BENIGN},,3+4\nA3,{ALL_BENIGN},,",
    )
    assert read.grades == {"A1": 3, "A2": 2, "A3": 0}
    assert read.sextants["A1"] == {}
    assert read.sextants["A2"] == {"left_apex": 0, "left_mid": 0, "left_base": 0}
    assert len(read.sextants["A3"]) == 6


@pytest.mark.parametrize(
    "content",
    [
        "MRN,Gleason,Gleason\nA1,benign,4+3",
        "MRN,Gleason,Gleason (targeted)\nA1,3+3,4+3",
        "MRN,Gleason,Second Gleason\nA1,benign,4+3",
        "MRN,Systematic GG,MRI target GG\nA1,0,3",
        "MRN,Left,Right\nA1,benign,4+3 (2/6 cores)",
        "ID,Hospital #,Site,GG\n1,A1,left,0\n2,,right,3",
        "MRN,Site,GG\nA1,left,3\nunknown,right,5",
        "MRN,Zone 1,Zone 2,Zone 3\nA1,benign,4+3,benign",
        "MRN,Location,Histology\nA1,Left,benign\n,Right posterior,4+3",
        "MRN,Location,Histology\nA1,Barzell 13,4+3\nA1,MR,benign",
        "MRN,Location,Histology\nA1,left apex,benign\n,Overall,4+3",
        "MRN,Histology,Gleason,Comment\nA1,adenocarcinoma,4+3,the 4+3 is small",
        {"Systematic": [["MRN", "Gleason"], ["A1", "benign"]], "Targets": [["MRN", "Gleason"], ["A1", "=4+3"]]},
    ],
)
def test_a_cancer_counts_wherever_it_stands(tmp_path, content):
    assert Read(tmp_path, content).grades == {"A1": 3}


@pytest.mark.parametrize(
    ("content", "sextants"),
    [
        ("MRN,Lesion,Site,Gleason\nA1,1,LA,benign\nA1,2,LM,3+3", {"left_apex": 0, "left_mid": 1}),
        ("MRN,Target,Site,Gleason\nA1,no,LA,benign\nA1,yes,LM,3+3", {"left_apex": 0, "left_mid": 1}),
        ("MRN,Side,Sextant,Zone,Gleason\n,,,,(score)\nA1,L,mid,PZ,3+3", {"left_mid": 1}),
        ("MRN,Index lesion,Gleason (positive cores)\nA1,L mid,3+3 (2/12)", {"left_mid": 1}),
        ("PATIENTID,BIOPSYSITE,isupgradegroup\nA1,LM,1", {"left_mid": 1}),
        ("MRN,Site,Gleason,Site,Gleason\nA1,LA,benign,LM,3+3", {"left_apex": 0, "left_mid": 1}),
        (
            "MRN,Biopsy date,Report date,Path ref,LA,LM\nA1,2021-02-01,2022-01-01,H3,0,1",
            {"left_apex": 0, "left_mid": 1},
        ),
    ],
)
def test_numbers_ticks_and_places_are_not_taken_for_grades(tmp_path, content, sextants):
    read = Read(tmp_path, content)
    assert (read.grades, read.sextants) == ({"A1": 1}, {"A1": sextants})


HEADINGS = ["Notes", "MR", "Extra", "", "Gleason", "Target 2", "L anterior", "ISUP", "Cores", "Type", "Name", "LA", "x"]


@given(
    st.lists(st.sampled_from(HEADINGS), min_size=1, max_size=4),
    st.sampled_from(["4+3", "GG3", "Gleason 4+3=7 (2/6)", "ISUP 3"]),
    st.data(),
)
def test_a_cancer_under_any_heading_is_counted_or_refused(tmp_path_factory, headings, cancer, data):
    cells = [""] * len(headings)
    cells[data.draw(st.integers(0, len(cells) - 1))] = cancer
    text = f"MRN,{SEXTANT_HEADINGS},{','.join(headings)}\nA1,{ALL_BENIGN},{','.join(cells)}"
    try:
        outcome = Read(tmp_path_factory.getbasetemp(), text).grades
    except NodeError as error:
        outcome = str(error)
    assert outcome == {"A1": 3} or cancer.casefold() in outcome.casefold() or "several columns" in outcome


def test_what_is_not_used_is_listed(tmp_path):
    read = Read(
        tmp_path,
        {
            "Data": [
                ["No.", "MRN", "MR", "R mid", "R apex", "Previous Gleason", "PSA result"],
                [1, "A1", 4, "Benign (previously 3+4)", "benign", "3+4", 5],
                [2, "A9", 5, "4+4", None, None, 9],
                ["Total", None, None, 1, 0],
            ],
            "Key": [["3+4", "significant"]],
        },
    )
    assert read.sextants == {"A1": {"right_mid": 0, "right_apex": 0}}
    for words in (
        "were not used: 'No.', 'MR', 'Previous Gleason', 'PSA result'",
        "The sheet 'Key' was not used",
        "'3+4' looks like a grade",
        "row 2: 'Benign (previously 3+4)' tells of an earlier biopsy",
        "row 4 was skipped as a row of totals",
        "Skipped A9 (sheet 'Data', row 3): there are no images with this 'MRN'. It shows a cancer of grade group 4.",
        "Skipped A2: no biopsy",
    ):
        assert words in read.notes


def test_a_target_keeps_its_position_and_category_and_a_sextant_its_extension(tmp_path):
    results = Read(
        tmp_path,
        "study;location;result;x (mm);y (mm);z (mm);PI-RADS;EPE\n"
        "A1;target 1;3+4;\N{MINUS SIGN}1,5;2E+00;3;4;\nA1;LB;3+4;n/a;-;;;yes",
    ).results["A1"]
    (target,) = results.targets
    assert (target.position_lps_mm.tolist(), target.grade, target.pirads) == ([-1.5, 2, 3], 2, 4)
    assert results.sextant_extension == {"left_base": True}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,age\nx,1", "no header row with an accession number"),
        ("accession,location,gleason\n\nA1,left mid,7", "row 3: Gleason 7 can be"),
        ("accession,location,gleason\nA1,left mid,", "row 2: 'left mid' has no result"),
        ("accession,location,gleason\n,left mid,3+3", "row 2: it has no ID"),
        ("accession,gleason,isup\nA1,3+3,2", "row 2: its columns disagree"),
        ("MRN,Left,Right\nA1,benign,benign\n,4+3,benign", "row 3: it has no ID"),
        ("MRN,Name,Site,GG\nA1,Ash,LA,0\n,Birch,LM,3", "row 3: it has no ID"),
        ("MRN,Site,GG\nA1,LA,0\n,LM,0\n,,3", "row 4: it has no ID"),
        ("MRN,Left,Right,Gleason\nA1,0,3,3+3", "row 1: the numbers in column 'Left' may be grade groups or counts"),
        ("MRN,Site,GG\nA1,LA,0\nA1,LM,0\n,LA,3\nA2,LM,0", "row 4: it has no ID"),
        ("Accession,GG\n2.03715E+15,3", "row 2: a spreadsheet has rounded the ID"),
        ({"Now": [["MRN", "GG"], ["A1", 0]], "Previous": [["MRN", "GG"], ["A1", 3]]}, "seems to hold earlier biopsies"),
        ("MRN,Primary,Secondary\nA1,4,", "row 2: 4 is not a Gleason score"),
        ("MRN,Gleason\nA1,benign, chronic inflammation", "row 2: it has 3 cells"),
        ('MRN,Gleason,Note\nA1,benign,"open\nA2,4+3,\nA3,4+3,\n', "a quotation mark is never closed"),
        ("MRN,Gleason,Comments\nA1,benign,target was 4+3", "row 2: 'target was 4\\+3' looks like a cancer"),
        ("MRN,Biopsy 1 date,Gleason,Biopsy 2 date\nA1,,0,", "several columns give the biopsy date"),
        ("Accession,MRN,Gleason\nA1,A2,4+3", "row 2: its study belongs to another patient"),
        ({"A": [["MRN", "Gleason"], ["A1", "benign"]], "B": [["A1", "4+3"]]}, "sheet 'B', row 1: '4\\+3' looks like"),
        ({"A": [["MRN", "Gleason"], ["A1", date(2021, 3, 4)]]}, "'2021-03-04' is not a Gleason score"),
        ({"A": [["MRN", "Left", "Right"], ["A1", "benign", "=Other!A1"]]}, "'=Other!A1' is not a Gleason score"),
    ],
)
def test_a_fault_names_its_row(tmp_path, content, message):
    with pytest.raises(NodeError, match=message):
        Read(tmp_path, content)


def test_all_faults_come_at_once(tmp_path):
    twice = [study("S1", "A3"), study("S2", "A3")]
    with pytest.raises(NodeError) as raised:
        Read(tmp_path, "MRN,Left,Right,PI-RADS\nA1,7,maybe,\nA2,0,0,high\nA3,0,0,", twice)
    lines = str(raised.value).splitlines()
    assert [line.split(":")[0].strip() for line in lines[1:]] == ["row 2", "row 2", "row 3", "row 4"]
    assert "2 studies have this 'MRN'" in lines[-1]


SERIAL = [
    study("first", "P", date(2019, 2, 20)),
    study("spine", "P", date(2019, 2, 25), is_prostate=False),
    study("second", "P", date(2022, 6, 1)),
    study("third", "P", date(2022, 7, 1)),
]


def test_a_biopsy_belongs_to_the_study_nearest_before_it(tmp_path):
    rows = ["P,2019-03-14,L,benign", ",,R,benign", ",2022-06-30,L,3+4", "P,2022-07-01,L,4+4", "P,2020-09-01,L,5+5"]
    read = Read(tmp_path, "\n".join(["MRN,Biopsy date,Side,Gleason", *rows, "P,2019-02-19,L,4+5"]), SERIAL)
    assert read.grades == {"first": 0, "second": 2, "third": 4}
    assert len(read.sextants["first"]) == 6
    assert "(row 6): the biopsy of 2020-09-01 is not within 180 days" in read.notes
    assert "(row 7): the biopsy of 2019-02-19 is not within 180 days" in read.notes


def test_biopsies_years_apart_are_not_merged_under_one_accession_number(tmp_path):
    read = Read(tmp_path, "Accession,Date,Gleason\nfirst,2019-03-14,benign\nfirst,2022-06-30,4+4", SERIAL)
    assert read.grades == {"first": 0}


def test_an_ambiguous_date_is_a_fault_only_where_it_changes_the_study(tmp_path):
    assert Read(tmp_path, "MRN,Date,GG\nP,03/04/2019,2", SERIAL).grades == {"first": 2}
    with pytest.raises(NodeError, match="can mean 2022-06-07 or 2022-07-06"):
        Read(tmp_path, "MRN,Date,GG\nP,06/07/2022,2", SERIAL)


def test_an_mri_date_picks_the_study(tmp_path):
    assert Read(tmp_path, "MRN,MRI date,GG\nP,2022-06-01,2", SERIAL).grades == {"second": 2}


def test_a_row_number_is_not_taken_for_an_id_beside_a_real_one(tmp_path):
    studies = [study("a", "001"), study("b", "00777")]
    assert Read(tmp_path, "ID,NHS number,Hospital No,GG\n1,943 476 5919,777,3", studies).grades == {"b": 3}

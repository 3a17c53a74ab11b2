"""A value in a user's table goes to the study that its row names, and never to one that is in doubt."""

import pytest

from dicomnode.cohort.clinical_table import ClinicalTable
from dicomnode.cohort.records import CaseIdentity
from dicomnode.errors import UsageError
from dicomnode.system.tables import write_table
from dicomnode_prostate.pipeline import ProstatePipeline


def study(name, accession_number, patient_id):
    return CaseIdentity(
        folder=name,
        source=f"site/{name}",
        accession_number=accession_number,
        patient_id=patient_id,
        study_uid=f"1.{name}",
    )


CASES = [
    study("first", "00012345", "P1"),
    study("second", "12E5", "P2"),
    study("follow-up", "A3", "P2"),
    study("zero", "A4", "07"),
    study("seven", "A5", "7"),
    CaseIdentity(folder="exam", source="images/10000_1000000"),
]


def matched(tmp_path, text):
    (tmp_path / "psa.csv").write_text(text, encoding="utf-8")
    return ClinicalTable(tmp_path / "psa.csv", ProstatePipeline.clinical_fields).match(CASES)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("accession_number,psa_ng_ml\n00012345,6.2\n12E5,4", {"first": 6.2, "second": 4}),
        ("PSA list\n\nAccession No.;PSA (ng/ml)\n12345;6,2 ng/ml\n\n12e5;n/a", {"first": 6.2}),
        ("Hospital No,PSA\n p1 ,0\n07,1\n7,2", {"first": 0, "zero": 1, "seven": 2}),
        ("MRN,Accession,PSA\nP2,A3,9\nP2,not in the cohort,5\nP1,,3", {"follow-up": 9, "first": 3}),
        ("study,psa\nsecond,1\nsite/first,2\n1.zero,3", {"second": 1, "first": 2, "zero": 3}),
        ("patient_id,psa\n10000_1000000,7\n10000_1000000,7.0", {"exam": 7}),
    ],
)
def test_rows_find_their_studies(tmp_path, text, values):
    found = matched(tmp_path, text).clinical
    assert {name: clinical.values["psa_ng_ml"] for name, clinical in found.items()} == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("patient,psa\nP2,6", "row 2: its Patient ID fits 2 studies"),
        ("accession,mrn,psa\nA3,P1,6", "row 2: the study with this accession number has another Patient ID"),
        ("patient,psa\nP1,6\nP1,7", "row 3: row 2 gives another value"),
        ("patient,psa\nP1,<0.1\n07,high", r"(?s)row 2: the PSA must be a number.*row 3: the PSA"),
        ("patient,psa\n,6", "row 2: it has a value, but names no study"),
        ("patient,psa\nP9,6", "no row of"),
        ("name,psa\nP1,6", "no header row with a column that names the study"),
        ("patient,PSA (2019),PSA (2021)\nP1,6,7", "several columns"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_row(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        matched(tmp_path, text)


def test_rows_without_a_study_are_listed_and_a_workbook_can_say_no(tmp_path):
    rows = [{"id": "P1", "psa": 6, "treated": "no"}, {"id": "P9", "psa": 5}, {"id": "07", "treated": "yes"}]
    write_table(tmp_path / "values.xlsx", ["id", "psa", "treated"], rows)
    found = ClinicalTable(tmp_path / "values.xlsx", ProstatePipeline.clinical_fields).match(CASES)
    values = {name: clinical.values for name, clinical in found.clinical.items()}
    assert (values, found.unmatched_rows) == ({"first": {"psa_ng_ml": 6}, "zero": {"treated": True}}, [3])

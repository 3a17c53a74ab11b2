from datetime import date

import pytest

from dicomnode_models.data.biopsies.dates import orders_in, parse_days
from dicomnode_models.data.biopsies.grades import Scale, UnclearCellError, parse_grade
from dicomnode_models.data.biopsies.places import parse_sextant

BENIGN = [
    *("Benign.", "negative", "0", "0+0", "HGPIN", "no cancer", "benign, chronic inflammation", "NAD", "no malignancy"),
    *("No evidence of malignancy", "negative for carcinoma", "benign prostatic tissue with focal atrophy", "ASAP"),
    *("High-grade prostatic intraepithelial neoplasia", "benign (0/6 cores)", "benign x2", "no PIN or malignancy seen"),
    *("Benign (previously 3+4)", "benign; prior GG2", "3+4 previously, now benign", "Benign (3+4 in 2019)"),
    *("benign, 0/12 positive", "non-malignant", "benign previously 3+4", "Benign - prev. Gleason 4+3"),
]


@pytest.mark.parametrize(
    ("grade", "spellings"),
    [
        (None, ["", "N/A", "not done", "-", "inadequate", "no prostatic tissue"]),
        (0, BENIGN),
        (1, ["3+3", "6", "Gleason 6", "GG1", "ISUP 1", "1.0", "3+3=6 (1/12)", "6 (2 of 6 cores)", "3+3, 5%, 2 mm"]),
        (1, ["3+3 (previous biopsy, 4+3)", "3+3 (was 3+4)"]),
        (2, ["3+3 (was upgraded to 3+4 on review)"]),
        (2, ["3+4", "3 + 4 = 7", "7a", "Gleason 7 (3+4)", "Grade group II", "adenocarcinoma, Gleason 3+4, GG 2"]),
        (2, ["3+4 (2/6 cores)", "3+4 2/3", "3+4 x2", "GG2 (3 of 12)", "2 (3/4 cores)", "3+3, 3+4", "3+4 and HGPIN"]),
        (3, ["4+3=7", "7b", "gg3", "III", "4+3 (previously benign)", "previously 3+3, now 4+3", "3+4/4+3"]),
        (3, ["4+3 at the site of the previous biopsy", "2 cores benign, 1 core 4+3", "Gleason grade group 3"]),
        (4, ["4+4", "3+5", "5+3", "8", "GS 8", "8 in 3/6 cores"]),
        (5, ["4+5", "5+5", "9", "10", "ISUP grade 5"]),
    ],
)
def test_grades_as_people_type_them(grade, spellings):
    assert {text: parse_grade(text) for text in spellings} == dict.fromkeys(spellings, grade)


@pytest.mark.parametrize(
    ("text", "scale", "message"),
    [
        ("7", Scale.UNSTATED, "grade group 2 or 3"),
        ("4", Scale.GLEASON, "not a Gleason score"),
        ("6", Scale.GRADE_GROUP, "not a grade group"),
        ("3+4=8", Scale.UNSTATED, "not a Gleason score"),
        ("3+3+4", Scale.UNSTATED, "not a Gleason score"),
        ("3+4, GG3", Scale.UNSTATED, "several different grades"),
        ("3+4 and 9", Scale.UNSTATED, "neither its grade nor a count"),
        ("GG1-2", Scale.UNSTATED, "a range"),
        ("3+3 with pattern 4", Scale.UNSTATED, "neither its grade nor a count"),
        ("previously 3+4", Scale.UNSTATED, "only of an earlier biopsy"),
        ("Benign (known 3+4)", Scale.UNSTATED, "both benign and a grade"),
        ("no 3+4", Scale.UNSTATED, "denies or doubts"),
    ],
)
def test_an_unclear_grade_is_never_guessed(text, scale, message):
    with pytest.raises(UnclearCellError, match=message):
        parse_grade(text, scale)


@pytest.mark.parametrize(
    "text",
    [
        *("positive", "pending", "not benign", "benign?", "benign, focus of adenocarcinoma", "benign 43", "3/4"),
        *(
            "no significant cancer",
            "ASAP, suspicious for carcinoma",
            "benign, 2/6 positive",
            "2021-03-04",
            "benign, IDC",
        ),
        *("benign except right apex", "benign; see addendum", "inflammation and cancer", "no PIN, carcinoma present"),
    ],
)
def test_words_that_may_hide_a_cancer_are_never_benign(text):
    with pytest.raises(UnclearCellError):
        parse_grade(text)


def test_sextants_as_people_type_them():
    spellings = ("Left apex", "L-apex", "LA", "apex left", "left_apical lateral", "lt apex 2", "LeftApex", "leftapex")
    assert {parse_sextant(text) for text in spellings} == {"left_apex"}
    others = ("left", "left mid-base", "left and right apex", "lateral", "right a lateral", "MR", "right anterior")
    assert {parse_sextant(text) for text in others} == {None}


@pytest.mark.parametrize(
    "text",
    ["2021-03-25", "20210325", "25/03/2021", "3/25/21", "25.3.2021", "25 Mar 2021", "March 25th, 2021", "25-Mar-21"],
)
@pytest.mark.parametrize("time", ["", " 14:30:00"])
def test_dates_as_people_type_them(text, time):
    assert parse_days(text + time, orders_in([text])) == (date(2021, 3, 25),)


def test_a_date_keeps_both_its_readings_until_its_column_settles_them():
    assert parse_days("03/04/2021", orders_in(["03/04/2021"])) == (date(2021, 3, 4), date(2021, 4, 3))
    assert parse_days("03/04/2021", orders_in(["03/04/2021", "25/04/2021"])) == (date(2021, 4, 3),)
    assert parse_days("44280", orders_in([])) == (date(2021, 3, 25),)
    with pytest.raises(UnclearCellError, match="not a date"):
        parse_days("31/02/2021", orders_in([]))

import re
import zipfile

import openpyxl
import pytest

from dicomnode.errors import NodeError
from dicomnode.system import table_input
from dicomnode.system.table_input import id_key, read_table

COLUMNS = {"name": ("who",), "value": ()}


def workbook(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


def test_rows_keep_the_numbers_that_a_spreadsheet_shows(tmp_path):
    (tmp_path / "t.csv").write_text(
        "\ufeffA title\n\nWho;Value (mm)\n a\u00a0b ;\N{MINUS SIGN}1\n;\nc", encoding="utf-8"
    )
    rows = read_table(tmp_path / "t.csv", COLUMNS)
    assert [(row.number, row["name"], row["value"]) for row in rows] == [(4, "a b", "-1"), (6, "c", "")]


def test_a_workbook_that_understates_its_size_loses_no_row(tmp_path):
    source = zipfile.ZipFile(workbook(tmp_path / "whole.xlsx", [["Name", "Value"], ["a", 1.0], ["b", 2.5]]))
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w") as changed:
        for name in source.namelist():
            changed.writestr(name, re.sub(rb'<dimension ref="[^"]+"', b'<dimension ref="A1"', source.read(name)))
    assert [row["value"] for row in read_table(tmp_path / "t.xlsx", COLUMNS)] == ["1", "2.5"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "Name,Value\né,1".encode("cp1252"), "save it as 'CSV UTF-8'"),
        ("t.xls", b"", "save it as .xlsx"),
        ("t.xlsx", b"Name,Value", "cannot read"),
        ("t.csv", b"Name,Who,Value", "several columns give the name"),
        ("t.csv", b'Name,Value\na,"1\nb,2', "row 2: a quotation mark is never closed"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(NodeError, match=message):
        read_table(tmp_path / name, COLUMNS)


def test_a_workbook_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(table_input, "MAX_CELLS", 5)
    with pytest.raises(NodeError, match="more than 5 cells"):
        read_table(workbook(tmp_path / "t.xlsx", [["Name", "Value"]] * 3), COLUMNS)


def test_spellings_of_one_id():
    assert {id_key(text) for text in ("00123", "123.0", "'00123", "1 23")} == {"123"}
    assert (id_key("h12"), id_key("000"), id_key("")) == (id_key("H12"), "0", "")

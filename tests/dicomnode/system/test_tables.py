"""Tables for people keep their text as text."""

import openpyxl

from dicomnode.system.tables import write_table

TEXTS = ["00012345", "12E5", "=1+1", "#N/A", "1-2", " padded ", "Ünal"]


def test_a_workbook_keeps_identifiers_as_text_and_measurements_as_numbers(tmp_path):
    rows = [{"accession": text, "volume_ml": 1.5, "epe": False} for text in TEXTS] + [{"accession": "a\x00b"}]
    write_table(tmp_path / "table.XLSX", ["accession", "volume_ml", "epe"], rows)
    with (tmp_path / "table.XLSX").open("rb") as file:
        header, *cells = openpyxl.load_workbook(file).active.iter_rows()
    assert [cell.value for cell in header] == ["accession", "volume_ml", "epe"]
    assert [row[0].value for row in cells] == [*TEXTS, "a\N{REPLACEMENT CHARACTER}b"]
    assert {(row[0].data_type, row[0].number_format) for row in cells} == {("s", "@")}
    assert [(row[1].value, row[2].value) for row in cells] == [(1.5, False)] * len(TEXTS) + [(None, None)]


def test_csv_holds_no_formula(tmp_path):
    write_table(tmp_path / "table.csv", ["text", "flag"], [{"text": "=1+1", "flag": True}, {"text": -1}])
    assert (tmp_path / "table.csv").read_bytes() == b"\xef\xbb\xbftext,flag\r\n'=1+1,true\r\n-1,\r\n"

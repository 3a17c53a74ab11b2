"""The list of studies, the records on a study's page, and the table of decisions."""

import csv
import io
import re

import openpyxl
import pytest

from tests.support.bench import PACS, Bench
from tests.support.browser_client import HELD, Client, attribute, text_of
from tests.support.node_toy import toy_processor
from tests.support.servers import postgresql
from tests.support.studies import changed, small_study

MARKUP = "<img src=x onerror=alert(1)>"


def arrive(bench, **attributes):
    datasets, _ = small_study(SpecificCharacterSet="ISO_IR 192", **attributes)
    bench.send(datasets)
    bench.wait(60)
    return datasets


def listed(client, **query):
    return [int(number) for number in re.findall(r'id="study-(\d+)"', client.get("/", params=query).text)]


def test_search_ignores_accents_case_and_apostrophes_and_takes_text_as_text(bench):
    arrive(bench, AccessionNumber="Acc%1", PatientName="Müller^Test")
    arrive(bench, PatientName="O\u2019Brien^José")
    client = Client.by_link(bench)
    found = {"MÜLLER, test": [1], "muller": [1], "acc%": [1], "o'brien": [2], "OBRIEN jose": [2]}
    found |= {"a%1": [], "' OR 1=1 --": [], "\0_": []}
    assert {text: listed(client, q=text) for text in found} == found


def test_exact_matches_come_first_however_old_they_are(bench):
    for accession_number, name in (("A12", "Lee^Al"), ("A123", "Leeson^Bo"), ("XA12", "Ashlee^A12")):
        arrive(bench, AccessionNumber=accession_number, PatientName=name)
    client = Client.by_link(bench)
    assert listed(client) == [3, 2, 1]
    assert listed(client, q="a12") == [1, 3, 2]
    assert listed(client, q="lee") == [1, 3, 2]


def test_an_accession_link_opens_its_one_study_or_lists_several(bench):
    for accession_number in ("A1", "A/1", "A/1"):
        arrive(bench, AccessionNumber=accession_number)
    client = Client.by_link(bench)
    assert client.get("/accession/A1").headers["Location"] == "/studies/1"
    assert client.get("/accession/A/1").headers["Location"] == "/?q=A%2F1"


def test_the_list_has_the_study_date_and_the_reason_of_a_failing_delivery(bench):
    arrive(bench, StudyDate="20240229")
    client = Client.by_link(bench)
    assert (listed(client, show="held"), listed(client, show="problems")) == ([1], [])
    bench.release()
    bench.deliver()
    assert (listed(client, show="held"), listed(client, show="problems")) == ([], [1])
    text = text_of(client.ask("GET", "/worklist").json()["html"])
    assert "2024-02-29" in text
    assert bench.study["deliveries"][0]["detail"] in text.partition("Not delivered to chart: ")[2]


@pytest.mark.slow
def test_the_list_and_a_draft_work_on_postgresql(tmp_path):
    with postgresql() as url:
        bench = Bench(tmp_path, toy_processor(), pipeline="full_toy", database_url=url, **HELD)
        for accession_number in ("A12", "A123"):
            arrive(bench, AccessionNumber=accession_number)
        client = Client.by_link(bench)
        assert (listed(client, q="a12\0", show="held"), listed(client, q="'")) == ([1, 2], [2, 1])
        tab = client.tab(2, name="Dr\0Ng")
        tab.save({"weight_kg": "\0"}).raise_for_status()
        tab.reload().save({"weight_kg": "80"}, accepted=["signal"])
        assert "Draft by Dr Ng" in text_of(client.get("/").text)
        tab.release().raise_for_status()
        assert bench.wait(1).findings["weight_kg"] == 80
        bench.stop()


def test_headers_stay_text(bench):
    arrive(bench, PatientName=MARKUP, PatientID=MARKUP, AccessionNumber="<img src=x>", SeriesDescription=MARKUP)
    client = Client.by_link(bench)
    tab = client.tab(name=MARKUP)
    tab.save({"weight_kg": MARKUP})
    pages = [client.get(path).text for path in ("/", f"/?q={MARKUP}", "/studies/1", f"/accession/{MARKUP}")]
    assert all("&lt;img src=x" in page and "<img src=x" not in page for page in pages)
    assert "<img src=x" not in tab.shown["html"]


def test_an_administrator_confirms_a_changed_patient_but_not_one_whom_the_page_did_not_show(bench):
    bench.restart(send_to=[PACS], destinations=[])
    datasets = arrive(bench, PatientID="first")
    client = Client.by_link(bench)
    bench.send(changed(datasets, PatientID="second"))
    bench.wait(60)
    page = client.get("/studies/1").text
    assert "It first came under the Patient ID first" in text_of(page)
    bench.send(changed(datasets, PatientID="third"))
    bench.wait(60)
    assert client.ask("POST", "/studies/1/confirm", study=attribute(page, "data-study-key")).status_code == 409
    assert bench.study["state"] == "patient_changed"
    assert "confirmed" in client.command(1, "confirm").json()["message"]
    assert bench.study["state"] == "analysed"


def test_resend_rerun_withdraw_and_lifting_the_withdrawal(bench):
    arrive(bench)
    client = Client.by_link(bench)
    first = bench.current.analysis_key
    assert "wait for a reader" in client.command(1, "resend").json()["message"]
    client.command(1, "rerun").raise_for_status()
    assert bench.wait(60).current.analysis_key != first
    client.command(1, "withdraw").raise_for_status()
    assert attribute(client.get("/studies/1").text, "data-analysis-key") == ""
    assert "has withdrawn it" in client.command(1, "rerun").json()["message"]
    client.command(1, "retry").raise_for_status()
    assert bench.wait(60).study["state"] == "analysed"


@pytest.mark.parametrize("accession_number", ["00012345", "12E5"])
def test_the_decisions_download_keeps_an_accession_number_as_text(bench, accession_number):
    arrive(bench, AccessionNumber=accession_number)
    bench.release(rejected=("signal",))
    client = Client.by_link(bench)
    headings, cells = openpyxl.load_workbook(io.BytesIO(client.get("/decisions.xlsx").content)).active.values
    (row,) = csv.DictReader(io.StringIO(client.get("/decisions.csv").content.decode("utf-8-sig")))
    for decided in (dict(zip(headings, cells, strict=True)), row):
        assert (decided["accession_number"], decided["decision"]) == (accession_number, "rejected")

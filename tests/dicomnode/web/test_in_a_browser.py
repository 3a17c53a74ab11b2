"""A reader's whole path, from C-STORE through the page in Chromium to a real Orthanc."""

import csv
import io

from playwright.sync_api import expect

from tests.support.browser import chromium, screenshot
from tests.support.processes import QUICK, Node, dicomnode
from tests.support.servers import Orthanc, certificates, toml_table
from tests.support.studies import as_new_study, changed, phantom, two_lesions

PASSWORD = "a long enough phrase"
MARKUP = "<img src=x onerror=alert(1)>"


def test_a_reader_rejects_a_lesion_and_enters_a_psa_and_orthanc_holds_exactly_that_revision(processor, tmp_path):
    login = dicomnode("password", "reader", stdin=PASSWORD).stdout
    tls = {key: path for key, path in certificates(tmp_path / "tls").items() if key != "ca"}
    datasets = changed(two_lesions(), AccessionNumber="A/17")
    refused = as_new_study(phantom()[:22], PatientName=MARKUP, PatientID="2", SeriesDescription=f"t2_tse_tra {MARKUP}")
    uid, faults = datasets[0].StudyInstanceUID, []
    with (
        Orthanc(tmp_path) as orthanc,
        chromium(ignore_https_errors=True, permissions=["clipboard-read", "clipboard-write"]) as page,
    ):
        config = f'{QUICK}insufficient_s = 0.3\n[[destinations]]\nname = "PACS"\n'
        config += f'address = "{orthanc.address}"\nrelease = "held"'
        with Node(tmp_path, config, web=f"tls = {toml_table(tls)}\n[web.users]\n{login}") as node:
            url = node.url.replace("http", "https")
            page.on("pageerror", faults.append)
            page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else faults.append(dialog))
            page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
            node.send(datasets + refused)
            assert {one["state"] for one in node.outcome(uid)["deliveries"]} == {"held"}
            node.outcome(refused[0].StudyInstanceUID)

            page.goto(f"{url}/accession/A/17")
            page.get_by_label("Name").fill("reader")
            page.get_by_label("Password").fill(PASSWORD)
            page.get_by_role("button", name="Log in").click()
            expect(page.get_by_role("heading", level=1)).to_have_text("Phantom, Prostate")
            shown = page.locator("#viewer img").get_attribute("src")
            page.locator("#viewer img").hover()
            page.mouse.wheel(0, 100)
            expect(page.locator("#viewer img")).not_to_have_attribute("src", shown)
            page.locator("#lesion_2").get_by_role("button", name="Show").click()
            page.get_by_role("button", name="Copy").click()
            assert page.evaluate("navigator.clipboard.readText()").startswith("AI prostate analysis: 2 lesions.")
            screenshot(page, "study", full_page=True)

            page.get_by_label("PSA").fill("6,2")
            page.locator("#lesion_1").get_by_label("Reject").check()
            page.get_by_role("button", name="Release").click()
            expect(page.get_by_role("alert")).to_contain_text("accept or reject each finding")
            for other in page.locator("fieldset:not(#lesion_1)").all():
                other.get_by_label("Accept").check()
            assert orthanc.instance_ids(uid) == []
            page.get_by_role("button", name="Release").click()
            expect(page.locator(".state.delivered")).to_have_count(4, timeout=30_000)
            expect(page.locator("#report")).to_contain_text("REJECTED: Lesion 1")
            screenshot(page, "released", full_page=True)

            held = orthanc.datasets(uid)
            (report,) = filter(None, map(processor.pipeline.read_report, held))
            assert (len(held), {one.SeriesDescription[-5:] for one in held}) == (25, {"rev 2"})
            assert ([one.number for one in report.lesions], report.psa_ng_ml, report.review.reviewer) == (
                [2],
                6.2,
                "reader",
            )
            rows = csv.DictReader(io.StringIO(node.command("audit", "--decisions").stdout))
            decisions = [(row["accession_number"], row["reviewer"], row["item"], row["decision"]) for row in rows]
            assert decisions[:2] == [
                ("A/17", "reader", "lesion_1", "rejected"),
                ("A/17", "reader", "lesion_2", "accepted"),
            ]

            page.get_by_role("button", name="Withdraw").click()
            expect(page.get_by_text(held[0].SeriesInstanceUID)).to_be_visible()
            page.get_by_role("link", name="dicomnode").click()
            screenshot(page, "studies")
            page.get_by_role("searchbox").fill("<IMG")
            page.get_by_role("button", name="Search").click()
            expect(page.locator("tbody tr")).to_have_count(1)
            page.locator("tbody a").click()
            expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
            expect(page.get_by_text("Not analysed: no diffusion series.", exact=True)).to_be_visible()
            screenshot(page, "refused", full_page=True)
    assert faults == []
    assert "phantom" not in node.log.read_text().lower()

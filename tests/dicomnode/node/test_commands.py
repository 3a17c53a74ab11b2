"""`status`, `retry`, `withdraw` and `confirm` beside a real node."""

import pytest

from tests.support.node_toy import toy_series
from tests.support.processes import QUICK, Node, until

pytestmark = pytest.mark.slow


def test_an_administrator_mends_a_refusal_confirms_a_patient_and_withdraws(tmp_path, pacs):
    uid = "2.25.1"
    pacs.answer = lambda: 0xA900 if pacs.received else 0
    with Node(tmp_path, QUICK, pipeline="full_toy", send_to=[pacs.address]) as node:
        node.send(toy_series())
        assert [delivery["state"] for delivery in node.outcome(uid)["deliveries"]] == ["delivered", "refused"]
        assert "status A900" in node.command("status", "--problems").stdout
        pacs.take_all()
        assert "set going: 1" in node.command("retry", "ACC1").stdout
        node.outcome(uid)
        assert [dataset.SeriesNumber for dataset in pacs.received] == [9001, 9002, 9002, 9002]
        assert "ACC1" not in node.command("status", "--problems").stdout

        node.command("retry", "1", "--rerun")
        node.outcome(uid, revision=2)
        node.send(toy_series(PatientID="NEW"))
        until(lambda: node.study(uid)["state"] == "patient_changed")
        assert "confirmed" in node.command("confirm", uid).stdout
        node.outcome(uid, revision=3)
        assert "sent earlier: rev 1 to" in node.command("status").stdout
        withdrawn = node.command("withdraw", "#1").stdout
        assert all(dataset.SeriesInstanceUID in withdrawn for dataset in pacs.received)
        assert (withdrawn.count("ID-1"), withdrawn.count("NEW")) == (4, 2)
        assert "has withdrawn it" in node.command("retry", "1", "--rerun", expect=1).stderr
        assert "no study has" in node.command("retry", "ACC6", expect=1).stderr
        assert "No such option" in node.command("retry", "--models", "bundle", expect=2).stderr

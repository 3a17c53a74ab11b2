"""Security, webhooks and the administrator's commands, on a real node with the toy pipeline."""

import json
import signal
import socket
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage
from pynetdicom import AE, evt

from dicomnode.errors import NodeError
from dicomnode.network import sender
from dicomnode.network.listener import AccessPolicy
from dicomnode.network.round_trip import Inbox
from dicomnode.network.tls import client_context, server_context
from dicomnode.network.transports import courier
from dicomnode.node.admin.pull import parse_dates
from dicomnode.settings.peers import Destination, Tls
from tests.support.processes import Node, dicomnode, free_port, reports, toy_node, until
from tests.support.servers import certificates, toml_table
from tests.support.studies import changed, phantom, small_study


def test_only_a_client_with_a_certificate_of_the_authority_gets_in_and_results_go_only_to_one(tmp_path):
    ours, theirs = certificates(tmp_path / "ours"), certificates(tmp_path / "theirs")
    stranger = AccessPolicy(tls=server_context(Tls(**theirs | {"ca": None}), ""))
    with Inbox("PACS", ("127.0.0.1", 0), stranger) as impostor:
        config = (
            f'[[destinations]]\nname = "pacs"\naddress = "PACS@127.0.0.1:{impostor.port}"\ntls = {toml_table(ours)}'
        )
        with (
            Node(tmp_path, f"tls = {toml_table(ours)}\n{config}", pipeline="toy") as node,
            socket.create_connection(("127.0.0.1", node.port)),
        ):
            datasets, uid = small_study()
            for tls in (None, Tls(ca=ours["ca"]), Tls(**theirs | {"ca": ours["ca"]})):
                with pytest.raises(NodeError, match="does not answer"):
                    node.send(datasets, tls=tls and client_context(tls, ""))
            assert node.status()["studies"] == []
            node.send(datasets, tls=client_context(Tls(**ours), ""))
            until(lambda: "TLS failed" in str(node.study(uid)["deliveries"]))
            assert "certificate verify failed" in node.command("doctor", expect=1).stdout
    assert impostor.received == []


def test_off_loopback_a_caller_needs_its_title_and_its_address(tmp_path):
    callers = '[[callers]]\nae_title = "MR"\naddress = "127.0.0.1"\n[[callers]]\nae_title = "CT"\naddress = "127.0.0.2"'
    with toy_node(tmp_path, config=callers, bind="0.0.0.0") as node:
        node.send(small_study()[0], caller="MR")
        with pytest.raises(NodeError, match="rejected"):
            node.send(small_study()[0], caller="CT")
        with socket.create_connection(("127.0.0.1", node.port), 5, ("127.0.0.3", 0)) as unlisted:
            assert unlisted.recv(1) == b""


def test_associations_are_limited_in_number_and_idle_time(tmp_path):
    kinds = [(MRImageStorage, ExplicitVRLittleEndian)]
    with toy_node(tmp_path, max_associations=2, idle_timeout_s=2) as node:
        with (
            sender.associated(node.address, "A", kinds) as first,
            sender.associated(node.address, "B", kinds) as second,
        ):
            with pytest.raises(NodeError, match="rejected"):
                node.send(small_study()[0])
            until(lambda: first.is_aborted and second.is_aborted)
        time.sleep(0.3)
        datasets, uid = small_study()
        node.send(datasets)
        assert node.outcome(uid)["state"] == "analysed"


def test_a_refused_class_is_final_for_that_output_alone_until_a_retry(tmp_path):
    entity, stored, datasets = AE("PACS"), [], phantom()
    entity.add_supported_context("1.2.840.10008.5.1.4.1.1.7")
    port, handlers = free_port(), [(evt.EVT_C_STORE, lambda event: stored.append(event.dataset) or 0)]
    entity.start_server(("127.0.0.1", port), block=False, evt_handlers=handlers)
    with Node(tmp_path, send_to=[f"PACS@127.0.0.1:{port}"]) as node:
        node.send(changed(datasets, AccessionNumber="A5"))
        found = node.outcome(datasets[0].StudyInstanceUID)["deliveries"]
        assert ([one["state"] for one in found], len(stored)) == (["refused"] * 2 + ["delivered"] * 2, 23)
        assert "does not accept Segmentation Storage" in node.command("status", "--problems").stdout
        assert "leave it out of its outputs" in node.command("doctor", expect=1).stdout
        entity.shutdown()
        with Inbox("PACS", ("127.0.0.1", port)) as repaired:
            dicomnode("retry", "A5", "--data-dir", node.data_dir)
            node.outcome(datasets[0].StudyInstanceUID)
            assert [one.Modality for one in repaired.received] == ["SEG", "SR"]
            assert node.command("doctor").stdout.count("ok ") == 7
        assert repaired.received[0].SeriesInstanceUID in node.command("withdraw", "1").stdout
        assert "no study has" in node.command("retry", "A6", expect=1).stderr


def test_a_silent_destination_holds_up_neither_another_nor_a_stop(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        Inbox("PACS", ("127.0.0.1", 0)) as pacs,
        toy_node(tmp_path, silent.getsockname()[1], pacs.port) as node,
    ):
        for datasets, uid in (small_study(), small_study()):
            node.send(datasets)
            until(lambda uid=uid: reports(pacs, uid), 25)
        with sender.associated(node.address, "A", [(MRImageStorage, ExplicitVRLittleEndian)]):
            node.process.send_signal(signal.SIGTERM)
            assert node.process.wait(10) == 0


@contextmanager
def web_server(*answers):
    """Gives each answer in turn, as a status, a content type and a body."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            status, kind, body = answers[len(requests) - 1]
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/in", requests
        server.shutdown()


def test_a_webhook_gets_the_report_and_is_retried_with_the_same_body(tmp_path):
    datasets, uid = small_study(AccessionNumber="A7")
    with web_server((503, "text/plain", ""), (204, "text/plain", "")) as (url, requests):
        config = f'[[destinations]]\nname = "engine"\nwebhook_url = "{url}"\nauthorization = "Bearer hidden"'
        with toy_node(tmp_path, config=config) as node:
            node.send(datasets)
            assert node.outcome(uid)["deliveries"][0]["attempts"] == 2
    (_, first), (headers, body) = requests
    report = json.loads(body)
    assert (first, headers["Authorization"]) == (body, "Bearer hidden")
    assert (report["accession_number"], report["text"]) == ("A7", f"Mean signal {report['findings']['mean']}")
    assert "hidden" not in node.log.read_text() + (node.data_dir / "routing.json").read_text()


def failed_with(reason):
    return json.dumps({"00081198": {"vr": "SQ", "Value": [{"00081197": {"vr": "US", "Value": [reason]}}]}})


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        ((409, "application/dicom+json", failed_with(0x0122)), "refused"),
        ((409, "application/dicom+json", failed_with(0xA700)), "try again"),
        ((200, "text/html", "Please log in"), "try again"),
        ((307, "text/plain", ""), "try again"),
        ((200, "application/dicom+json", "{}"), "stored"),
    ],
)
def test_each_answer_to_stow_is_understood(tmp_path, answer, outcome):
    (tmp_path / "object").write_bytes(b"content")
    with web_server(answer) as (url, requests), courier(Destination(name="web", stow_url=url), "NODE", []) as carry:
        assert (carry(tmp_path / "object").outcome, len(requests)) == (outcome, 1)


@pytest.mark.parametrize("text", ["2024-02-28..2024-03-01", "20240228-20240301", " 2024/02/28 to 2024.03.01 "])
def test_a_range_of_dates_is_read_in_several_spellings(text):
    assert [day.day for day in parse_dates(text)] == [28, 29, 1]


@pytest.mark.parametrize("text", ["01/02/2024", "2024-02-30", "2024-03-01..2024-02-28"])
def test_unclear_dates_are_refused(text):
    with pytest.raises(NodeError, match="--dates"):
        parse_dates(text)

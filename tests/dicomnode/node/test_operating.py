"""Destinations that hang or are webhooks, on a real node with the toy pipeline."""

import json
import signal
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage

from dicomnode.network import sender
from dicomnode.network.round_trip import Inbox
from tests.support.processes import reports, toy_node, until
from tests.support.studies import small_study

pytestmark = pytest.mark.slow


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

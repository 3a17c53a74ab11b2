"""An object counts as stored only where the server's reply says so."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dicomnode.network.answers import Outcome
from dicomnode.network.stow import Reply, answer_to_stow
from dicomnode.network.transports import open_transport
from dicomnode.settings.peers import Destination
from tests.support.ports import free_port
from tests.support.studies import encoded, small_study

(IMAGE, *_), _ = small_study()
UID = str(IMAGE.SOPInstanceUID)
FAILED, STORED, OTHER_FAILURES, INSTANCE, REASON = "00081198", "00081199", "0008119A", "00081155", "00081197"


def as_json(lists):
    def item(attributes):
        return {tag: {"Value": [value]} for tag, value in attributes.items()}

    return json.dumps({tag: {"vr": "SQ", "Value": list(map(item, items))} for tag, items in lists.items()})


def as_xml(lists, namespace=' xmlns="http://dicom.nema.org/PS3.19/models/NativeDICOM"'):
    def attribute(tag, content):
        return f'<DicomAttribute tag="{tag}">{content}</DicomAttribute>'

    def item(attributes):
        values = (attribute(tag, f'<Value number="1">{value}</Value>') for tag, value in attributes.items())
        return f'<Item number="1">{"".join(values)}</Item>'

    sequences = (attribute(tag, "".join(map(item, items))) for tag, items in lists.items())
    return f'<?xml version="1.0"?>\n<NativeDicomModel{namespace}>{"".join(sequences)}</NativeDicomModel>'


FORMS = {
    "json": ("application/dicom+json", as_json),
    "array": ("application/dicom+json", lambda lists: f"[{as_json(lists)}]"),
    "lower case tags": ("application/json", lambda lists: as_json(lists).replace("119A", "119a")),
    "xml": ("application/dicom+xml", as_xml),
    "xml without a namespace": ("text/plain", lambda lists: "\ufeff" + as_xml(lists, "")),
    "multipart": (
        "multipart/related; boundary=b",
        lambda lists: f"--b\r\nContent-Type: application/dicom+xml\r\n\r\n{as_xml(lists)}\r\n--b--",
    ),
}
CASES = [
    (200, {STORED: [{INSTANCE: UID}]}, Outcome.STORED),
    (200, {STORED: [{INSTANCE: UID}], FAILED: []}, Outcome.STORED),
    (202, {STORED: [{INSTANCE: UID, "00081196": 0xB000}]}, Outcome.STORED),
    (409, {FAILED: [{INSTANCE: UID, REASON: 0x0111}]}, Outcome.STORED),
    (409, {FAILED: [{INSTANCE: "1.2", REASON: 0x0111}]}, Outcome.TRY_AGAIN),
    (409, {FAILED: [{INSTANCE: UID, REASON: 0xB00F}]}, Outcome.TRY_AGAIN),
    (409, {FAILED: [{REASON: 0}]}, Outcome.TRY_AGAIN),
    (409, {FAILED: [{REASON: 0xA700}]}, Outcome.TRY_AGAIN),
    (409, {FAILED: [{REASON: 0x0122}]}, Outcome.REFUSED),
    (409, {STORED: [{INSTANCE: UID}]}, Outcome.TRY_AGAIN),
    (202, {FAILED: [{INSTANCE: UID, REASON: 0x0110}]}, Outcome.TRY_AGAIN),
    (202, {FAILED: [{INSTANCE: UID}]}, Outcome.TRY_AGAIN),
    (202, {OTHER_FAILURES: [{REASON: 0xC000}]}, Outcome.TRY_AGAIN),
    (200, {STORED: [{INSTANCE: UID}], OTHER_FAILURES: [{REASON: 0xA700}]}, Outcome.TRY_AGAIN),
    (200, {STORED: [{INSTANCE: "1.2"}]}, Outcome.UNCONFIRMED),
    (200, {}, Outcome.UNCONFIRMED),
    (202, {}, Outcome.UNCONFIRMED),
]


@pytest.mark.parametrize("form", FORMS)
def test_each_reply_is_understood_in_each_form(form):
    content_type, write = FORMS[form]
    answers = [answer_to_stow(Reply(status, content_type, write(lists).encode()), UID) for status, lists, _ in CASES]
    assert [answer.outcome for answer in answers] == [outcome for *_, outcome in CASES]


JSON_VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from([FAILED, STORED, INSTANCE, "Value"]), inner),
    max_leaves=12,
)


@given(st.binary() | JSON_VALUES.map(lambda value: json.dumps(value).encode()) | st.just(b"[" * 100_000))
def test_a_reply_that_does_not_name_the_object_is_never_proof(body):
    assert answer_to_stow(Reply(200, "application/dicom+json", body), UID).outcome is not Outcome.STORED


@contextmanager
def web_server(*replies):
    """Gives each reply in turn, as a status, a content type and a body. For None, it hangs up."""
    remaining = list(replies)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            reply = remaining.pop(0)
            if reply:
                self.send_response(reply[0])
                self.send_header("Content-Type", reply[1])
                self.send_header("Location", "/elsewhere")
                self.end_headers()
                self.wfile.write(reply[2].encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/dicom-web"
        server.shutdown()
    assert remaining == []


def test_each_object_of_a_delivery_has_its_own_outcome_and_cause():
    expected = {
        (200, "text/html", "<p>Please log in"): (Outcome.TRY_AGAIN, "web page"),
        (307, "text/plain", ""): (Outcome.TRY_AGAIN, "redirects"),
        (401, "text/plain", ""): (Outcome.TRY_AGAIN, "check authorization (HTTP 401)"),
        (415, "text/plain", ""): (Outcome.REFUSED, "kind of content"),
        (504, "text/plain", ""): (Outcome.UNCONFIRMED, "proxy"),
        (204, "text/plain", ""): (Outcome.UNCONFIRMED, "does not list the object"),
        None: (Outcome.UNCONFIRMED, "does not answer"),
        (200, "application/dicom+json", as_json({STORED: [{INSTANCE: UID}]})): (Outcome.STORED, ""),
    }
    with web_server(*expected) as url, open_transport(Destination(name="web", stow_url=url), "NODE", []) as send:
        assert send(b"no DICOM").outcome is Outcome.REFUSED
        for outcome, words in expected.values():
            answer = send(encoded(IMAGE))
            assert answer.outcome is outcome
            assert words in answer.detail


def test_a_server_that_is_down_surely_has_nothing():
    destination = Destination(name="hook", webhook_url=f"http://127.0.0.1:{free_port()}/")
    with open_transport(destination, "NODE", []) as send:
        assert send(b"{}")[:2] == (Outcome.TRY_AGAIN, "it does not answer: nothing listens on that port")

"""Carries objects to a destination: by C-STORE, by STOW-RS, or as the body of a webhook."""

import hashlib
import secrets
import ssl
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial

import httpx
from pydicom.uid import ExplicitVRLittleEndian

from dicomnode.imaging.parsing import DamagedObjectError
from dicomnode.network import sender
from dicomnode.network.answers import ANSWER_TIMEOUT_S, CONNECT_TIMEOUT_S, Answer, Outcome
from dicomnode.network.causes import describe_os_error
from dicomnode.network.link import LinkTimeoutError
from dicomnode.network.outgoing import Outgoing
from dicomnode.network.stow import Reply, answer_to_stow, http_failure
from dicomnode.network.tls import client_context
from dicomnode.settings.peers import Destination, Peer, Tls

_MAX_REPLY_BYTES = 1 << 20
_NOT_DICOM = Answer(Outcome.REFUSED, "its file is not a readable DICOM object")
# After these, the server cannot have had the whole request.
_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.WriteError, httpx.WriteTimeout)

Send = Callable[[bytes], Answer]
"""Sends the content of one file, and says what came of it. It does not raise."""


@contextmanager
def open_transport(destination: Destination, calling_title: str, sop_classes: Iterable[str]) -> Iterator[Send]:
    """The way to a destination. The caller can stop after any object. Opening it may raise UnreachableError."""
    transport: _DicomTransport | _HttpTransport
    if destination.address:
        transport = _DicomTransport(destination.address, calling_title, sop_classes, tls_towards(destination))
    else:
        transport = _HttpTransport(destination)
    with closing(transport):
        yield transport.send


def tls_towards(destination: Destination) -> ssl.SSLContext | None:
    """The TLS settings for a destination that has a `tls` table or an https URL."""
    is_https = destination.url is not None and destination.url.scheme == "https"
    if not destination.tls and not is_https:
        return None
    return client_context(destination.tls or Tls(), f"destinations.{destination.name}.tls")


def http_client(destination: Destination) -> httpx.Client:
    """It follows no redirect and takes no proxy from the environment, so results go only where the settings say."""
    headers = {"Accept-Encoding": "identity"}
    if destination.authorization:
        headers["Authorization"] = destination.authorization.get_secret_value()
    timeout = httpx.Timeout(ANSWER_TIMEOUT_S, connect=CONNECT_TIMEOUT_S)
    # For plain HTTP, an empty context spares loading the system's certificates.
    verify = tls_towards(destination) or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return httpx.Client(headers=headers, timeout=timeout, verify=verify, trust_env=False, follow_redirects=False)


def describe_http_error(error: httpx.HTTPError) -> str:
    """Why a request got no reply, from the system's error beneath it."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, OSError):
        cause = cause.__cause__ or cause.__context__
    return f"it does not answer: {describe_os_error(cause) if cause else 'it gave no valid HTTP reply'}"


def stow_endpoint(url: str) -> str:
    """People give the DICOMweb root, or the resource itself."""
    return f"{url.rstrip('/').removesuffix('/studies')}/studies"


class _DicomTransport:
    def __init__(self, peer: Peer, calling_title: str, sop_classes: Iterable[str], tls: ssl.SSLContext | None) -> None:
        kinds = [(sop_class, ExplicitVRLittleEndian) for sop_class in sop_classes]
        self._associate = partial(sender.associate, peer, calling_title, kinds, tls)
        self._association = self._associate()
        self._unreachable: Answer | None = None

    def send(self, content: bytes) -> Answer:
        """A peer may abort at one object that it dislikes. The next gets a new association, unless the peer hung."""
        if self._unreachable:
            return self._unreachable
        try:
            outgoing = Outgoing.from_file(content)
            broken_by = self._association.broken_by
            if broken_by and not isinstance(broken_by, LinkTimeoutError):
                self._association = self._associate()
        except DamagedObjectError:
            return _NOT_DICOM
        except sender.UnreachableError as error:
            self._unreachable = Answer(Outcome.TRY_AGAIN, str(error))
            return self._unreachable
        return self._association.store(outgoing)

    def close(self) -> None:
        self._association.release()


class _HttpTransport:
    def __init__(self, destination: Destination) -> None:
        self._client = http_client(destination)
        self._url = str(destination.url)
        self._post_content = self._post_object if destination.stow_url else self._post_report
        self._unreachable: Answer | None = None

    def send(self, content: bytes) -> Answer:
        if self._unreachable:
            return self._unreachable
        try:
            return self._post_content(content)
        except DamagedObjectError:
            return _NOT_DICOM
        except httpx.HTTPError as error:
            failure = Answer(Outcome.TRY_AGAIN, describe_http_error(error))
            if isinstance(error, httpx.ConnectError | httpx.TimeoutException):
                self._unreachable = failure
            return failure if isinstance(error, _NOT_SENT) else failure._replace(outcome=Outcome.UNCONFIRMED)

    def close(self) -> None:
        self._client.close()

    def _post_report(self, content: bytes) -> Answer:
        headers = {"Content-Type": "application/json", "Idempotency-Key": hashlib.sha256(content).hexdigest()}
        reply = self._post(self._url, content, headers)
        return Answer(Outcome.STORED) if reply.is_success else http_failure(reply.status)

    def _post_object(self, content: bytes) -> Answer:
        """PS3.18 10.5, one object to a request, so that each has its own outcome."""
        sop_instance_uid = Outgoing.from_file(content).sop_instance_uid
        boundary = secrets.token_hex(16)
        opening = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
        ending = f"\r\n--{boundary}--\r\n".encode()
        headers = {
            "Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}',
            "Accept": "application/dicom+json",
        }
        reply = self._post(stow_endpoint(self._url), opening + content + ending, headers)
        return answer_to_stow(reply, sop_instance_uid)

    def _post(self, url: str, body: bytes, headers: dict[str, str]) -> Reply:
        with self._client.stream("POST", url, content=body, headers=headers) as response:
            received = b""
            for chunk in response.iter_bytes():
                received += chunk
                if len(received) > _MAX_REPLY_BYTES:
                    break
            return Reply(response.status_code, response.headers.get("Content-Type", ""), received)

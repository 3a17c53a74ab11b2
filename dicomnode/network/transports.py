"""Carries stored files to a destination: by C-STORE, by STOW-RS, or as the body of a webhook."""

import hashlib
import secrets
import ssl
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx
from pydicom import dcmread
from pydicom.uid import ExplicitVRLittleEndian

from dicomnode.network import sender
from dicomnode.network.answers import ANSWER_TIMEOUT_S, CONNECT_TIMEOUT_S, Answer, Outcome, answer_to
from dicomnode.network.tls import client_context
from dicomnode.settings.peers import Destination, Tls

_FAILED_SOP_SEQUENCE, _FAILURE_REASON = "00081198", "00081197"

Courier = Callable[[Path], Answer]


def tls_towards(destination: Destination) -> ssl.SSLContext | None:
    wanted = destination.tls or (destination.url and destination.url.scheme == "https")
    return client_context(destination.tls or Tls(), f"destinations.{destination.name}.tls") if wanted else None


def http_client(destination: Destination) -> httpx.Client:
    """It follows no redirect and takes no proxy from the environment, so results go only where the settings say."""
    login = {"Authorization": destination.authorization.get_secret_value()} if destination.authorization else {}
    timeout = httpx.Timeout(ANSWER_TIMEOUT_S, connect=CONNECT_TIMEOUT_S)
    # For plain HTTP, an empty context spares loading the system's certificates.
    verify = tls_towards(destination) or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return httpx.Client(headers=login, timeout=timeout, verify=verify, trust_env=False, follow_redirects=False)


@contextmanager
def courier(destination: Destination, calling_title: str, sop_classes: Iterable[str]) -> Iterator[Courier]:
    """Raises UnreachableError."""
    if destination.address:
        kinds = [(sop_class, ExplicitVRLittleEndian) for sop_class in sop_classes]
        with sender.associated(destination.address, calling_title, kinds, tls_towards(destination)) as association:
            yield lambda path: sender.store(association, dcmread(path))
        return
    with http_client(destination) as client:
        try:
            yield partial(_stow if destination.stow_url else _webhook, client, str(destination.url))
        except httpx.HTTPError as error:
            raise sender.UnreachableError(f"it does not answer: {error or type(error).__name__}") from error


def _webhook(client: httpx.Client, url: str, path: Path) -> Answer:
    body = path.read_bytes()
    headers = {"Content-Type": "application/json", "Idempotency-Key": hashlib.sha256(body).hexdigest()}
    response = client.post(url, content=body, headers=headers)
    return Answer(Outcome.STORED) if response.is_success else _not_taken(response)


def stow_endpoint(url: str) -> str:
    """People give the DICOMweb root, or the resource itself."""
    return f"{url.rstrip('/').removesuffix('/studies')}/studies"


def _stow(client: httpx.Client, url: str, path: Path) -> Answer:
    """PS3.18 10.5, one object to a request, so that each has its own outcome."""
    boundary = secrets.token_hex(16)
    body = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode() + path.read_bytes()
    kind = f'multipart/related; type="application/dicom"; boundary={boundary}'
    response = client.post(
        stow_endpoint(url),
        content=body + f"\r\n--{boundary}--\r\n".encode(),
        headers={"Content-Type": kind, "Accept": "application/dicom+json"},
    )
    if (reason := _failure_reason(response)) is not None:
        return answer_to(reason)
    if response.status_code == httpx.codes.UNSUPPORTED_MEDIA_TYPE:
        return Answer(Outcome.REFUSED, "it answered with HTTP 415")
    if response.is_success and "html" in response.headers.get("Content-Type", ""):
        return Answer(Outcome.TRY_AGAIN, "it answered with a web page; check stow_url")
    return Answer(Outcome.STORED) if response.is_success else _not_taken(response)


def _failure_reason(response: httpx.Response) -> int | None:
    try:
        return int(response.json()[_FAILED_SOP_SEQUENCE]["Value"][0][_FAILURE_REASON]["Value"][0])
    except (ValueError, LookupError, TypeError):
        return None


def _not_taken(response: httpx.Response) -> Answer:
    return Answer(Outcome.TRY_AGAIN, f"it answered with HTTP {response.status_code}")

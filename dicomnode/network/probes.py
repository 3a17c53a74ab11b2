"""Asks a destination whether it would take results, without sending any. Each probe raises NodeError."""

from collections.abc import Collection
from http import HTTPStatus

import httpx
from pydicom.uid import ExplicitVRLittleEndian

from dicomnode.errors import NodeError
from dicomnode.network.negotiation import VERIFICATION
from dicomnode.network.sender import associated, connect
from dicomnode.network.stow import describe_http_status
from dicomnode.network.transports import describe_http_error, http_client, stow_endpoint, tls_towards
from dicomnode.settings.peers import Destination

# A server that offers no search answers with another failure, which is no fault.
_WRONG_PATH_OR_LOGIN = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


def refused_classes(destination: Destination, calling_title: str, sop_classes: Collection[str]) -> set[str]:
    """Those of the classes that a C-STORE destination does not accept."""
    assert destination.address is not None
    kinds = [(sop_class, ExplicitVRLittleEndian) for sop_class in (VERIFICATION, *sop_classes)]
    with associated(destination.address, calling_title, kinds, tls_towards(destination)) as association:
        if VERIFICATION in association.accepted_classes and not association.answers_echo():
            raise NodeError("it does not answer C-ECHO")
        return set(sop_classes) - association.accepted_classes


def probe_http(destination: Destination) -> None:
    """Connects to a webhook. For STOW-RS, a search that matches nothing also proves the path and the login."""
    url = destination.url
    assert url is not None
    if destination.webhook_url:
        host = (url.host or "").strip("[]")
        connect(host, url.port or 0, tls_towards(destination)).close()
        return
    search = {"StudyInstanceUID": "2.25.0"}
    try:
        with http_client(destination) as client, client.stream("GET", stow_endpoint(str(url)), params=search) as reply:
            if reply.status_code in _WRONG_PATH_OR_LOGIN or reply.is_redirect:
                raise NodeError(describe_http_status(reply.status_code))
    except httpx.HTTPError as error:
        raise NodeError(describe_http_error(error)) from error

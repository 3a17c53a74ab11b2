"""Reads the reply to a STOW-RS request (PS3.18 10.5.3 and Annex I).

An object counts as stored only if the reply says so of that very object. A status of 200 alone may come from a proxy.
"""

import contextlib
import email
import json
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import NamedTuple
from xml.etree import ElementTree

from dicomnode.network import statuses
from dicomnode.network.answers import Answer, Outcome, failure_with

_FAILED_SEQUENCE = "00081198"
_STORED_SEQUENCE = "00081199"
_OTHER_FAILURES_SEQUENCE = "0008119A"
_INSTANCE_UID = "00081155"
_FAILURE_REASON = "00081197"
# Azure's DICOM service gives B00E for an object that it has already.
_ALREADY_STORED = (statuses.DUPLICATE, 0xB00E)
_NOT_UNDERSTOOD = (ValueError, LookupError, TypeError, AttributeError, RecursionError, ElementTree.ParseError)
_HTTP_CAUSES = {
    HTTPStatus.UNAUTHORIZED: "it wants a login; check authorization",
    HTTPStatus.FORBIDDEN: "it does not allow this login to do that; check authorization",
    HTTPStatus.NOT_FOUND: "it does not know this path; check the URL",
    HTTPStatus.CONFLICT: "it did not store the object, and gave no reason",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "it takes no object of this size",
    HTTPStatus.UNSUPPORTED_MEDIA_TYPE: "it does not accept this kind of content",
    HTTPStatus.TOO_MANY_REQUESTS: "it is too busy",
    HTTPStatus.BAD_GATEWAY: "a proxy in front of it got no valid answer",
    HTTPStatus.SERVICE_UNAVAILABLE: "it is out of service or too busy",
    HTTPStatus.GATEWAY_TIMEOUT: "a proxy in front of it got no answer in time",
    HTTPStatus.INSUFFICIENT_STORAGE: "it is out of disk space",
}

_Item = dict[str, str]
"""The first value of each attribute in an item of a sequence, by its tag."""


class Reply(NamedTuple):
    """What an HTTP server answered."""

    status: int
    content_type: str
    body: bytes

    @property
    def is_success(self) -> bool:
        """Whether its status is 2xx."""
        return self.status // 100 == 2


@dataclass
class _Lists:
    """The sequences of a Store Instances Response."""

    stored: list[_Item] = field(default_factory=list)
    failed: list[_Item] = field(default_factory=list)

    def add(self, tag: str, items: list[_Item]) -> None:
        if tag.upper() == _STORED_SEQUENCE:
            self.stored += items
        elif tag.upper() in (_FAILED_SEQUENCE, _OTHER_FAILURES_SEQUENCE):
            self.failed += items


def describe_http_status(status: int) -> str:
    """The meaning of an HTTP status that is no success, with its number."""
    if status // 100 == 3:
        return f"it redirects, which the node never follows; check the URL (HTTP {status})"
    general = "it failed while processing the request; see its log" if status >= 500 else "it rejected the request"
    return f"{_HTTP_CAUSES.get(status, general)} (HTTP {status})"  # type: ignore[call-overload]


def http_failure(status: int) -> Answer:
    """Behind a proxy that gave up, the server may still have taken the request."""
    is_unknown = status in (HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)
    return Answer(Outcome.UNCONFIRMED if is_unknown else Outcome.TRY_AGAIN, describe_http_status(status))


def answer_to_stow(reply: Reply, sop_instance_uid: str) -> Answer:
    """The outcome for the one object of a request."""
    lists = _read_lists(reply)
    if lists.failed:
        return _failure(lists.failed, sop_instance_uid)
    if reply.status == HTTPStatus.UNSUPPORTED_MEDIA_TYPE:
        return Answer(Outcome.REFUSED, describe_http_status(reply.status))
    if not reply.is_success:
        return http_failure(reply.status)
    if any(item.get(_INSTANCE_UID) == sop_instance_uid for item in lists.stored):
        return Answer(Outcome.STORED)
    if "html" in reply.content_type.lower():
        return Answer(Outcome.TRY_AGAIN, "it answered with a web page; check stow_url")
    return Answer(Outcome.UNCONFIRMED, f"its reply does not list the object as stored (HTTP {reply.status})")


def _failure(items: list[_Item], sop_instance_uid: str) -> Answer:
    """Whatever is listed as a failure is one, even under a code that C-STORE would count as a warning."""
    for item in items:
        reason = item.get(_FAILURE_REASON, "")
        if not reason.isdecimal() or len(reason) > 5:
            return Answer(Outcome.TRY_AGAIN, "it did not store the object, and gave no reason")
        if int(reason) not in _ALREADY_STORED or item.get(_INSTANCE_UID, sop_instance_uid) != sop_instance_uid:
            answer = failure_with(int(reason))
            return answer._replace(detail=f"it did not store the object: {answer.detail}")
    return Answer(Outcome.STORED, statuses.describe_status(statuses.DUPLICATE), statuses.DUPLICATE)


def _read_lists(reply: Reply) -> _Lists:
    """The body decides its own format, as servers often label it wrongly. One that is not understood lists nothing."""
    with contextlib.suppress(*_NOT_UNDERSTOOD):
        body = _first_part(reply).removeprefix(b"\xef\xbb\xbf").strip()
        return _from_xml(body) if body.startswith(b"<") else _from_json(body)
    return _Lists()


def _first_part(reply: Reply) -> bytes:
    if not reply.content_type.lower().startswith("multipart/"):
        return reply.body
    message = email.message_from_bytes(f"Content-Type: {reply.content_type}\r\n\r\n".encode() + reply.body)
    contents = [part.get_payload(decode=True) for part in message.walk()]
    return next((content for content in contents if isinstance(content, bytes)), b"")


def _from_json(body: bytes) -> _Lists:
    """Some servers wrap the one data set in an array."""
    content = json.loads(body)
    lists = _Lists()
    for data_set in content if isinstance(content, list) else [content]:
        for tag, attribute in data_set.items():
            items = [value for value in attribute.get("Value") or [] if isinstance(value, dict)]
            lists.add(tag, [_json_item(item) for item in items])
    return lists


def _json_item(item: dict[str, dict[str, list[object]]]) -> _Item:
    return {tag: _trimmed(str(attribute["Value"][0])) for tag, attribute in item.items() if attribute.get("Value")}


def _from_xml(body: bytes) -> _Lists:
    """The Native DICOM Model of PS3.19, with or without its namespace."""
    if b"<!DOCTYPE" in body:
        raise ValueError("it could define entities")
    lists = _Lists()
    for attribute in ElementTree.fromstring(body).iterfind("{*}DicomAttribute"):
        lists.add(attribute.get("tag", ""), [_xml_item(item) for item in attribute.iterfind("{*}Item")])
    return lists


def _xml_item(item: ElementTree.Element) -> _Item:
    attributes = item.iterfind("{*}DicomAttribute")
    return {attribute.get("tag", ""): _trimmed(attribute.findtext("{*}Value", "")) for attribute in attributes}


def _trimmed(value: str) -> str:
    return value.strip().rstrip("\0")

"""Pages from templates. Everything that goes into one is escaped."""

import io
import secrets
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from fastapi import HTTPException, Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader

from dicomnode.node.reading.drafts import number_text
from dicomnode.web.guards import gate_of

if TYPE_CHECKING:
    from PIL.Image import Image

STATIC_PATH = f"/static/{secrets.token_hex(4)}"
"""It is new at each start, so browsers may keep the scripts, and still never run those of an older release."""


def _local_time(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC).astimezone():%Y-%m-%d %H:%M:%S}"


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def _date(dicom_date: str) -> str:
    if len(dicom_date) != 8:
        return dicom_date
    return f"{dicom_date[:4]}-{dicom_date[4:6]}-{dicom_date[6:]}"


def _person(dicom_name: str) -> str:
    return ", ".join(part for part in dicom_name.split("^") if part)


def _words(name: str) -> str:
    return name.replace("_", " ")


def sentence(message: str) -> str:
    """A message of the node, with a capital letter and a full stop."""
    ending = "" if message.endswith((".", "?")) else "."
    return f"{message[:1].upper()}{message[1:]}{ending}"


_TEMPLATES = Environment(loader=PackageLoader("dicomnode.web"), autoescape=True, trim_blocks=True, lstrip_blocks=True)
_TEMPLATES.filters |= {
    "time": _local_time,
    "duration": _duration,
    "date": _date,
    "words": _words,
    "person": _person,
    "sentence": sentence,
    "number": number_text,
}


def fragment(request: Request, template: str, **values: object) -> str:
    """A part of a page, for a visitor who is signed in."""
    gate = gate_of(request)
    shared = {"static": STATIC_PATH, "token": gate.token(gate.cookie(request)), "visitor": gate.visitor(request)}
    return _TEMPLATES.get_template(template).render(shared | values)


def page(request: Request, template: str, status: int = 200, **values: object) -> HTMLResponse:
    """A whole page. A browser without a cookie gets one, to which the page's forms are tied."""
    gate = gate_of(request)
    cookie = gate.cookie(request) or gate.sessions.new_cookie()
    response = HTMLResponse(fragment(request, template, **values, token=gate.token(cookie)), status)
    if not gate.cookie(request):
        gate.set_cookie(response, cookie, lifetime_s=None)
    return response


def as_png(picture: "Image | None") -> Response:
    """A picture as an answer, or 404 where the pipeline draws none."""
    if picture is None:
        raise HTTPException(404, "There is no such picture.")
    buffer = io.BytesIO()
    picture.save(buffer, "PNG", compress_level=1)
    return Response(buffer.getvalue(), media_type="image/png")

"""Pages from templates. Everything that goes into one is escaped."""

from datetime import UTC, datetime
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader

from dicomnode.web.guards import form_token


def _local_time(moment: float | str | None) -> str:
    if moment is None:
        return ""
    at = datetime.fromisoformat(moment) if isinstance(moment, str) else datetime.fromtimestamp(moment, UTC)
    return f"{at.astimezone():%Y-%m-%d %H:%M:%S}"


def _duration(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


_TEMPLATES = Environment(loader=PackageLoader("dicomnode.web"), autoescape=True, trim_blocks=True, lstrip_blocks=True)
_TEMPLATES.filters |= {
    "time": _local_time,
    "duration": _duration,
    "words": lambda name: name.replace("_", " "),
    "person": lambda name: ", ".join(filter(None, name.split("^"))),
}


def page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    shared = {
        "token": form_token(request),
        "user": request.session.get("user"),
        "notice": request.session.pop("notice", None),
    }
    return HTMLResponse(_TEMPLATES.get_template(template).render(shared | values), status)

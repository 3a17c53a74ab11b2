"""What every request must pass: the Host header, a session, and proof that it comes from our own page."""

import ipaddress
import secrets
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request, Response

from dicomnode.settings.web import Web
from dicomnode.web.sessions import Sessions, Visitor

MAX_FORM_BYTES = 1 << 15
MAX_JSON_BYTES = 4 << 20
TOKEN_HEADER = "X-Page-Token"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class SignInNeededError(Exception):
    """The request has no open session."""


@dataclass(frozen=True)
class Gate:
    """Ties sessions to the cookies of requests."""

    sessions: Sessions
    over_tls: bool

    def cookie_name(self, purpose: str) -> str:
        """Browsers share cookies between ports, so each node names its own."""
        return f"dicomnode-{purpose}-{self.sessions.sign('cookie name', '')[:8]}"

    def cookie(self, request: Request, purpose: str = "session") -> str:
        return request.cookies.get(self.cookie_name(purpose), "")

    def set_cookie(self, response: Response, value: str, lifetime_s: int | None, purpose: str = "session") -> None:
        name = self.cookie_name(purpose)
        response.set_cookie(name, value, max_age=lifetime_s, secure=self.over_tls, httponly=True, samesite="lax")

    def visitor(self, request: Request) -> Visitor | None:
        return self.sessions.visitor(self.cookie(request))

    def token(self, cookie: str) -> str:
        """What a form or a script sends to show that it was served to this browser."""
        return self.sessions.sign("form", cookie)


def gate_of(request: Request) -> Gate:
    """The gate of the application that has this request."""
    gate: Gate = request.app.state.gate
    return gate


def is_our_host(header: str, web: Web) -> bool:
    """Another site can point its own name at this machine, but it cannot pass itself off as a bare address."""
    if "@" in header:
        return False
    try:
        host = urlsplit(f"//{header}").hostname or ""
        if host not in ("localhost", *web.hosts):
            ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


async def signed_in(request: Request) -> Visitor:
    """The visitor. Raises SignInNeededError where there is none."""
    visitor = gate_of(request).visitor(request)
    if visitor is None:
        raise SignInNeededError
    return visitor


SignedIn = Annotated[Visitor, Depends(signed_in)]


async def _own_form(request: Request) -> dict[str, str]:
    _check_origin_and_size(request, MAX_FORM_BYTES)
    fields = await request.form(max_files=0)
    form = {name: value for name, value in fields.items() if isinstance(value, str)}
    _check_token(request, form.get("token", ""))
    return form


async def _own_json(request: Request) -> bytes:
    _check_origin_and_size(request, MAX_JSON_BYTES)
    _check_token(request, request.headers.get(TOKEN_HEADER, ""))
    return await request.body()


Form = Annotated[dict[str, str], Depends(_own_form)]
JsonBody = Annotated[bytes, Depends(_own_json)]


def _check_origin_and_size(request: Request, max_bytes: int) -> None:
    origin = request.headers.get("origin")
    if origin is not None and origin.partition("://")[2] != request.headers["host"]:
        raise HTTPException(403, "This request came from another site.")
    length = request.headers.get("content-length", "")
    if not length.isdecimal() or int(length) > max_bytes or "transfer-encoding" in request.headers:
        raise HTTPException(413, f"This request may have at most {max_bytes >> 10} kB.")


def _check_token(request: Request, token: str) -> None:
    gate = gate_of(request)
    cookie = gate.cookie(request)
    if not cookie or not secrets.compare_digest(token.encode(errors="replace"), gate.token(cookie).encode()):
        raise HTTPException(403, "This page is out of date, or from another site. Reload it and try again.")

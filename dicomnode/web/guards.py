"""What every request must pass: the Host header, a login where there are any, and proof that a form is our own."""

import ipaddress
import secrets
import threading
import time
from collections.abc import Mapping
from typing import Annotated
from urllib.parse import urlsplit

from argon2 import PasswordHasher
from argon2.exceptions import InvalidHashError, VerificationError
from fastapi import Depends, HTTPException, Request
from pydantic import SecretStr

from dicomnode.settings.web import Web

MAX_FORM_BYTES = 1 << 15
_MAX_FAILURES, _FAILURES_COUNT_FOR_S = 5, 60
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class LoginNeededError(Exception):
    pass


def is_our_host(header: str, web: Web) -> bool:
    """Another site can point its own name at this machine, but it cannot pass itself off as a bare address."""
    try:
        host = urlsplit(f"//{header}").hostname or ""
        return "@" not in header and (host in ("localhost", *web.hosts) or bool(ipaddress.ip_address(host)))
    except ValueError:
        return False


def form_token(request: Request) -> str:
    return str(request.session.setdefault("token", secrets.token_urlsafe(24)))


async def own_form(request: Request) -> dict[str, str]:
    origin, length = request.headers.get("origin"), request.headers.get("content-length", "")
    if origin is not None and origin.partition("://")[2] != request.headers["host"]:
        raise HTTPException(403, "This request came from another site.")
    if not length.isdecimal() or int(length) > MAX_FORM_BYTES or "transfer-encoding" in request.headers:
        raise HTTPException(413, f"A form has at most {MAX_FORM_BYTES >> 10} kB.")
    form = {name: value for name, value in (await request.form(max_files=0)).items() if isinstance(value, str)}
    if not secrets.compare_digest(form.get("token", "").encode(), form_token(request).encode()):
        raise HTTPException(403, "This form is out of date, or from another site. Reload the page and try again.")
    return form


Form = Annotated[dict[str, str], Depends(own_form)]


class Logins:
    def __init__(self, users: Mapping[str, SecretStr]) -> None:
        self._users = users
        self._failures: list[tuple[float, str]] = []
        # Each check takes 64 MB, so there is one at a time.
        self._lock = threading.Lock()

    def user(self, request: Request) -> str | None:
        """None where the page has no logins."""
        if self._users and request.session.get("user") not in self._users:
            raise LoginNeededError
        return request.session.get("user")

    def check(self, name: str, password: str, address: str) -> bool:
        with self._lock:
            now = time.monotonic()
            self._failures = [(at, origin) for at, origin in self._failures if now - at < _FAILURES_COUNT_FOR_S]
            if sum(origin == address for _, origin in self._failures) >= _MAX_FAILURES:
                raise HTTPException(429, "Too many failed logins. Wait a minute.")
            # An unknown name takes as long as a wrong password.
            hashed = self._users.get(name) or next(iter(self._users.values()))
            try:
                passed = PasswordHasher().verify(hashed.get_secret_value(), password) and name in self._users
            except (VerificationError, InvalidHashError):
                passed = False
            self._failures += [] if passed else [(now, address)]
            return passed

"""The ways in and out: a login where there are any, and else the link of `dicomnode open`."""

import logging
import secrets
from urllib.parse import quote

import anyio.to_thread
from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from dicomnode.node.context import NodeContext
from dicomnode.node.reading.logins import record_login
from dicomnode.web.guards import Form, Gate, gate_of
from dicomnode.web.passwords import Passwords, TooManyFailuresError
from dicomnode.web.rendering import page
from dicomnode.web.secret import is_valid_key

_KNOWN_BROWSER_S = 365 * 24 * 3600
_OUR_PAGES = ("/studies/", "/accession/", "/?")
_BAD_LINK = "This link is too old, or belongs to another node."

log = logging.getLogger(__name__)


def ask_to_sign_in(request: Request, has_logins: bool) -> Response:
    """The answer to a request without a session. The page that was wanted opens afterwards."""
    wanted = _address_as_sent(request) if request.method == "GET" else "/"
    if has_logins:
        return RedirectResponse(f"/login?next={quote(wanted, safe='')}", 303)
    return page(request, "locked.html", 401, next=wanted)


def sign_in_routes(node: NodeContext) -> APIRouter:
    """Logging in or following a link, whichever the settings ask for, and logging out."""
    router = _login_routes(node) if node.settings.web.users else _link_routes()

    @router.post("/logout")
    def log_out(request: Request, form: Form) -> Response:
        gate = gate_of(request)
        gate.sessions.end(gate.cookie(request))
        response = RedirectResponse("/login" if node.settings.web.users else "/", 303)
        gate.set_cookie(response, "", lifetime_s=0)
        return response

    return router


def _link_routes() -> APIRouter:
    router = APIRouter()

    def let_in(request: Request, key: str, wanted: str) -> Response:
        if is_valid_key(gate_of(request).sessions.secret, key):
            return _with_new_session(request, None, wanted)
        if gate_of(request).visitor(request):
            return _redirect_to(wanted)
        return page(request, "locked.html", 401, next=wanted, fault=_BAD_LINK)

    @router.get("/open")
    def follow_link(request: Request, key: str = "") -> Response:
        return let_in(request, key, "/")

    @router.post("/open")
    def paste_link(request: Request, form: Form) -> Response:
        key = form.get("link", "").strip().rpartition("key=")[2]
        return let_in(request, key, form.get("next", ""))

    return router


def _login_routes(node: NodeContext) -> APIRouter:
    router = APIRouter()
    passwords = Passwords(node.settings.web.users, node.clock)
    # Each check takes 64 MB. Those that wait hold no thread, so readers who are signed in are not slowed down.
    one_at_a_time = anyio.CapacityLimiter(1)

    @router.get("/login")
    def ask(request: Request) -> Response:
        return page(request, "login.html", next=request.query_params.get("next", "/"))

    @router.post("/login")
    async def log_in(request: Request, form: Form) -> Response:
        return await anyio.to_thread.run_sync(check_and_let_in, request, form, limiter=one_at_a_time)

    def check_and_let_in(request: Request, form: dict[str, str]) -> Response:
        gate = gate_of(request)
        name = form.get("name", "").strip()
        wanted = form.get("next", "")
        address = request.client.host if request.client else ""
        origin = _known_browser(gate, request, name) or address
        try:
            is_right = passwords.check(name, form.get("password", ""), origin)
        except TooManyFailuresError:
            fault = "Too many failed logins under this name. Wait a minute."
            return page(request, "login.html", 429, next=wanted, fault=fault)
        if not is_right:
            log.warning("A login from %s failed", address)
            return page(request, "login.html", 401, next=wanted, fault="The name or the password is wrong.")
        record_login(node, name, address)
        response = _with_new_session(request, name, wanted)
        _mark_browser(gate, response, name)
        return response

    return router


def _with_new_session(request: Request, login: str | None, wanted: str) -> Response:
    gate = gate_of(request)
    gate.sessions.end(gate.cookie(request))
    response = _redirect_to(wanted)
    gate.set_cookie(response, gate.sessions.start(login), gate.sessions.lifetime_s)
    return response


def _redirect_to(wanted: str) -> Response:
    return RedirectResponse(wanted if wanted.startswith(_OUR_PAGES) else "/", 303)


def _address_as_sent(request: Request) -> str:
    """Still percent-encoded, so that a ?, # or % in an accession number stays a part of it."""
    path: str = request.scope["raw_path"].decode("latin-1")
    query: str = request.scope["query_string"].decode("latin-1")
    return f"{path}?{query}" if query else path


def _mark_browser(gate: Gate, response: Response, name: str) -> None:
    """A marked browser has failures of its own, so nobody can lock its user out by guessing under that name."""
    browser = secrets.token_hex(8)
    mark = f"{browser}.{gate.sessions.sign('browser', f'{browser} {name}')}"
    gate.set_cookie(response, mark, _KNOWN_BROWSER_S, purpose="browser")


def _known_browser(gate: Gate, request: Request, name: str) -> str | None:
    browser, _, signature = gate.cookie(request, "browser").partition(".")
    expected = gate.sessions.sign("browser", f"{browser} {name}")
    return browser if secrets.compare_digest(signature.encode(errors="replace"), expected.encode()) else None

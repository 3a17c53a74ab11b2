"""Puts the page together: guards, logins, health and metrics."""

import logging
import secrets
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import quote

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.middleware.sessions import SessionMiddleware

from dicomnode.errors import where_it_failed
from dicomnode.node import metrics
from dicomnode.node.context import NodeContext
from dicomnode.node.storage import records
from dicomnode.node.storage.records import AuditEvent
from dicomnode.web import guards
from dicomnode.web.guards import Form
from dicomnode.web.rendering import page
from dicomnode.web.studies import study_routes

_SESSION_S = 8 * 3600


log = logging.getLogger(__name__)


def create_app(node: NodeContext, faults: Callable[[], list[str]]) -> FastAPI:
    web, app = node.settings.web, FastAPI(openapi_url=None, redirect_slashes=False)
    logins, registry = guards.Logins(web.users), metrics.registry(node)
    # A new key at each start, so a restart after a change of [web.users] logs everyone out.
    key, over_tls = secrets.token_hex(32), bool(web.tls or web.hosts)
    app.add_middleware(
        SessionMiddleware, secret_key=key, session_cookie="dicomnode", max_age=_SESSION_S, https_only=over_tls
    )

    @app.middleware("http")
    async def guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        response: Response = PlainTextResponse("Unknown host. List this name under hosts in [web].\n", 400)
        try:
            if guards.is_our_host(request.headers.get("host", ""), web):
                response = await call_next(request)
        except Exception as error:  # noqa: BLE001 - its text could quote a header, so it must not reach the log
            log.error("A page failed: %s", where_it_failed(error))
            response = PlainTextResponse("The page failed. The node's log says where.\n", 500)
        response.headers.update(guards.HEADERS)
        return response

    @app.exception_handler(guards.LoginNeededError)
    def to_login(request: Request, error: Exception) -> Response:
        wanted = f"{quote(request.url.path)}?{request.url.query}".rstrip("?") if request.method == "GET" else "/"
        return RedirectResponse(f"/login?next={quote(wanted, safe='')}", 303)

    @app.exception_handler(HTTPException)
    @app.exception_handler(RequestValidationError)
    def refused(request: Request, error: Exception) -> Response:
        status, text = (error.status_code, error.detail) if isinstance(error, HTTPException) else (404, "Not Found")
        return page(request, "message.html", status, message=text)

    @app.get("/healthz")
    def alive() -> Response:
        return PlainTextResponse("ok\n")

    @app.get("/readyz")
    def ready() -> Response:
        found = faults()
        return PlainTextResponse("\n".join(found or ["ok"]) + "\n", 503 if found else 200)

    @app.get("/metrics")
    def scrape() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    if web.users:
        app.include_router(_login_routes(node, logins))
    app.include_router(study_routes(node, logins))
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    return app


def _login_routes(node: NodeContext, logins: guards.Logins) -> APIRouter:
    router = APIRouter()

    @router.get("/login")
    def ask(request: Request) -> Response:
        return page(request, "login.html", next=request.query_params.get("next", "/"))

    @router.post("/login")
    def log_in(request: Request, form: Form) -> Response:
        name, wanted = form.get("name", "").strip(), form.get("next", "")
        address = request.client.host if request.client else ""
        if not logins.check(name, form.get("password", ""), address):
            log.warning("A login from %s failed", address)
            return page(request, "login.html", 401, next=wanted, fault="The name or the password is wrong.")
        request.session.clear()
        request.session["user"] = name
        with node.engine.begin() as connection:
            records.record(connection, node.clock(), None, AuditEvent.LOGGED_IN, name, address=address)
        is_ours = wanted.startswith(("/studies/", "/accession/", "/?"))
        return RedirectResponse(wanted if is_ours else "/", 303)

    @router.post("/logout")
    def log_out(request: Request, form: Form) -> Response:
        request.session.clear()
        return RedirectResponse("/login", 303)

    return router

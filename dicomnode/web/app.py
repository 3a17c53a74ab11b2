"""Puts the page together: guards, signing in, studies, health and metrics."""

import logging
from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from dicomnode.errors import NodeError, where_it_failed
from dicomnode.node import metrics
from dicomnode.node.context import NodeContext
from dicomnode.node.reading.case import NoSuchStudyError
from dicomnode.node.reading.reading_room import AnalysisReplacedError, DraftChangedError, NameNeededError, ReadingRoom
from dicomnode.web import guards
from dicomnode.web.reading import reading_routes
from dicomnode.web.rendering import STATIC_PATH, page, sentence
from dicomnode.web.sessions import Sessions
from dicomnode.web.sign_in import ask_to_sign_in, sign_in_routes
from dicomnode.web.studies import study_routes
from dicomnode.web.worklist import worklist_routes

# The refusals that the page's scripts react to.
_KINDS: dict[type[NodeError], str] = {
    AnalysisReplacedError: "analysis_replaced",
    DraftChangedError: "draft_changed",
    NameNeededError: "name_needed",
}

log = logging.getLogger(__name__)


def create_app(node: NodeContext, faults: Callable[[], list[str]]) -> FastAPI:
    """`faults` says, in words, why the node is not ready."""
    web = node.settings.web
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    sessions = Sessions(node.settings.data_dir, web.users, node.clock)
    app.state.gate = guards.Gate(sessions, over_tls=bool(web.tls or web.hosts))

    @app.middleware("http")
    async def guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        response: Response = PlainTextResponse("Unknown host. List this name under hosts in [web].\n", 400)
        try:
            if guards.is_our_host(request.headers.get("host", ""), web):
                response = await call_next(request)
        except Exception as error:  # noqa: BLE001 - its text could quote a header, so it must not reach the log
            log.error("A page failed: %s", where_it_failed(error))
            response = _refusal(request, 500, "The page failed. The node's log says where.")
        response.headers.update(guards.HEADERS)
        if response.status_code == 200 and request.scope["raw_path"].startswith(STATIC_PATH.encode()):
            response.headers["Cache-Control"] = "private, max-age=86400, immutable"
        return response

    @app.exception_handler(guards.SignInNeededError)
    def not_signed_in(request: Request, error: Exception) -> Response:
        if _is_from_script(request):
            return _refusal(request, 401, "You are no longer signed in.")
        return ask_to_sign_in(request, has_logins=bool(web.users))

    @app.exception_handler(HTTPException)
    def refused(request: Request, error: HTTPException) -> Response:
        return _refusal(request, error.status_code, error.detail)

    @app.exception_handler(NodeError)
    def not_done(request: Request, error: NodeError) -> Response:
        status = 404 if isinstance(error, NoSuchStudyError) else 409
        return _refusal(request, status, sentence(str(error)), _KINDS.get(type(error)))

    @app.exception_handler(RequestValidationError)
    def not_an_address(request: Request, error: Exception) -> Response:
        return _refusal(request, 404, "There is no such page.")

    app.include_router(_health_routes(node, faults))
    app.include_router(sign_in_routes(node))
    room = ReadingRoom(node)
    for router in (worklist_routes(node), study_routes(node, room), reading_routes(node, room)):
        app.include_router(router, dependencies=[Depends(guards.signed_in)])
    app.mount(STATIC_PATH, StaticFiles(directory=Path(__file__).with_name("static")))
    return app


def _is_from_script(request: Request) -> bool:
    return guards.TOKEN_HEADER in request.headers


def _refusal(request: Request, status: int, message: str, kind: str | None = None) -> Response:
    if _is_from_script(request):
        return JSONResponse({"message": message, "kind": kind}, status)
    return page(request, "message.html", status, message=message)


def _health_routes(node: NodeContext, faults: Callable[[], list[str]]) -> APIRouter:
    """These hold no patient identity, so they need no session."""
    router = APIRouter()
    registry = metrics.registry(node)

    @router.get("/healthz")
    def alive() -> Response:
        return PlainTextResponse("ok\n")

    @router.get("/readyz")
    def ready() -> Response:
        found = faults()
        return PlainTextResponse("\n".join(found or ["ok"]) + "\n", 503 if found else 200)

    @router.get("/metrics")
    def scrape() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return router

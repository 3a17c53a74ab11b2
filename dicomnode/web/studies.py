"""The pages of studies, their pictures, and what a reader can do there."""

import io
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import sqlalchemy as sa
from fastapi import APIRouter, HTTPException, Path, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import ValidationError

from dicomnode.clinical import Clinical, Review, parse_psa
from dicomnode.errors import NodeError
from dicomnode.node.admin import status
from dicomnode.node.admin.actions import Actions
from dicomnode.node.admin.audit import write_decisions
from dicomnode.node.admin.status import Shown
from dicomnode.node.context import NodeContext
from dicomnode.node.storage.tables import studies
from dicomnode.system.tables import ENCODING
from dicomnode.web.guards import Form, SignedIn
from dicomnode.web.rendering import page
from dicomnode.web.study_page import StudyPages

if TYPE_CHECKING:
    from PIL.Image import Image

_PAGE_SIZE = 50

Id = Annotated[int, Path(ge=0, lt=2**31)]


def study_routes(node: NodeContext) -> APIRouter:
    router, pages = APIRouter(), StudyPages(node)

    def listing(request: Request, select: Callable[[sa.Connection], Any], **values: Any) -> Response:
        with node.engine.connect() as connection:
            rows = select(connection)
            shown = zip(rows, status.described(connection, rows[:_PAGE_SIZE]), strict=False)
            values |= {"rows": list(shown), "more": len(rows) > _PAGE_SIZE, "held": status.count_held(connection)}
        return page(request, "studies.html", **values)

    @router.get("/")
    def all_studies(
        request: Request,
        q: str = "",
        show: Shown = Shown.ALL,
        number: Annotated[int, Query(alias="page", ge=1, lt=10**6)] = 1,
    ) -> Response:
        search, offset = q[:200].replace("\0", ""), (number - 1) * _PAGE_SIZE
        return listing(
            request,
            lambda connection: status.latest_studies(connection, _PAGE_SIZE + 1, show, search, offset),
            q=search,
            show=show,
            number=number,
        )

    @router.get("/accession/{accession:path}")
    def by_accession(request: Request, accession: str) -> Response:
        own = sa.select(studies).where(
            studies.c.accession_number == accession.replace("\0", "").strip(), ~studies.c.replay
        )
        with node.engine.connect() as connection:
            rows = (
                connection.execute(own.order_by(studies.c.id.desc()).limit(_PAGE_SIZE)).all()
                if accession.strip()
                else []
            )
        if not rows:
            raise HTTPException(404, f"No study has the accession number {accession[:64]}.")
        if len(rows) == 1:
            return RedirectResponse(f"/studies/{rows[0].id}", 303)
        return listing(request, lambda connection: rows, q=accession, show=Shown.ALL, number=1)

    @router.get("/studies/{study_id}")
    def one_study(request: Request, study_id: Id) -> Response:
        return page(request, "study.html", **pages.values(study_id))

    @router.post("/studies/{study_id}/{action}")
    def act(request: Request, study_id: Id, action: str, visitor: SignedIn, form: Form) -> Response:
        values, user = pages.values(study_id), visitor.login
        name = user or " ".join(form.get("reviewer", "").split())[:64]
        actions = Actions(node, study_id, name or "web page")
        steps: dict[str, Callable[[], str]] = {
            "resend": actions.resend,
            "rerun": actions.rerun,
            "withdraw": lambda: (
                "Withdrawn." + (" What was already sent is listed below." if actions.withdraw() else "")
            ),
            "save": lambda: actions.amend(_seen(form), _clinical(form), releasing=False),
            "release": lambda: actions.amend(_seen(form), _clinical(form, _review(form, values, name)), releasing=True),
        }
        if action not in steps:
            raise HTTPException(404)
        try:
            steps[action]()
        except NodeError as error:
            return page(
                request, "study.html", 409, **values | {"refresh": False}, refusal=str(error), typed=form, reviewer=name
            )
        return RedirectResponse(f"/studies/{study_id}", 303)

    @router.get("/results/{result_id}/summary.png")
    def summary(result_id: Id) -> Response:
        result = pages.result(result_id)
        return _png(node.pipeline.summary(pages.findings(result, reviewed=True), result.revision))

    @router.get("/results/{result_id}/slices/{index}.png")
    def one_slice(result_id: Id, index: Id) -> Response:
        slices = node.pipeline.slices(pages.findings(pages.result(result_id), reviewed=False))
        return _png(slices.draw(index) if slices and index < slices.count else None)

    @router.get("/decisions.csv")
    def decisions() -> Response:
        text = io.StringIO()
        write_decisions(node.engine, text)
        return Response(text.getvalue().encode(ENCODING), media_type="text/csv; charset=utf-8")

    return router


def _seen(form: dict[str, str]) -> int:
    return int(text) if (text := form.get("result", "")).isdecimal() and len(text) < 10 else -1


def _clinical(form: dict[str, str], review: Review | None = None) -> Clinical:
    return Clinical(psa_ng_ml=parse_psa(form.get("psa", "")), treated="treated" in form, review=review)


def _review(form: dict[str, str], shown: dict[str, Any], reviewer: str) -> Review:
    """Nothing is accepted by default. A treated gland has no findings to decide on."""
    items = [] if "treated" in form else shown.get("items", [])
    if any(form.get(f"decision-{item.key}") not in ("accept", "reject") for item in items):
        raise NodeError("accept or reject each finding first")
    try:
        return Review(
            reviewer=reviewer, rejected=tuple(one.key for one in items if form[f"decision-{one.key}"] == "reject")
        )
    except ValidationError as error:
        raise NodeError("give your name, in at most 64 characters and with no backslash") from error


def _png(picture: "Image | None") -> Response:
    if picture is None:
        raise HTTPException(404)
    buffer = io.BytesIO()
    picture.save(buffer, "PNG", compress_level=1)
    return Response(buffer.getvalue(), media_type="image/png")

"""What the viewer and the report ask for. Each address names the analysis, so nothing can land on a newer one."""

from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Path, Request, Response
from pydantic import BaseModel, NonNegativeInt

from dicomnode.errors import UsageError
from dicomnode.node.context import NodeContext
from dicomnode.node.reading.case import MAX_TYPED_CHARACTERS, DraftContent
from dicomnode.node.reading.desk import mark_of
from dicomnode.node.reading.drafts import content_of, with_outlines
from dicomnode.node.reading.earlier import compared_with_earlier
from dicomnode.node.reading.reading_room import ReadingRoom
from dicomnode.node.reading.report import Report
from dicomnode.review import Colour, LayerKind, Outline
from dicomnode.web.guards import JsonBody, SignedIn
from dicomnode.web.rendering import as_png, fragment
from dicomnode.web.requests import NamedRequest, StudyId, parse_body
from dicomnode.web.viewer_data import ViewerDescription, describe_viewer, stored_voxels


class ReleaseRequest(NamedRequest):
    """A request to send the draft that is on screen."""

    version: str
    """Of the draft that was on screen."""


class SaveRequest(ReleaseRequest):
    """A new content for the draft that was on screen."""

    content: DraftContent


class OutlineRequest(BaseModel):
    """A click in a target, and the key of the image that was clicked."""

    voxel: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]
    image: str | None = None


class ShownLayer(BaseModel):
    """An outline for the viewer to draw."""

    key: str
    label: str
    kind: LayerKind
    colour: Colour
    runs: tuple[int, ...]
    editable: bool
    rejected: bool


class ShownItem(BaseModel):
    """Where the viewer finds an item."""

    key: str
    centre: tuple[int, int, int] | None
    slice_index: int | None


class ShownDraft(BaseModel):
    """A draft, measured and rendered."""

    version: str
    stamp: str
    content: DraftContent
    layers: list[ShownLayer]
    items: list[ShownItem]
    html: str


def reading_routes(node: NodeContext, room: ReadingRoom) -> APIRouter:
    """The images of an analysis, its draft, and its release."""
    router = APIRouter(prefix="/studies/{study_id}/analyses/{analysis_key}")

    def open_report(study_id: StudyId, analysis_key: str) -> Report:
        return room.open(study_id, analysis_key)

    opened = Depends(open_report)

    @router.get("/viewer")
    def viewer(report: Annotated[Report, opened]) -> ViewerDescription | None:
        return describe_viewer(report.desk.viewer) if report.desk.viewer else None

    @router.get("/images/{index}")
    def image(report: Annotated[Report, opened], index: Annotated[int, Path(ge=0)]) -> Response:
        images = report.desk.viewer.images if report.desk.viewer else ()
        if index >= len(images):
            raise HTTPException(404, "There is no such image.")
        return Response(stored_voxels(images[index]), media_type="application/octet-stream")

    @router.get("/diagram.png")
    def diagram(report: Annotated[Report, opened], version: str) -> Response:
        if version != report.draft.version:
            raise HTTPException(404, "The draft has changed.")
        return as_png(node.pipeline.diagram(report.measured.findings))

    @router.post("/outline")
    def outline(report: Annotated[Report, opened], body: JsonBody) -> Outline:
        asked = parse_body(OutlineRequest, body)
        shape = report.desk.viewer.grid.shape if report.desk.viewer else (0, 0, 0)
        if any(index >= size for index, size in zip(asked.voxel, shape, strict=True)):
            raise UsageError("this point lies outside the images")
        return node.pipeline.outline_at(report.desk.analysis, asked.voxel, asked.image)

    @router.get("/draft")
    def draft(request: Request, report: Annotated[Report, opened]) -> ShownDraft:
        return _shown(request, node, report)

    @router.get("/draft/start")
    def draft_at_start(report: Annotated[Report, opened]) -> DraftContent:
        start = content_of(report.result.clinical, report.desk)
        content = report.draft.content
        typed = start.typed if report.result.clinical.review else content.typed
        return DraftContent(typed=typed, review=start.review, outlines_seen=content.outlines_seen)

    @router.get("/draft/with-outlines")
    def draft_with_outlines(report: Annotated[Report, opened]) -> DraftContent:
        content = with_outlines(report.case, report.draft.content, report.desk)
        if content is None:
            raise UsageError(report.outlines_fault or "no outlines have arrived")
        return content

    @router.put("/draft")
    def save(request: Request, study_id: StudyId, analysis_key: str, visitor: SignedIn, body: JsonBody) -> ShownDraft:
        asked = parse_body(SaveRequest, body)
        report = room.save(study_id, analysis_key, asked.version, asked.content, asked.name_of(visitor))
        return _shown(request, node, report)

    @router.post("/release")
    def release(study_id: StudyId, analysis_key: str, visitor: SignedIn, body: JsonBody) -> None:
        asked = parse_body(ReleaseRequest, body)
        room.release(study_id, analysis_key, asked.version, asked.name_of(visitor))

    @router.post("/values")
    def send_values(study_id: StudyId, analysis_key: str, visitor: SignedIn, body: JsonBody) -> None:
        asked = parse_body(ReleaseRequest, body)
        room.send_values(study_id, analysis_key, asked.version, asked.name_of(visitor) or "web page")

    return router


def _shown(request: Request, node: NodeContext, report: Report) -> ShownDraft:
    measured = report.measured
    outlines = report.case.outlines
    html = fragment(
        request,
        "report.html",
        report=report,
        fields=node.pipeline.clinical_fields,
        offers=node.pipeline.offered_values(report.desk.analysis),
        earlier=compared_with_earlier(report),
        outlines_mark=mark_of(outlines) if outlines else "",
        max_typed=MAX_TYPED_CHARACTERS,
    )
    layers = [
        ShownLayer(
            key=layer.key,
            label=layer.label,
            kind=layer.kind,
            colour=layer.colour,
            runs=layer.outline.runs,
            editable=layer.editable,
            rejected=layer.rejected,
        )
        for layer in measured.layers
    ]
    items = [ShownItem(key=item.key, centre=item.centre, slice_index=item.slice_index) for item in measured.items]
    return ShownDraft(
        version=report.draft.version,
        stamp=report.stamp,
        content=report.draft.content,
        layers=layers,
        items=items,
        html=html,
    )

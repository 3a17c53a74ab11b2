"""The page of one study, its state for the page to follow, and what an administrator can ask of it."""

import hashlib
from collections.abc import Callable
from enum import StrEnum

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel

from dicomnode.errors import NodeError
from dicomnode.node.admin.actions import Actions
from dicomnode.node.context import NodeContext
from dicomnode.node.reading.case import Case
from dicomnode.node.reading.details import read_details
from dicomnode.node.reading.reading_room import ReadingRoom, describe_change
from dicomnode.node.reading.report import Report
from dicomnode.node.states import DeliveryState
from dicomnode.node.storage.result_folder import LostResultError
from dicomnode.web.guards import JsonBody, SignedIn
from dicomnode.web.rendering import as_png, fragment, page, sentence
from dicomnode.web.requests import NamedRequest, StudyId, parse_body


class Command(StrEnum):
    """What an administrator can ask of a study."""

    RESEND = "resend"
    RERUN = "rerun"
    RETRY = "retry"
    WITHDRAW = "withdraw"
    CONFIRM = "confirm"


class CommandRequest(NamedRequest):
    """A request to carry out a command."""

    study: str
    """The study key of the page from which it was asked."""


class PolledState(BaseModel):
    """What the page of a study polls for."""

    study_key: str
    analysis_key: str
    """Empty where there is no result to show."""
    version: str | None
    change: str | None
    """What to say if the version is not the one on screen."""
    stamp: str | None
    is_busy: bool
    heading: str
    records: str


def study_routes(node: NodeContext, room: ReadingRoom) -> APIRouter:
    """The page of a study, its state, its summary picture and its commands."""
    router = APIRouter(prefix="/studies/{study_id}")

    def open_report(case: Case) -> tuple[Report | None, str | None]:
        """The report, or else why the result's files cannot be read."""
        try:
            report = room.report_of(case)
            if report:
                report.desk.analysis  # noqa: B018 - this reads the file, and checks whose it is
        except LostResultError as error:
            return None, f"the result cannot be shown: {error}"
        return report, None

    def page_values(case: Case, report: Report | None, lost: str | None) -> dict[str, object]:
        details = read_details(node.engine, case.study)
        return {
            "case": case,
            "details": details,
            "summary": details.summary,
            "revisions": {result.id: result.revision for result in case.history},
            "study_key": _study_key(case),
            "analysis_key": report.draft.analysis_key if report else "",
            "lost": lost,
        }

    @router.get("")
    def whole_page(request: Request, study_id: StudyId) -> Response:
        case = room.case(study_id)
        return page(request, "study.html", 200, **page_values(case, *open_report(case)))

    @router.get("/state")
    def state(request: Request, study_id: StudyId) -> PolledState:
        case = room.case(study_id)
        report, lost = open_report(case)
        values = page_values(case, report, lost)
        is_leaving = any(item.state is DeliveryState.PENDING and not item.attempts for item in case.deliveries)
        return PolledState(
            study_key=_study_key(case),
            analysis_key=report.draft.analysis_key if report else "",
            version=report.draft.version if report else None,
            change=sentence(describe_change(report)) if report else None,
            stamp=report.stamp if report else None,
            is_busy=case.is_preparing or is_leaving,
            heading=fragment(request, "heading.html", **values),
            records=fragment(request, "records.html", **values),
        )

    @router.get("/results/{result_key}/summary.png")
    def summary(study_id: StudyId, result_key: str) -> Response:
        report = room.report_of(room.case(study_id))
        if report is None or report.result.key != result_key:
            raise HTTPException(404, "This is not the study's current result.")
        findings = node.pipeline.amend(report.desk.analysis, report.result.clinical)
        return as_png(node.pipeline.summary(findings, report.result.revision))

    @router.post("/{command}")
    def carry_out(study_id: StudyId, command: Command, visitor: SignedIn, body: JsonBody) -> dict[str, str]:
        if not visitor.is_administrator:
            raise HTTPException(403, "Only an administrator may do this.")
        asked = parse_body(CommandRequest, body)
        if asked.study != _study_key(room.case(study_id)):
            raise NodeError("the patient or the study at this address has changed; reload the page")
        actions = Actions(node, study_id, asked.name_of(visitor) or "web page")
        steps: dict[Command, Callable[[], str]] = {
            Command.RESEND: actions.resend,
            Command.RERUN: actions.rerun,
            Command.RETRY: actions.retry,
            Command.CONFIRM: actions.confirm,
            Command.WITHDRAW: lambda: _withdraw(actions),
        }
        return {"message": steps[command]()}

    return router


def _withdraw(actions: Actions) -> str:
    already_sent = actions.withdraw()
    return "Withdrawn. What was already sent is listed below." if already_sent else "Withdrawn."


def _study_key(case: Case) -> str:
    """A rebuilt database gives a study's number to another, so a page that stayed open checks whose it is."""
    study = case.study
    return hashlib.sha256(f"{study.uid} {study.replay} {study.patient_id}".encode()).hexdigest()[:32]

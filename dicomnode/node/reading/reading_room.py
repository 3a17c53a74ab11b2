"""What a reader does with a study's draft: open it, save it and release it."""

from collections.abc import Callable

import sqlalchemy as sa
from pydantic import ValidationError

from dicomnode.errors import NodeError, UsageError
from dicomnode.node.admin.actions import Actions
from dicomnode.node.context import NodeContext
from dicomnode.node.reading.case import MAX_TYPED_CHARACTERS, Case, DraftContent, StoredDraft, store_draft
from dicomnode.node.reading.desk import Desks
from dicomnode.node.reading.drafts import Draft, Origin, current_draft
from dicomnode.node.reading.report import Progress, Report
from dicomnode.node.storage import queries


class AnalysisReplacedError(NodeError):
    """The analysis on the reader's screen is no longer the study's."""


class DraftChangedError(NodeError):
    """The draft on the reader's screen is no longer the node's."""


class NameNeededError(UsageError):
    """A release names its reader."""


class ReadingRoom:
    """Every change names the analysis and the version of the draft that the reader saw, or it is refused."""

    def __init__(self, node: NodeContext) -> None:
        self._node = node
        self._desks = Desks(node)

    def case(self, study_id: int) -> Case:
        with self._node.engine.connect() as connection:
            return Case.read(connection, study_id)

    def report_of(self, case: Case) -> Report | None:
        """None where the study shows no result."""
        result = case.shown
        if result is None:
            return None
        desk = self._desks.of(result)
        return Report(case, result, desk, current_draft(case, result, desk))

    def open(self, study_id: int, analysis_key: str) -> Report:
        return self._report_on(self.case(study_id), analysis_key)

    def save(self, study_id: int, analysis_key: str, version: str, content: DraftContent, reader: str) -> Report:
        """Saving what the node already has is no conflict, so a request whose answer was lost can be repeated."""
        before = self.open(study_id, analysis_key)
        draft = Draft(analysis_key, content, Origin.SAVED)
        if draft.version == before.draft.version:
            return before
        _require_version(before, version)
        if content.review.reviewer is not None:
            raise UsageError("a draft names no reviewer")
        if any(len(text) > MAX_TYPED_CHARACTERS for text in content.typed.values()):
            raise UsageError(f"a value has at most {MAX_TYPED_CHARACTERS} characters")
        # This refuses a draft that does not fit the analysis, before it is stored and could block the page.
        Report(before.case, before.result, before.desk, draft).measured  # noqa: B018
        with self._node.engine.begin() as connection:
            queries.lock_study(connection, study_id)
            self._storing(before, content, reader)(connection)
            case = Case.read(connection, study_id)
        return Report(case, case.shown or before.result, before.desk, draft)

    def release(self, study_id: int, analysis_key: str, version: str, reader: str) -> None:
        """Orders the reader's result. Releasing the same draft again does nothing."""
        report = self.open(study_id, analysis_key)
        _require_version(report, version)
        if report.progress in (Progress.RELEASING, Progress.RELEASED):
            return
        if report.unfinished:
            raise UsageError(report.unfinished[0])
        try:
            clinical = report.signed_by(reader)
        except ValidationError as error:
            raise NameNeededError("give your name, in at most 64 characters and with no backslash") from error
        check = self._storing(report, report.draft.content, reader)
        Actions(self._node, study_id, reader).release(report.result.key, clinical, check)

    def send_values(self, study_id: int, analysis_key: str, version: str, reader: str) -> None:
        """Orders a result with the draft's values and no review. It stays held wherever a review is needed."""
        report = self.open(study_id, analysis_key)
        _require_version(report, version)
        if not report.may_send_values:
            raise UsageError(report.case.obstacle or "values go alone only if they are new, and nothing is reviewed")
        Actions(self._node, study_id, reader).save_values(report.result.key, report.values_alone)

    def _report_on(self, case: Case, analysis_key: str) -> Report:
        if case.shown is None:
            raise AnalysisReplacedError("the result on screen no longer stands")
        if case.shown.analysis_key != analysis_key:
            raise AnalysisReplacedError("the study has a new analysis")
        report = self.report_of(case)
        assert report is not None
        return report

    def _storing(self, on_screen: Report, content: DraftContent, reader: str) -> Callable[[sa.Connection], None]:
        """A step to run while the study is locked. It stores the content if `on_screen` is still the draft."""
        study = on_screen.case.study
        stored = StoredDraft(
            analysis_key=on_screen.draft.analysis_key,
            saved_by=reader,
            saved_at=self._node.clock(),
            content=content,
            patient_id=study.patient_id,
            images_digest=on_screen.desk.images_digest,
        )

        def store(connection: sa.Connection) -> None:
            now = self._report_on(Case.read(connection, study.id), on_screen.draft.analysis_key)
            _require_version(now, on_screen.draft.version)
            store_draft(connection, study.id, stored)

        return store


def describe_change(report: Report) -> str:
    """What to tell a reader whose screen shows another version of this draft."""
    stored = report.case.stored_draft
    if report.draft.origin is Origin.OUTLINES:
        return "outlines from another program have arrived"
    if stored and stored.saved_by:
        return f"{stored.saved_by} has changed this draft in another window"
    return "this draft was changed in another window"


def _require_version(report: Report, version: str) -> None:
    if report.draft.version != version:
        raise DraftChangedError(describe_change(report))

"""Gathers what the page of one study shows."""

import json
from functools import lru_cache
from typing import Any

import sqlalchemy as sa
from fastapi import HTTPException

from dicomnode.clinical import Clinical
from dicomnode.node import release
from dicomnode.node.context import NodeContext
from dicomnode.node.storage import records
from dicomnode.node.storage.result_folder import REPORT, read_analysis
from dicomnode.node.storage.tables import (
    DeliveryState,
    ResultState,
    Row,
    StudyState,
    audit,
    choices,
    deliveries,
    results,
    studies,
)

_JUST_RELEASED_S = 10
_SHOWN_EVENTS = 100


class StudyPages:
    def __init__(self, node: NodeContext) -> None:
        self._node = node
        self._analysis = lru_cache(maxsize=4)(
            lambda result_id: read_analysis(node.pipeline, node.folder.result(result_id))
        )

    def findings(self, result: Row, reviewed: bool) -> Any:
        """Without the review, they hold all that a reader can decide on."""
        if not self._node.folder.result(result.id).exists():
            raise HTTPException(404, "Retention has deleted this result.")
        clinical = Clinical.model_validate(result.clinical | ({} if reviewed else {"review": None}))
        return self._node.pipeline.amend(self._analysis(result.id), clinical)

    def result(self, result_id: int) -> Row:
        with self._node.engine.connect() as connection:
            row = connection.execute(sa.select(results).where(results.c.id == result_id)).first()
        if row is None or row.state != ResultState.PUBLISHED:
            raise HTTPException(404, "There is no such result.")
        return row

    def values(self, study_id: int) -> dict[str, Any]:
        with self._node.engine.connect() as connection:
            if (study := connection.execute(sa.select(studies).where(studies.c.id == study_id)).first()) is None:
                raise HTTPException(404, "There is no such study.")
            history = records.results_of(connection, study_id)
            own = sa.select(deliveries, results.c.revision).join(results).where(results.c.study_id == study_id)
            sent = connection.execute(own.order_by(results.c.id.desc(), deliveries.c.id)).all()
            events = (
                sa.select(audit).where(audit.c.study_id == study_id).order_by(audit.c.id.desc()).limit(_SHOWN_EVENTS)
            )
            values: dict[str, Any] = {
                "series": connection.execute(
                    sa.select(choices.c.series).where(choices.c.study_id == study_id)
                ).scalar(),
                "events": connection.execute(events).all(),
                "already_sent": release.already_sent(connection, study_id) if study.withdrawn_by else [],
            }
        latest, current = history[0] if history else None, records.current_of(history)
        preparing = latest is not None and latest.state == ResultState.QUEUED
        recent = self._node.clock() - _JUST_RELEASED_S
        leaving = any(
            one.state == DeliveryState.PENDING and not one.attempts and one.changed_at > recent for one in sent
        )
        at_rest = not preparing and study.state != StudyState.WAITING
        values |= {
            "study": study,
            "deliveries": sent,
            "held_for": list(dict.fromkeys(one.destination for one in sent if one.state == DeliveryState.HELD)),
            "preparing": preparing,
            "refresh": not at_rest or leaving,
            "fault": latest.fault if latest and latest.state == ResultState.FAILED else None,
            "can_rerun": at_rest and study.kept and study.image_count > 0,
        }
        # With several patients in a study, nothing may suggest whose result it is.
        if current and study.state != StudyState.MIXED_PATIENTS and self._node.folder.result(current.id).exists():
            can_send = at_rest and study.state in (StudyState.ANALYSED, StudyState.NOT_ANALYSED)
            values |= self._of_result(current) | {"can_send": can_send}
        return values

    def _of_result(self, result: Row) -> dict[str, Any]:
        pipeline, findings = self._node.pipeline, self.findings(result, reviewed=False)
        return {
            "result": result,
            "items": pipeline.review_items(findings),
            "slices": pipeline.slices(findings),
            "has_summary": "summary" in result.manifest["files"],
            "report": json.loads((self._node.folder.result(result.id) / REPORT).read_bytes())["text"],
        }

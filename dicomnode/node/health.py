"""What can be wrong with a node as a whole. `/readyz`, the metrics and `doctor` all report these faults."""

from dataclasses import dataclass
from enum import StrEnum

import sqlalchemy as sa

from dicomnode.node.states import DeliveryState, ResultState, StudyState
from dicomnode.node.storage import database
from dicomnode.node.storage.data_folder import DataFolder
from dicomnode.node.storage.tables import deliveries, results, studies
from dicomnode.settings.model import Settings

_GRACE_S = 30
_LONGEST_SLOW_ANALYSIS_S = 3600
# An attempt takes at most a minute or two, and the wait for the next at most one.
_LONGEST_WITHOUT_ATTEMPT_S = 300
_REBUILD = "Stop the node, and restore the data folder from a backup. Or delete index.sqlite*, and it is rebuilt."


class FaultKind(StrEnum):
    """The label of a fault in the metrics."""

    INDEX = "index"
    STALLED = "stalled"
    QUEUE = "queue"
    DISK = "disk"
    ASSOCIATIONS = "associations"


@dataclass(frozen=True)
class Fault:
    """Something that keeps a node from its work."""

    kind: FaultKind
    what: str
    fix: str


def index_deleted(settings: Settings) -> Fault:
    """For an SQLite index that is gone, or is no longer the file that the node has open."""
    return Fault(
        FaultKind.INDEX,
        f"the index {DataFolder(settings.data_dir).database} was deleted or replaced",
        "Stop the node, and restore the data folder from a backup. Or start it again, and it rebuilds the index.",
    )


def index_unusable(settings: Settings, cause: str) -> Fault:
    """For an index that gives errors."""
    fix = "Check the PostgreSQL server and database_url." if settings.database_url else _REBUILD
    return Fault(FaultKind.INDEX, f"the index cannot be used: {cause}", fix)


def index_damage(settings: Settings) -> Fault | None:
    """Reads the whole of an SQLite index, on a connection of its own, so no cache can hide the damage."""
    if settings.database_url:
        return None
    if not DataFolder(settings.data_dir).database.exists():
        return index_deleted(settings)
    engine = database.connect(settings)
    try:
        with engine.connect() as connection:
            verdict = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar_one()
    except sa.exc.DatabaseError as error:
        return index_unusable(settings, database.cause_in_words(error))
    finally:
        engine.dispose()
    return None if verdict == "ok" else index_unusable(settings, "it is corrupt")


def stuck_queues(
    connection: sa.Connection, settings: Settings, now: float, started_at: float, may_be_analysing: bool
) -> list[Fault]:
    """A queue is stuck when it has work, and none of that has moved on for longer than any job may take."""
    fix = "The node's log says why. Restart the node if it does not."
    faults = []
    oldest = sa.select(sa.func.min(results.c.created_at)).where(results.c.state == ResultState.QUEUED)
    queued_at = connection.execute(oldest).scalar()
    limit_s = settings.analysis_timeout_s + _GRACE_S
    # Unless that is set, a slow model may go on for as long as its networks keep finishing.
    if may_be_analysing and "analysis_timeout_s" not in settings.model_fields_set:
        limit_s = _LONGEST_SLOW_ANALYSIS_S
    if queued_at is not None and now - max(queued_at, started_at) > limit_s:
        last_ready_at = connection.execute(sa.select(sa.func.max(results.c.ready_at))).scalar() or 0
        if now - last_ready_at > limit_s:
            faults.append(Fault(FaultKind.QUEUE, f"the queue of analyses has not moved for {limit_s:g} s", fix))
    untried = sa.select(sa.func.min(deliveries.c.changed_at)).select_from(deliveries.join(results).join(studies))
    untried = untried.where(
        deliveries.c.state == DeliveryState.PENDING,
        deliveries.c.detail == "",
        studies.c.state.in_([state for state in StudyState if state.sends]),
        studies.c.closed_at < now - _LONGEST_WITHOUT_ATTEMPT_S,
    )
    untried_since = connection.execute(untried).scalar()
    if untried_since is not None and now - max(untried_since, started_at) > _LONGEST_WITHOUT_ATTEMPT_S:
        what = f"the queue of deliveries has left one untried for {_LONGEST_WITHOUT_ATTEMPT_S} s"
        faults.append(Fault(FaultKind.QUEUE, what, fix))
    return faults

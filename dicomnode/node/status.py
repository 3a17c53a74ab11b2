"""What `dicomnode status` shows. It only reads, so it works beside a running node."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from dicomnode.errors import NodeError
from dicomnode.node.data_folder import DataFolder
from dicomnode.node.index import DeliveryState, ResultState, connect, deliveries, results, studies


def read_status(folder: DataFolder, limit: int) -> dict[str, Any]:
    """Counts, and the latest studies with the deliveries of their newest result."""
    if not folder.database.exists():
        raise NodeError(f"no node has run on {folder.root}; give its data folder with --data-dir or --config")
    engine = connect(folder.database)
    try:
        with engine.connect() as connection:
            counts = connection.execute(sa.select(studies.c.state, sa.func.count()).group_by(studies.c.state))
            pending = sa.select(sa.func.count()).where(deliveries.c.state == DeliveryState.PENDING)
            latest = connection.execute(
                sa.select(studies).order_by(studies.c.last_arrival_at.desc()).limit(limit)
            ).all()
            return {
                "counts": {row[0]: row[1] for row in counts},
                "pending_deliveries": connection.execute(pending).scalar_one(),
                "studies": _described(connection, latest),
            }
    except sa.exc.DatabaseError as error:
        raise NodeError(f"cannot read the database {folder.database}: {error.orig}") from error
    finally:
        engine.dispose()


def _described(connection: sa.Connection, latest: Any) -> list[dict[str, Any]]:
    released = sa.select(results).where(results.c.study_id.in_([row.id for row in latest]))
    released = released.where(results.c.state == ResultState.RELEASED).order_by(results.c.id)
    newest = {row.study_id: row for row in connection.execute(released)}
    sent = defaultdict(list)
    query = sa.select(deliveries).where(deliveries.c.result_id.in_([row.id for row in newest.values()]))
    for row in connection.execute(query.order_by(deliveries.c.id)).mappings():
        sent[row["result_id"]].append(
            {key: row[key] for key in ("destination", "output", "state", "attempts", "detail")}
        )
    return [
        {
            "id": row.id,
            "study_uid": row.uid,
            "accession_number": row.accession_number,
            "caller": row.caller,
            "images": row.image_count,
            "last_arrival": datetime.fromtimestamp(row.last_arrival_at, UTC).isoformat(timespec="seconds"),
            "state": row.state,
            "reason": row.reason,
            "result_id": newest[row.id].id if row.id in newest else None,
            "revision": newest[row.id].revision if row.id in newest else None,
            "deliveries": sent[newest[row.id].id] if row.id in newest else [],
        }
        for row in latest
    ]

"""Format version 2: keys for results, identities over time, what has left the node, drafts and outlines."""

import secrets
from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from alembic import op

from dicomnode.node.storage.search import searchable

revision = "2"
down_revision = "1"

_BIG_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_LONGEST_TEXT = 200
_IDENTITY = ("accession_number", "patient_id", "patient_name")
_STUDIES_AT_ONCE = 500

# A migration sees the rows of its own time, for which the program has no records.
OldRow = dict[str, Any]


def upgrade() -> None:
    _add_columns()
    _add_tables()
    _convert_pulls_and_reruns()
    connection = op.get_bind()
    tables = sa.MetaData()
    tables.reflect(connection, only=["studies", "results", "deliveries", "audit", "identities"])
    highest = connection.execute(sa.text("SELECT max(id) FROM studies")).scalar() or 0
    for first in range(0, highest + 1, _STUDIES_AT_ONCE):
        _convert_studies(connection, tables, first, first + _STUDIES_AT_ONCE - 1)


def _text(name: str, default: str = "") -> sa.Column[str]:
    return sa.Column(name, sa.Text(), nullable=False, server_default=default)


def _count(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.Integer(), nullable=False, server_default="0")


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())


def _study_id() -> sa.Column[int]:
    return sa.Column("study_id", sa.Integer(), sa.ForeignKey("studies.id"), nullable=False)


def _add_columns() -> None:
    added: dict[str, list[sa.Column[Any]]] = {
        "studies": [
            _text("study_date"),
            _flag("warns"),
            sa.Column("rerun_by", sa.Text()),
            sa.Column("settled_through", sa.BigInteger(), nullable=False, server_default="0"),
            sa.Column("pull", sa.Text()),
            _text("archive_title"),
            _flag("archive_names_originator"),
        ],
        "rejections": [sa.Column("identity_digest", sa.Text())],
        "results": [
            _text("key"),
            _text("analysis_key"),
            _text("study_uid"),
            _text("purpose", "analysis"),
            sa.Column("inputs", sa.JSON()),
            sa.Column("findings_json", sa.Text()),
        ],
        "deliveries": [_count("arrived"), _count("offered")],
        "audit": [_text("accession_number"), _text("patient_id")],
    }
    for table, columns in added.items():
        for column in columns:
            op.add_column(table, column)
    op.create_index("ix_studies_patient_id", "studies", ["patient_id"])
    op.create_index("ix_results_key", "results", ["key"])


def _add_tables() -> None:
    op.create_table("identities", _study_id(), *map(_text, _IDENTITY), sa.PrimaryKeyConstraint("study_id", *_IDENTITY))
    op.create_index("ix_identities_accession_number", "identities", ["accession_number"])
    op.create_index("ix_identities_patient_id", "identities", ["patient_id"])
    op.create_table(
        "outlines",
        sa.Column("id", _BIG_ID, sa.ForeignKey("instances.id"), primary_key=True, autoincrement=False),
        _study_id(),
        *map(_text, ("sop_instance_uid", "patient_id", "description", "caller")),
        sa.Column("received_at", sa.Double(), nullable=False),
    )
    op.create_index("ix_outlines_study_id", "outlines", ["study_id"])
    op.create_table(
        "refusals",
        _study_id(),
        _text("sop_instance_uid"),
        _text("reason"),
        sa.PrimaryKeyConstraint("study_id", "sop_instance_uid"),
    )
    op.create_table(
        "drafts",
        _study_id(),
        sa.Column("content", sa.JSON(), nullable=False),
        sa.Column("saved_at", sa.Double(), nullable=False),
        *map(_text, ("analysis_key", "saved_by")),
        sa.PrimaryKeyConstraint("study_id"),
    )
    op.create_table("index_facts", sa.Column("name", sa.Text(), primary_key=True), _text("value"))


def _convert_pulls_and_reruns() -> None:
    op.execute(
        "UPDATE studies SET archive_title = caller, pull = CASE WHEN pull_unfinished THEN 'broken_off' ELSE 'done' END "
        "WHERE pulled_until IS NOT NULL"
    )
    op.drop_column("studies", "pulled_until")
    op.drop_column("studies", "pull_unfinished")
    op.execute(
        "UPDATE studies SET state = 'waiting' WHERE id IN "
        "(SELECT study_id FROM results WHERE state = 'queued' AND requested_by IS NOT NULL AND amends_id IS NULL)"
    )
    op.execute(
        "UPDATE studies SET settled_through = "
        "coalesce((SELECT max(id) FROM instances WHERE study_id = studies.id), 0) WHERE state != 'waiting'"
    )


def _convert_studies(connection: sa.Connection, metadata: sa.MetaData, first: int, last: int) -> None:
    studies, results, deliveries, audit = (
        metadata.tables[name] for name in ("studies", "results", "deliveries", "audit")
    )

    def read(table: sa.Table, condition: sa.ColumnElement[bool], by: str) -> dict[int, list[OldRow]]:
        groups = defaultdict(list)
        for row in connection.execute(sa.select(table).where(condition).order_by(table.c.id)).mappings():
            groups[row[by]].append(dict(row))
        return groups

    def write(table: sa.Table, groups: dict[int, list[OldRow]], *columns: str) -> None:
        rows = [
            {"row": row["id"]} | {name: row[name] for name in columns} for group in groups.values() for row in group
        ]
        if rows:
            connection.execute(sa.update(table).where(table.c.id == sa.bindparam("row")), rows)

    own_results = results.c.study_id.between(first, last)
    study_rows = read(studies, studies.c.id.between(first, last), "id")
    result_rows = read(results, own_results, "study_id")
    delivery_rows = read(
        deliveries, deliveries.c.result_id.in_(sa.select(results.c.id).where(own_results)), "result_id"
    )
    event_rows = read(audit, audit.c.study_id.between(first, last), "study_id")
    identities = []
    for (study,) in study_rows.values():
        history = result_rows[study["id"]]
        events = event_rows[study["id"]]
        _convert_results(study, history, events)
        _convert_events(study, history, events)
        for result in history:
            _count_arrivals(result, delivery_rows[result["id"]], events)
        identities += _gather_identities(study, history)
    write(studies, study_rows, "search")
    write(results, result_rows, "key", "analysis_key", "study_uid", "purpose", "manifest")
    write(deliveries, delivery_rows, "arrived", "offered")
    write(audit, event_rows, "accession_number", "patient_id")
    if identities:
        connection.execute(sa.insert(metadata.tables["identities"]), identities)


def _convert_results(study: OldRow, history: list[OldRow], events: list[OldRow]) -> None:
    by_id = {result["id"]: result for result in history}
    for result in history:
        amended = by_id.get(result["amends_id"])
        result["key"] = secrets.token_hex(16)
        result["analysis_key"] = amended["analysis_key"] if amended else result["key"]
        result["study_uid"] = study["uid"]
        if result["requested_by"]:
            result["purpose"] = "clinical_values" if amended else "rerun"

    # A release wrote its decisions and then `released`, just before it ordered its result.
    decided: list[OldRow] = []
    reviewed = [result for result in history if result["amends_id"] and result["clinical"]["review"]]
    for event in events:
        if event["event"] == "decided":
            decided.append(_decided_item(event["facts"]))
        elif event["event"] == "released":
            for result in reviewed:
                amended = by_id[result["amends_id"]]
                if result["purpose"] != "release" and amended["revision"] == event["facts"]["revision"]:
                    result["purpose"] = "release"
                    result["manifest"] = result["manifest"] and result["manifest"] | {"decisions": decided}
                    break
            decided = []


def _decided_item(facts: OldRow) -> OldRow:
    named = {key: facts[key] for key in ("item", "decision", "models")}
    return named | {"facts": {key: value for key, value in facts.items() if key not in (*named, "revision")}}


def _convert_events(study: OldRow, history: list[OldRow], events: list[OldRow]) -> None:
    """An event that names a revision gets that result's identity. Any other gets that of the result before it."""
    numbered = [result for result in history if result["state"] in ("published", "withdrawn")]
    by_revision = {result["revision"]: result for result in numbered}
    for event in events:
        earlier = [result for result in numbered if result["created_at"] <= event["at"]]
        later = [result for result in numbered if result["created_at"] > event["at"]]
        # Images lead to the result that follows them.
        nearest = later[:1] + earlier[-1:] if event["event"] == "received" else earlier[-1:] + later[:1]
        result = by_revision.get(event["facts"].get("revision")) or next(iter(nearest), None)
        source = result["manifest"] if result else study
        event["accession_number"] = source["accession_number"]
        event["patient_id"] = source["patient_id"]


def _count_arrivals(result: OldRow, deliveries: list[OldRow], events: list[OldRow]) -> None:
    """A resend counted from zero again, so the audit record is asked too."""
    in_full = {
        (event["actor"], event["facts"]["output"]): event["facts"]["objects"]
        for event in events
        if event["event"] == "delivered" and event["facts"]["revision"] == result["revision"]
    }
    for delivery in deliveries:
        arrived = max(delivery["sent"], in_full.get((delivery["destination"], delivery["output"]), 0))
        delivery["arrived"] = delivery["offered"] = arrived


def _gather_identities(study: OldRow, history: list[OldRow]) -> list[OldRow]:
    sources = [study, *(result["manifest"] for result in history if result["manifest"])]
    carried = {tuple(source[name][:_LONGEST_TEXT] for name in _IDENTITY) for source in sources}
    confirmed = study["confirmed_patient_id"]
    if confirmed is not None and confirmed not in {patient_id for _, patient_id, _ in carried}:
        carried.add(("", confirmed[:_LONGEST_TEXT], ""))
    study["search"] = searchable(" ".join(text for identity in sorted(carried) for text in identity))
    return [{"study_id": study["id"], **dict(zip(_IDENTITY, identity, strict=True))} for identity in carried]

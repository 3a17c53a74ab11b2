"""Puts logins into the audit record."""

from dicomnode.node.context import NodeContext
from dicomnode.node.storage import records
from dicomnode.node.storage.records import AuditEvent


def record_login(node: NodeContext, name: str, address: str) -> None:
    with node.engine.begin() as connection:
        records.record(connection, node.clock(), None, AuditEvent.LOGGED_IN, name, address=address)

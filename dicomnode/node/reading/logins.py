"""Puts logins into the audit record."""

from dicomnode.node.context import NodeContext
from dicomnode.node.storage import audit_log
from dicomnode.node.storage.audit_log import AuditEvent


def record_login(node: NodeContext, name: str, address: str) -> None:
    """Records who logged in, and from which address."""
    with node.engine.begin() as connection:
        audit_log.record(connection, node.clock(), None, AuditEvent.LOGGED_IN, name, address=address)

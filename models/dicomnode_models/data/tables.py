"""Moved to dicomnode.system.table_input."""

from dicomnode.system.table_input import read_table

__all__ = ["read_table"]

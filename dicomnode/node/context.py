"""What every part of a node that changes its records works with."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, Protocol

import sqlalchemy as sa
from pydicom import Dataset

from dicomnode.imaging.parsing import parse
from dicomnode.node.routing import Routes
from dicomnode.node.storage import queries
from dicomnode.node.storage.data_folder import DataFolder
from dicomnode.node.storage.records import InstanceRecord, OutlinesRecord, ResultRecord
from dicomnode.node.storage.result_folder import ResultFolder
from dicomnode.node.storage.spool import SpoolDamagedError, SpoolEntry
from dicomnode.node.storage.tables import instances
from dicomnode.pipeline import Pipeline
from dicomnode.settings.model import Settings


class Priority(IntEnum):
    """The lowest runs first."""

    PERSON_WAITING = 5
    LIVE = 10
    PULLED = 100


class JobQueue(Protocol):
    """Jobs are enqueued in the caller's transaction, so a row and its job exist together or not at all."""

    def enqueue_analysis(self, connection: sa.Connection, result_id: int, key: str, priority: Priority) -> None:
        """Has a queued result made."""

    def enqueue_delivery(
        self,
        connection: sa.Connection,
        result_id: int,
        destination: str,
        token: str,
        delay_s: float,
        priority: Priority,
    ) -> None:
        """Has one attempt made at the deliveries that carry this token."""


@dataclass(frozen=True)
class NodeContext:
    """A node's settings, pipeline, index, queue and clock."""

    settings: Settings
    pipeline: Pipeline[Any]
    engine: sa.Engine
    jobs: JobQueue
    clock: Callable[[], float] = time.time

    @property
    def folder(self) -> DataFolder:
        return DataFolder(self.settings.data_dir)

    @cached_property
    def routes(self) -> Routes:
        return Routes(self.settings, self.pipeline.outputs)

    def result_folder(self, result: ResultRecord) -> ResultFolder:
        """The files of a finished result."""
        return ResultFolder(self.folder.result(result.id), result.made, result.study_uid)

    def spool_entry(self, instance: InstanceRecord) -> SpoolEntry:
        """Where a received object lies."""
        return SpoolEntry(self.folder.spool / instance.spool_file, instance.spool_offset, instance.size)

    def read_outlines(self, outlines: OutlinesRecord) -> Dataset:
        """The SEG or RTSTRUCT as it was received. Raises SpoolDamagedError or DamagedObjectError."""
        with self.engine.connect() as connection:
            found = queries.instances_of(connection, outlines.study_id, instances.c.id == outlines.id)
        if not found:
            raise SpoolDamagedError("retention has deleted these outlines")
        with self.spool_entry(found[0]).open() as file:
            return parse(file)

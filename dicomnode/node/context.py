"""What every part of a node that changes its records works with."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, Protocol

import sqlalchemy as sa

from dicomnode.node.routing import Routes
from dicomnode.node.storage.data_folder import DataFolder
from dicomnode.pipeline import Pipeline
from dicomnode.settings.model import Settings


class Priority(IntEnum):
    """The lowest runs first."""

    PERSON_WAITING = 5
    LIVE = 10
    PULLED = 100


class JobQueue(Protocol):
    """Jobs are enqueued in the caller's transaction, so a row and its job exist together or not at all."""

    def enqueue_analysis(self, connection: sa.Connection, result_id: int, priority: Priority) -> None: ...

    def enqueue_delivery(
        self,
        connection: sa.Connection,
        result_id: int,
        destination: str,
        token: str,
        delay_s: float,
        priority: Priority,
    ) -> None: ...


@dataclass(frozen=True)
class NodeContext:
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

"""Starts and stops the parts of a node."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from dicomnode import network
from dicomnode.node import index
from dicomnode.node.analyst import Analyst
from dicomnode.node.assembler import Assembler
from dicomnode.node.coordinator import Coordinator
from dicomnode.node.data_folder import DataFolder
from dicomnode.node.intake import Intake
from dicomnode.node.jobs import Jobs
from dicomnode.node.lifecycle import Lifecycle
from dicomnode.node.work import Work
from dicomnode.pipeline import load_pipeline
from dicomnode.processing import where_it_failed
from dicomnode.settings import Settings

_TICK_S = 0.04

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunningNode:
    port: int
    stop: threading.Event
    """Set by the node itself only when it cannot go on."""


@contextmanager
def running_node(settings: Settings) -> Iterator[RunningNode]:
    """The port opens last, so a node that answers C-ECHO is ready for studies."""
    pipeline = load_pipeline(settings.pipeline, settings.analysis)
    folder, stop = DataFolder(settings.data_dir), threading.Event()
    # Calendar time that a change of the system clock cannot move, so no wait is cut short.
    epoch = time.time() - time.monotonic()

    def clock() -> float:
        return epoch + time.monotonic()

    with ExitStack() as stack:
        stack.enter_context(folder.claimed())
        analyst = Analyst(settings)
        analyst.start()
        stack.callback(analyst.close)
        engine = index.connect(folder.database)
        stack.callback(engine.dispose)
        index.migrate(engine)
        assembler = Assembler(engine, folder.spool)
        assembler.resume(clock())
        analyst.wait_until_ready()

        jobs = Jobs(Work(settings, folder, engine, analyst.analyse))
        stack.callback(jobs.stop)
        jobs.start()
        coordinator = Coordinator(assembler, Lifecycle(settings, engine, pipeline.choose, jobs), clock)
        intake = Intake(settings, folder.spool, pipeline.sop_classes, clock, coordinator.report)

        def coordinate() -> None:
            try:
                while not stop.wait(_TICK_S):
                    intake.close_ended()
                    coordinator.tick()
            except Exception as error:  # noqa: BLE001 - a node that only seems to run is worse than one that stops
                log.critical("The node stops: %s", where_it_failed(error))
                stop.set()

        thread = threading.Thread(target=coordinate, name="coordinator")
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop.set)
        server = network.listen(settings.ae_title, (str(settings.bind), settings.port), intake.on_store, intake.admit)
        stack.callback(server.ae.shutdown)
        yield RunningNode(server.server_address[1], stop)

"""Starts and stops the parts of a node, or of a worker."""

import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

import sqlalchemy as sa

from dicomnode.errors import UsageError, where_it_failed
from dicomnode.network.listener import AccessPolicy, listen
from dicomnode.network.tls import server_context
from dicomnode.network.transports import tls_towards
from dicomnode.node.context import NodeContext
from dicomnode.node.coordinator import Coordinator
from dicomnode.node.jobs import heartbeats
from dicomnode.node.jobs.analysis import analyse
from dicomnode.node.jobs.delivery import deliver, resume_deliveries
from dicomnode.node.jobs.runner import Queue, Runner
from dicomnode.node.receiving.intake import has_room
from dicomnode.node.storage import database
from dicomnode.node.storage.recorded_settings import record_routing, with_nodes_destinations
from dicomnode.pipeline import load_pipeline
from dicomnode.processing.model_process import ModelProcess
from dicomnode.processing.report_text import read_template
from dicomnode.settings.model import Settings
from dicomnode.system.garbage import keep_what_is_loaded
from dicomnode.web.server import serving

_TICK_S, _HEARTBEAT_S, _HOUSEKEEPING_S = 0.04, 0.5, 5.0
_STALLED_S = 30

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Running:
    stop: threading.Event
    """Set by the service itself only when it cannot go on."""
    port: int = 0
    web_address: str | None = None
    destinations: dict[str, str] = field(default_factory=dict)
    """How each is released, by its name."""


def _context(settings: Settings, stack: ExitStack) -> NodeContext:
    """Raises for any setting that would otherwise fail only at the first study."""
    # Calendar time that a change of the system clock cannot move, so no wait is cut short.
    epoch, engine = time.time() - time.monotonic(), database.connect(settings)
    stack.callback(engine.dispose)
    pipeline = load_pipeline(settings.pipeline, settings.analysis)
    node = NodeContext(settings, pipeline, engine, Queue(engine), lambda: epoch + time.monotonic())
    node.routes.by_name  # noqa: B018
    if settings.report_template:
        read_template(settings.report_template)
    return node


def _repeat(
    stack: ExitStack, stop: threading.Event, every_s: float, *tasks: Callable[[], None], vital: bool = False
) -> None:
    def loop() -> None:
        failing = False
        while not stop.wait(every_s):
            try:
                for task in tasks:
                    task()
                failing = False
            except Exception as error:  # noqa: BLE001 - a node that only seems to run is worse than one that stops
                if vital:
                    log.critical("The node stops: %s", where_it_failed(error))
                    stop.set()
                elif not failing:
                    log.error("Cannot use the database, and will try again: %s", where_it_failed(error))
                failing = True

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    stack.callback(thread.join, 3)
    stack.callback(stop.set)


@contextmanager
def running_node(settings: Settings, child: ModelProcess) -> Iterator[Running]:
    """The DICOM port opens last, so a node that answers C-ECHO is ready for studies."""
    stop, ready, runner = threading.Event(), threading.Event(), Runner("node")
    with ExitStack() as stack:
        node = _context(settings, stack)
        tls = server_context(settings.tls, "tls") if settings.tls else None
        for route in node.routes.by_name.values():
            tls_towards(route.destination)
        stack.enter_context(node.folder.claimed())
        database.migrate(node.engine)
        record_routing(settings)
        coordinator = Coordinator(node)
        child.wait_until_ready()

        stack.callback(runner.stop)
        runner.start(node.engine.url, partial(analyse, node, child), _when(ready, partial(deliver, node)))
        coordinator.assembler.resume()
        resume_deliveries(node)
        ready.set()
        _repeat(stack, stop, _TICK_S, coordinator.tick, vital=True)
        _repeat(stack, stop, _HOUSEKEEPING_S, runner.revive_stuck, runner.prune)
        if settings.database_url:
            _repeat(stack, stop, _HEARTBEAT_S, heartbeats.Watch(node.engine, runner, settings.worker_timeout_s).look)
        web_address, intake = _start_web(node, coordinator, stack), coordinator.intake
        door = AccessPolicy(
            intake.admits_address, intake.admits, tls, settings.max_associations, settings.idle_timeout_s
        )
        server = listen(settings.ae_title, (str(settings.bind), settings.port), intake.on_store, door)
        stack.callback(server.close)
        keep_what_is_loaded()
        yield Running(stop, server.port, web_address, {one.destination.name: one.release for one in node.routes.listed})


def _when(ready: threading.Event, delivery: Callable[[int, str, str], None]) -> Callable[[int, str, str], None]:
    """The spool may hold a rejection note or a correction that no delivery must overtake."""

    def waiting(result_id: int, destination: str, token: str) -> None:
        ready.wait()
        delivery(result_id, destination, token)

    return waiting


def _start_web(node: NodeContext, coordinator: Coordinator, stack: ExitStack) -> str | None:
    def faults() -> list[str]:
        checks = {
            "studies are not moving on": node.clock() - coordinator.worked_at > _STALLED_S,
            "the disk is nearly full": not has_room(node),
        }
        return [fault for fault, found in checks.items() if found]

    return stack.enter_context(serving(node, faults)) if node.settings.web.enabled else None


@contextmanager
def running_worker(settings: Settings, child: ModelProcess) -> Iterator[Running]:
    if settings.database_url is None:
        raise UsageError("a worker needs the node's database_url, which must be PostgreSQL's")
    stop, runner = threading.Event(), Runner(f"{socket.gethostname()}-{secrets.token_hex(3)}")
    with ExitStack() as stack:
        node = _context(with_nodes_destinations(settings), stack)
        with database.existing(settings) as engine:
            database.require_current_format(engine)
        child.wait_until_ready()
        heartbeats.beat(node.engine, runner.id)
        stack.callback(_leave, node.engine, runner.id)
        stack.callback(runner.stop)

        def as_the_node_routes(result_id: int) -> None:
            """The node may have been restarted with other destinations."""
            analyse(replace(node, settings=with_nodes_destinations(settings)), child, result_id)

        runner.start(node.engine.url, as_the_node_routes, None)
        _repeat(stack, stop, _HEARTBEAT_S, partial(heartbeats.beat, node.engine, runner.id))
        _repeat(stack, stop, _HOUSEKEEPING_S, runner.revive_stuck)
        log.info("Working as %s. For research, not diagnosis.", runner.id)
        yield Running(stop)


def _leave(engine: sa.Engine, worker_id: str) -> None:
    with suppress(sa.exc.OperationalError):
        heartbeats.leave(engine, worker_id)

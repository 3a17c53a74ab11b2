"""Starts and stops the parts of a node, or of a worker."""

import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

import sqlalchemy as sa

from dicomnode.errors import NodeError, UsageError, where_it_failed
from dicomnode.network.tls import server_context
from dicomnode.network.transports import tls_towards
from dicomnode.node import health, startup
from dicomnode.node.context import NodeContext
from dicomnode.node.coordinator import Coordinator
from dicomnode.node.jobs import heartbeats
from dicomnode.node.jobs.analysis import analyse
from dicomnode.node.jobs.delivery import deliver
from dicomnode.node.jobs.runner import Queue, Runner
from dicomnode.node.monitor import Monitor
from dicomnode.node.storage import database, ownership
from dicomnode.node.storage.recorded_settings import record_routing, with_nodes_destinations
from dicomnode.pipeline import load_pipeline
from dicomnode.processing.model_process import ModelProcess
from dicomnode.processing.report_text import read_template
from dicomnode.settings.model import Settings
from dicomnode.settings.peers import Release
from dicomnode.system.garbage import keep_what_is_loaded

_TICK_S = 0.04
_HEARTBEAT_S = 0.5
_MONITOR_S = 1.0
_HOUSEKEEPING_S = 5.0

Page = Callable[[NodeContext, Callable[[], list[str]]], AbstractContextManager[str | None]]
"""Serves a web page for a node, given the faults for `/readyz`. It yields the page's address."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Running:
    """A node or a worker that has started."""

    stop: threading.Event
    """Set by the service itself only when it cannot go on."""
    port: int = 0
    web_address: str | None = None
    destinations: dict[str, Release] = field(default_factory=dict)
    """How each is released, by its name."""


@contextmanager
def running_node(settings: Settings, child: ModelProcess, page: Page | None = None) -> Iterator[Running]:
    """The DICOM port opens last, so a node that answers C-ECHO is ready for studies."""
    stop = threading.Event()
    with ExitStack() as stack:
        node = _context(settings, stack)
        tls = server_context(settings.tls, "tls") if settings.tls else None
        for route in node.routes.by_name.values():
            tls_towards(route.destination)
        _open_storage(node, stack, stop)
        coordinator = Coordinator(node)
        child.wait_until_ready()

        runner = _start_jobs(node, coordinator, child, stack)
        monitor = Monitor(node, coordinator, runner)
        _repeat(stack, stop, _TICK_S, coordinator.tick, vital=True)
        _repeat(stack, stop, _MONITOR_S, monitor.look)
        _repeat(stack, stop, _HOUSEKEEPING_S, runner.revive_stuck, runner.prune)
        if settings.database_url:
            watch = heartbeats.WorkerWatch(node.engine, runner, settings.worker_timeout_s)
            _repeat(stack, stop, _HEARTBEAT_S, watch.look)

        web_address = None
        if page:
            web_address = stack.enter_context(page(node, lambda: [fault.what for fault in monitor.faults()]))
        listener = coordinator.intake.listen(tls)
        stack.callback(listener.close)
        keep_what_is_loaded()
        yield Running(stop, listener.port, web_address, {route.name: route.release for route in node.routes.listed})


@contextmanager
def running_worker(settings: Settings, child: ModelProcess) -> Iterator[Running]:
    """A worker only analyses. The node receives and delivers."""
    if settings.database_url is None:
        raise UsageError("a worker needs the node's database_url, which must be PostgreSQL's")
    stop = threading.Event()
    runner = Runner(f"{socket.gethostname()}-{secrets.token_hex(3)}")
    with ExitStack() as stack:
        node = _context(with_nodes_destinations(settings), stack)
        with database.existing(settings) as engine:
            database.require_current_format(engine)
            ownership.check(engine, node.folder)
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


def _context(settings: Settings, stack: ExitStack) -> NodeContext:
    """Raises for any setting that would otherwise fail only at the first study."""
    engine = database.connect(settings)
    stack.callback(engine.dispose)
    pipeline = load_pipeline(settings.pipeline, settings.analysis)
    # Calendar time that a change of the system clock cannot move, so no wait is cut short.
    epoch = time.time() - time.monotonic()
    node = NodeContext(settings, pipeline, engine, Queue(engine), lambda: epoch + time.monotonic())
    node.routes  # noqa: B018 - it checks each destination's outputs
    if settings.report_template:
        read_template(settings.report_template)
    return node


def _open_storage(node: NodeContext, stack: ExitStack, stop: threading.Event) -> None:
    """Claims the data folder and the database for this node alone, and migrates them."""
    stack.enter_context(node.folder.claimed())
    if node.settings.database_url:
        lock = ownership.NodeLock(node.engine)
        stack.callback(lock.release)
        lock.take()
        ownership.migrate_as_own(node.engine, node.folder)
        _repeat(stack, stop, _MONITOR_S, lock.keep)
    else:
        _check_index_file(node)
        database.migrate(node.engine)
    record_routing(node.settings)


def _check_index_file(node: NodeContext) -> None:
    if not node.folder.database.exists():
        if node.folder.is_set_up():
            log.warning("The index is missing, so it is rebuilt from the spool. Reviews and withdrawals are lost.")
        return
    damage = health.index_damage(node.settings)
    if damage:
        raise NodeError(f"{damage.what}. {damage.fix}")


def _start_jobs(node: NodeContext, coordinator: Coordinator, child: ModelProcess, stack: ExitStack) -> Runner:
    has_resumed = threading.Event()

    def analyse_when_resumed(result_id: int) -> None:
        has_resumed.wait()
        analyse(node, child, result_id)

    def deliver_when_resumed(result_id: int, destination: str, token: str) -> None:
        has_resumed.wait()
        deliver(node, result_id, destination, token)

    runner = Runner("node")
    stack.callback(runner.stop)
    # The runner makes the tables of the queue, which resuming writes to.
    runner.start(node.engine.url, analyse_when_resumed, deliver_when_resumed)
    startup.resume(node, coordinator)
    has_resumed.set()
    return runner


def _repeat(
    stack: ExitStack, stop: threading.Event, every_s: float, *tasks: Callable[[], None], vital: bool = False
) -> None:
    """Runs tasks on a thread of their own. A node that only seems to run is worse than one that stops."""

    def loop() -> None:
        is_failing = False
        while not stop.wait(every_s):
            try:
                for task in tasks:
                    task()
                is_failing = False
            except ownership.SecondNodeError as error:
                log.critical("The node stops: %s", error)
                stop.set()
            except Exception as error:  # noqa: BLE001 - its text could quote a header, so it must not reach the log
                if vital:
                    log.critical("The node stops: %s", where_it_failed(error))
                    stop.set()
                elif not is_failing:
                    log.error("Cannot use the database, and will try again: %s", where_it_failed(error))
                is_failing = True

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    stack.callback(thread.join, 3)
    stack.callback(stop.set)


def _leave(engine: sa.Engine, worker_id: str) -> None:
    with suppress(sa.exc.OperationalError):
        heartbeats.leave(engine, worker_id)

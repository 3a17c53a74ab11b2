"""A warm child process that holds the models. It is killed when native code hangs, and replaced when it crashes."""

import contextlib
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, Concatenate, ParamSpec, Protocol, TypeVar, cast

from dicomnode.errors import DeviceFaultError, NodeError, where_it_failed
from dicomnode.settings.model import Settings
from dicomnode.system.garbage import collect_seldom, keep_what_is_loaded
from dicomnode.system.logs import configure_logging, logging_in_use

if TYPE_CHECKING:
    from dicomnode.processing.processor import Processor

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

log = logging.getLogger(__name__)


class AnalysisLostError(Exception):
    """The child crashed, hung, or could write no report."""


class ModelRunner(Protocol):
    """Runs tasks where the models are loaded."""

    def call(
        self,
        task: Callable[Concatenate["Processor", Arguments], Returned],
        *arguments: Arguments.args,
        **named: Arguments.kwargs,
    ) -> Returned:
        """Runs a module-level function. A NodeError or OSError that it raises is raised here."""


Analyst = ModelRunner


class ModelProcess:
    def __init__(self, settings: Settings, niceness: int = 0, quiet: bool = False) -> None:
        level, timestamps = logging_in_use()
        self._settings, self._setup = settings, (niceness, logging.WARNING if quiet else level, timestamps)
        self._child: tuple[BaseProcess, Connection] | None = None
        self._ready = self._closed = False

    @classmethod
    @contextlib.contextmanager
    def for_node(cls, settings: Settings) -> Iterator["ModelProcess"]:
        """Started, at a low priority, so that analysis yields to intake."""
        with contextlib.closing(cls(settings, niceness=10)) as child:
            child.start()
            yield child

    def start(self) -> None:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(self._settings, theirs, *self._setup), name="analyst")
        process.start()
        theirs.close()
        self._child, self._ready = (process, ours), False

    def wait_until_ready(self) -> Connection:
        """Raises NodeError where the models do not load."""
        self._refuse_if_closed()
        if self._child is None or (self._ready and not self._child[0].is_alive()):
            self._stop()
            self.start()
        assert self._child is not None
        pipe = self._child[1]
        if not self._ready:
            try:
                fault = pipe.recv()
            except (EOFError, OSError):
                fault = NodeError("the analysis process ended while loading the models")
            if fault:
                self._stop()
                raise fault
            self._ready = True
        return pipe

    def call(
        self,
        task: Callable[Concatenate["Processor", Arguments], Returned],
        *arguments: Arguments.args,
        **named: Arguments.kwargs,
    ) -> Returned:
        pipe, timeout_s = self.wait_until_ready(), self._settings.analysis_timeout_s
        reply: object
        try:
            pipe.send((task, arguments, named))
            timed_out = not pipe.poll(timeout_s)
            reply = AnalysisLostError(f"the analysis took longer than {timeout_s:g} s") if timed_out else pipe.recv()
        except (EOFError, OSError):
            reply = AnalysisLostError("the analysis crashed")
        if isinstance(reply, AnalysisLostError):
            self._stop()
            self._refuse_if_closed()
        if isinstance(reply, Exception):
            raise reply
        return cast(Returned, reply)

    def close(self) -> None:
        """For good. An analysis that this cuts off does not count against its study."""
        self._closed = True
        self._stop()

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise NodeError("the node is stopping")

    def _stop(self) -> None:
        child, self._child = self._child, None
        if child:
            child[0].kill()
            child[0].join()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel])
    os._exit(1)


def _serve(settings: Settings, pipe: Connection, niceness: int, log_level: int, timestamps: bool) -> None:
    # A signal to the whole process group is the parent's to act on.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    # Before any thread starts, as each has its own priority and inherits it.
    os.nice(niceness)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    configure_logging(log_level, timestamps)
    collect_seldom()
    from dicomnode.processing.processor import Processor

    with contextlib.suppress(EOFError, OSError):
        try:
            processor = Processor(settings)
        except NodeError as error:
            pipe.send(error)
            return
        processor.warm_up()
        keep_what_is_loaded()
        pipe.send(None)
        while True:
            task, arguments, named = pipe.recv()
            try:
                reply = task(processor, *arguments, **named)
            except DeviceFaultError as error:
                reply = AnalysisLostError(str(error))
            except (NodeError, OSError) as error:
                reply = error
            except Exception as error:  # noqa: BLE001 - its text could quote a header, so it must not reach the log
                log.error("%s", where_it_failed(error))
                reply = AnalysisLostError(f"no report could be written ({type(error).__name__})")
            pipe.send(reply)

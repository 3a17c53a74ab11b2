"""A child process that holds the models. It is killed when it hangs, and replaced after a crash or a GPU fault."""

import contextlib
import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from ctypes import c_double
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, Concatenate, ParamSpec, Protocol, TypeVar, cast

from dicomnode.errors import DeviceFaultError, NodeError, where_it_failed
from dicomnode.settings.model import Settings
from dicomnode.system.garbage import collect_seldom, keep_what_is_loaded
from dicomnode.system.logs import LogSetup, configure_logging, logging_in_use

if TYPE_CHECKING:
    from dicomnode.processing.processor import Processor

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

GPU_FAULTS_BEFORE_CPU = 2
"""With `device = "auto"`, this many GPU faults in a row move the models to the CPU."""
_NODE_NICENESS = 10
_PROGRESS_EVERY_S = 0.5

log = logging.getLogger(__name__)


class AnalysisLostError(Exception):
    """The child crashed, hung, or could write no report."""


class GpuLostError(AnalysisLostError):
    """The GPU failed during the analysis, so the child was stopped."""


class ModelRunner(Protocol):
    """Runs tasks where the models are loaded."""

    def call(
        self,
        task: Callable[Concatenate["Processor", Arguments], Returned],
        *arguments: Arguments.args,
        **named: Arguments.kwargs,
    ) -> Returned:
        """Run a module-level function. A NodeError or OSError that it raises is raised here."""


@dataclass
class _Child:
    process: BaseProcess
    pipe: Connection
    has_loaded: bool = False


class ModelProcess:
    """Keeps one child running, and sends it tasks, one at a time."""

    def __init__(self, settings: Settings, niceness: int = 0, quiet: bool = False) -> None:
        self._settings = settings
        self._niceness = niceness
        self._log_setup = logging_in_use()
        if quiet:
            self._log_setup = self._log_setup._replace(level=logging.WARNING)
        self._child: _Child | None = None
        self._closed = False
        self._gpu_faults_in_a_row = 0
        # The child keeps this up to date, in memory that both processes share.
        self._network_seconds = multiprocessing.RawValue(c_double)

    @classmethod
    @contextlib.contextmanager
    def for_node(cls, settings: Settings) -> Iterator["ModelProcess"]:
        """A started process at a low priority, so that analysis yields to intake."""
        with contextlib.closing(cls(settings, niceness=_NODE_NICENESS)) as model_process:
            model_process.start()
            yield model_process

    def start(self) -> _Child:
        """Start a child, and return while it loads the models."""
        context = multiprocessing.get_context("spawn")
        parent_end, child_end = context.Pipe()
        arguments = (self._settings, child_end, self._network_seconds, self._niceness, self._log_setup)
        process = context.Process(target=_serve, args=arguments, name="models")
        process.start()
        child_end.close()
        self._child = _Child(process, parent_end)
        return self._child

    def wait_until_ready(self) -> Connection:
        """Wait until a child has loaded the models. Raises NodeError where they do not load."""
        self._refuse_if_closed()
        child = self._child
        if child is None or (child.has_loaded and not child.process.is_alive()):
            self._stop()
            child = self.start()
        if not child.has_loaded:
            try:
                fault = child.pipe.recv()
            except (EOFError, OSError):
                fault = NodeError("the analysis process ended while loading the models")
            if fault:
                self._stop()
                raise fault
            child.has_loaded = True
        return child.pipe

    def call(
        self,
        task: Callable[Concatenate["Processor", Arguments], Returned],
        *arguments: Arguments.args,
        **named: Arguments.kwargs,
    ) -> Returned:
        """Run a module-level function in the child. Raises AnalysisLostError after it has stopped a failed child."""
        reply = self._exchange((task, arguments, named))
        if isinstance(reply, GpuLostError):
            self._count_gpu_fault()
        else:
            self._gpu_faults_in_a_row = 0
        if isinstance(reply, AnalysisLostError):
            self._stop()
            self._refuse_if_closed()
        if isinstance(reply, Exception):
            raise reply
        return cast(Returned, reply)

    def close(self) -> None:
        """Stop for good. An analysis that this cuts off does not count against its study."""
        self._closed = True
        self._stop()

    def _exchange(self, message: object) -> object:
        pipe = self.wait_until_ready()
        try:
            pipe.send(message)
            if not self._replies_in_time(pipe):
                return AnalysisLostError(f"the analysis took longer than {self._settings.analysis_timeout_s:g} s")
            return pipe.recv()
        except (EOFError, OSError):
            return AnalysisLostError("the analysis crashed")

    def _replies_in_time(self, pipe: Connection) -> bool:
        """A limit that the settings state is for the whole task. The default limit is only for a hang.

        A large imported model needs many minutes, so the default starts again each time that a network has run.
        """
        timeout_s = self._settings.analysis_timeout_s
        if "analysis_timeout_s" in self._settings.model_fields_set:
            return pipe.poll(timeout_s)
        progress = self._network_seconds.value
        deadline = time.monotonic() + timeout_s
        while not pipe.poll(_PROGRESS_EVERY_S):
            if self._network_seconds.value != progress:
                progress = self._network_seconds.value
                deadline = time.monotonic() + timeout_s
            if time.monotonic() > deadline:
                return False
        return True

    def _count_gpu_fault(self) -> None:
        self._gpu_faults_in_a_row += 1
        if self._gpu_faults_in_a_row >= GPU_FAULTS_BEFORE_CPU and self._settings.device == "auto":
            log.warning("The GPU failed again in a new process, so the networks run on the CPU until a restart")
            self._settings = self._settings.model_copy(update={"device": "cpu"})

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise NodeError("the node is stopping")

    def _stop(self) -> None:
        child = self._child
        self._child = None
        if child:
            child.process.kill()
            child.process.join()


def _serve(settings: Settings, pipe: Connection, network_seconds: c_double, niceness: int, log_setup: LogSetup) -> None:
    """The child's whole life. Its first message is None, or the error with which the models did not load."""
    # A signal to the whole process group is the parent's to act on.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    # This comes before any thread starts, because a thread keeps the priority that it started with.
    os.nice(niceness)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    configure_logging(*log_setup)
    collect_seldom()
    from dicomnode.processing.processor import Processor

    with contextlib.suppress(EOFError, OSError):
        try:
            processor = Processor(settings)
            processor.warm_up()
        except NodeError as error:
            pipe.send(error)
            return
        keep_what_is_loaded()
        threading.Thread(target=_show_progress, args=(processor, network_seconds), daemon=True).start()
        pipe.send(None)
        while True:
            task, arguments, named = pipe.recv()
            pipe.send(_outcome_of(partial(task, processor, *arguments, **named)))


def _outcome_of(task: Callable[[], object]) -> object:
    try:
        return task()
    except DeviceFaultError as error:
        return GpuLostError(str(error))
    except (NodeError, OSError) as error:
        return error
    except Exception as error:  # noqa: BLE001 - its text could quote a header, so it must not reach the log
        log.error("%s", where_it_failed(error))
        return AnalysisLostError(f"no report could be written ({type(error).__name__})")


def _show_progress(processor: "Processor", network_seconds: c_double) -> None:
    while True:
        network_seconds.value = processor.analyser.network_seconds
        time.sleep(_PROGRESS_EVERY_S)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel])
    os._exit(1)

"""Analysis in a warm child process, which can be killed when native code hangs and replaced when it crashes."""

import contextlib
import logging
import multiprocessing
import signal
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from dicomnode.errors import NodeError
from dicomnode.imaging.instance import Instance
from dicomnode.imaging.parsing import DAMAGE
from dicomnode.imaging.study import Study
from dicomnode.logs import configure_logging, logging_in_use
from dicomnode.node.spool import SpoolEntry
from dicomnode.pipeline import Status
from dicomnode.processing import Processor, ResultObject, where_it_failed
from dicomnode.result_context import Lineage
from dicomnode.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    entries: list[SpoolEntry]
    lineage: Lineage
    refuse_with: str | None = None


@dataclass(frozen=True)
class Reply:
    status: Status
    reason: str | None
    findings_json: str
    objects: list[ResultObject]


class AnalysisLostError(Exception):
    """The child crashed, hung, or could write no report."""


def answer(processor: Processor, request: Request) -> Reply:
    instances = []
    for entry in request.entries:
        with contextlib.suppress(*DAMAGE):
            instances.append(Instance.from_opener(entry.open))
    result = processor.process(Study.of(instances), request.lineage, request.refuse_with)
    findings = result.findings
    return Reply(findings.status, findings.reason, findings.as_json(), result.objects)


class Analyst:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._child: tuple[BaseProcess, Connection] | None = None
        self._ready = self._closed = False

    def start(self) -> None:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(
            target=_serve, args=(self._settings, theirs, logging_in_use()), name="analyst", daemon=True
        )
        process.start()
        theirs.close()
        self._child, self._ready = (process, ours), False

    def wait_until_ready(self) -> Connection:
        """Raises NodeError where the models do not load."""
        self._refuse_if_closed()
        if self._child is None or (self._ready and not self._child[0].is_alive()):
            self.stop()
            self.start()
        assert self._child is not None
        pipe = self._child[1]
        if not self._ready:
            try:
                fault = pipe.recv()
            except (EOFError, OSError):
                fault = "the analysis process ended while loading the models"
            if fault:
                self.stop()
                raise NodeError(fault)
            self._ready = True
        return pipe

    def analyse(self, request: Request) -> Reply:
        pipe, timeout_s = self.wait_until_ready(), self._settings.analysis_timeout_s
        try:
            pipe.send(request)
            reply = pipe.recv() if pipe.poll(timeout_s) else f"the analysis took longer than {timeout_s:g} s"
        except (EOFError, OSError):
            reply = "the analysis crashed"
        if isinstance(reply, Reply):
            return reply
        self.stop()
        self._refuse_if_closed()
        raise AnalysisLostError(reply)

    def close(self) -> None:
        """For good. An analysis that this cuts off does not count against its study."""
        self._closed = True
        self.stop()

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise NodeError("the node is stopping")

    def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            child[0].kill()
            child[0].join()


def _serve(settings: Settings, pipe: Connection, log_setup: tuple[int, bool]) -> None:
    """Ends when the parent's end of the pipe closes, so a killed node leaves no child behind."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    configure_logging(*log_setup)
    with contextlib.suppress(EOFError, OSError):
        try:
            processor = Processor(settings)
        except NodeError as error:
            pipe.send(str(error))
            return
        processor.pipeline.encoders()  # Imports them now, not during the first study.
        pipe.send(None)
        while True:
            request = pipe.recv()
            try:
                reply: Reply | str = answer(processor, request)
            except Exception as error:  # noqa: BLE001 - its text could quote a header, so it must not reach the log
                log.error("%s", where_it_failed(error))
                reply = f"no report could be written ({type(error).__name__})"
            pipe.send(reply)

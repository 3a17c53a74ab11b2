"""Regression testing: recorded studies against the findings that they gave before."""

import json
import re
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from pydantic import ValidationError
from pydicom import Dataset
from pydicom.uid import generate_uid

from dicomnode.choice import Rating
from dicomnode.errors import MIXED_PATIENTS, NodeError, UsageError, describe_invalid
from dicomnode.imaging.files import read_studies
from dicomnode.imaging.study import Study
from dicomnode.network.round_trip import Inbox, read_for_sending
from dicomnode.network.sender import send_study
from dicomnode.pipeline import BaseFindings, Change, Pipeline, Status
from dicomnode.settings.peers import REPLAY_TITLE, Peer

_RENEWED_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "FrameOfReferenceUID")
# Twice the longest default wait of a replayed study.
_SILENCE_S = 10


@dataclass
class CaseResult:
    name: str
    seconds: float = 0.0
    changes: list[Change] = field(default_factory=list)
    error: str | None = None


def find_cases(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder")
    visible = (path for path in sorted(folder.iterdir()) if not path.name.startswith("."))
    cases = {
        path.name if path.is_dir() else path.stem: path for path in visible if path.is_dir() or path.suffix == ".zip"
    }
    if not cases:
        raise UsageError(f"{folder} has no cases: put each study in a subfolder or a zip of its own")
    return cases


def replay_case(
    name: str, case: Path, baseline: Path, pipeline: Pipeline[Any], find: Callable[[Study], BaseFindings], update: bool
) -> CaseResult:
    result, started = CaseResult(name), time.monotonic()
    try:
        studies = read_studies(case).with_studies().studies
        if len(studies) > 1:
            raise NodeError(f"it holds {len(studies)} studies; a case is one study")
        current = find(studies[0])
        try:
            result.changes = pipeline.compare(_read_baseline(baseline, pipeline), current)
        except NodeError:
            if not update:
                raise
        if update:
            baseline.parent.mkdir(parents=True, exist_ok=True)
            baseline.write_text(current.as_json(), encoding="utf-8")
    except NodeError as error:
        result.error = str(error)
    result.seconds = time.monotonic() - started
    return result


def _read_baseline(path: Path, pipeline: Pipeline[Any]) -> Any:
    try:
        return pipeline.findings_type.model_validate(json.loads(path.read_bytes()))
    except FileNotFoundError as error:
        raise NodeError(f"there is no baseline {path}; write it with --update") from error
    except ValidationError as error:
        raise NodeError(f"{path} is not a findings.json: {describe_invalid(error)}") from error
    except (OSError, ValueError) as error:
        raise NodeError(f"{path} is not readable JSON: {error}") from error


def address_towards(node: Peer) -> str:
    """This machine's address as the node sees it, so that the inbox need not listen on all of them."""
    try:
        family, kind, _, _, address = socket.getaddrinfo(node.host, node.port, socket.AF_INET, socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(address)  # Picks a route, and sends nothing.
            return str(probe.getsockname()[0])
    except OSError as error:
        raise NodeError(f"cannot reach {node}: {error.strerror}") from error


@dataclass(frozen=True)
class InstalledNode:
    """Gets findings from a running node, by sending it a study under fresh UIDs and reading its SR."""

    node: Peer
    inbox: Inbox
    pipeline: Pipeline[Any]
    timeout_s: float

    def find(self, study: Study) -> BaseFindings:
        datasets = read_for_sending(study)
        fresh = _renew_uids(datasets)
        try:
            send_study(datasets, self.node, REPLAY_TITLE)
        except NodeError as error:
            hint = (
                f". A node refuses the caller {REPLAY_TITLE} unless it has a replay_to"
                if "rejected" in str(error)
                else ""
            )
            raise NodeError(f"{error}{hint}") from error

        def read(dataset: Dataset) -> Any:
            return self.pipeline.read_report(dataset) if dataset.get("StudyInstanceUID") == fresh[study.uid] else None

        unanswered = self._if_unanswered(study.limited_to(self.pipeline.sop_classes))
        findings = (
            self.inbox.wait_for(read, min(_SILENCE_S, self.timeout_s) if unanswered else self.timeout_s) or unanswered
        )
        self.inbox.received.clear()
        if findings is None:
            raise NodeError(f"no report came within {self.timeout_s:g} s; does the node's replay_to name this port?")
        text = findings.as_json()
        for old, new in fresh.items():
            text = text.replace(f'"{new}"', json.dumps(old))
        restored: BaseFindings = self.pipeline.findings_type.model_validate_json(text)
        return restored

    def _if_unanswered(self, study: Study) -> Any:
        """What silence means, for a study to which a node rightly sends nothing."""
        choice = self.pipeline.choose(study)
        if study.patient_count > 1:
            return self.pipeline.refusal(choice, Status.NOT_ANALYSED, MIXED_PATIENTS)
        return (
            self.pipeline.refusal(choice, Status.IGNORED, choice.reason or "")
            if choice.rating is Rating.NOT_MINE
            else None
        )


def _renew_uids(datasets: Sequence[Dataset]) -> dict[str, str]:
    fresh: dict[str, str] = {}
    for dataset in datasets:
        for keyword in _RENEWED_UIDS:
            if old := dataset.get(keyword):
                setattr(dataset, keyword, fresh.setdefault(str(old), generate_uid(prefix=None)))
        dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    return fresh


def write_junit(results: Sequence[CaseResult], path: Path) -> None:
    def printable(text: str) -> str:
        return re.sub(r"[\x00-\x08\x0b-\x1f\ud800-\udfff]", "?", text)

    suite = ElementTree.Element(
        "testsuite",
        name="dicomnode replay",
        tests=str(len(results)),
        failures=str(sum(bool(result.changes) for result in results)),
        errors=str(sum(bool(result.error) for result in results)),
        time=f"{sum(result.seconds for result in results):.3f}",
    )
    for result in results:
        case = ElementTree.SubElement(
            suite, "testcase", classname="replay", name=printable(result.name), time=f"{result.seconds:.3f}"
        )
        if result.error:
            ElementTree.SubElement(case, "error", message=printable(result.error))
        elif result.changes:
            lines = [printable(str(change)) for change in result.changes]
            ElementTree.SubElement(case, "failure", message=lines[0]).text = "\n".join(lines)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(suite).write(path, encoding="utf-8", xml_declaration=True)

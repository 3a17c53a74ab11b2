"""Regression tests: recorded studies against the findings that they gave before."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dicomnode.errors import NodeError, UsageError, describe_file_error, describe_invalid
from dicomnode.imaging.files import read_studies
from dicomnode.imaging.study import Study
from dicomnode.pipeline import BaseFindings, Change, Pipeline


@dataclass(frozen=True)
class CaseResult:
    """How one case compares with its baseline."""

    name: str
    seconds: float = 0.0
    changes: list[Change] = field(default_factory=list)
    error: str | None = None


def find_cases(folder: Path, baseline: Path) -> dict[str, Path]:
    """Each subfolder and zip by its name, apart from the folder of baselines."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder")
    cases: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        is_case = path.is_dir() or path.suffix.lower() == ".zip"
        if not is_case or path.name.startswith(".") or path.resolve() == baseline.resolve():
            continue
        name = path.name if path.is_dir() else path.stem
        if name in cases:
            raise UsageError(f"{cases[name]} and {path} would share the baseline {name}.json; rename one of them")
        cases[name] = path
    if not cases:
        raise UsageError(f"{folder} has no cases: put each study in a subfolder or a zip of its own")
    return cases


@dataclass(frozen=True)
class Replay:
    """Compares cases with a folder of baselines, or writes that folder."""

    pipeline: Pipeline[Any]
    find: Callable[[Study], BaseFindings]
    baseline: Path
    update: bool

    def run_case(self, name: str, case: Path) -> CaseResult:
        """A fault of the case is part of its result, so that the other cases still run."""
        started = time.monotonic()
        try:
            changes = self._changes(case, self.baseline / f"{name}.json")
        except NodeError as error:
            return CaseResult(name, time.monotonic() - started, error=str(error))
        except OSError as error:
            return CaseResult(name, time.monotonic() - started, error=describe_file_error(error))
        return CaseResult(name, time.monotonic() - started, changes)

    def missing_cases(self, names: list[str]) -> list[CaseResult]:
        """An error for each baseline without a case. A case that went missing would otherwise pass by not being run."""
        return [
            CaseResult(path.stem, error=f"{path} has no case; restore the case or delete the baseline")
            for path in sorted(self.baseline.glob("*.json"))
            if path.stem not in names
        ]

    def _changes(self, case: Path, baseline: Path) -> list[Change]:
        studies = read_studies(case).with_studies().studies
        if len(studies) > 1:
            raise NodeError(f"it holds {len(studies)} studies; a case is one study")
        current = self.find(studies[0])
        try:
            changes = self.pipeline.compare(self._read_baseline(baseline), current)
        except NodeError:
            if not self.update:
                raise
            changes = []
        if self.update:
            baseline.parent.mkdir(parents=True, exist_ok=True)
            baseline.write_text(current.as_json(), encoding="utf-8")
        return changes

    def _read_baseline(self, path: Path) -> BaseFindings:
        try:
            findings: BaseFindings = self.pipeline.findings_type.model_validate(json.loads(path.read_bytes()))
        except FileNotFoundError as error:
            raise NodeError(f"there is no baseline {path}; write it with --update") from error
        except ValidationError as error:
            raise NodeError(f"{path} is not a findings.json: {describe_invalid(error)}") from error
        except (OSError, ValueError) as error:
            raise NodeError(f"{path} is not readable JSON: {error}") from error
        return findings

"""The outcome of a replay as JUnit XML, which CI systems show."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from dicomnode.cohort.replay import CaseResult


def write_junit(results: Sequence[CaseResult], path: Path) -> None:
    """A change is a failure, and a case that could not be compared is an error."""
    suite = ElementTree.Element(
        "testsuite",
        name="dicomnode replay",
        tests=str(len(results)),
        failures=str(sum(bool(result.changes) for result in results)),
        errors=str(sum(bool(result.error) for result in results)),
        time=f"{sum(result.seconds for result in results):.3f}",
    )
    for result in results:
        name = _printable(result.name)
        case = ElementTree.SubElement(suite, "testcase", classname="replay", name=name, time=f"{result.seconds:.3f}")
        if result.error:
            ElementTree.SubElement(case, "error", message=_printable(result.error))
        elif result.changes:
            lines = [_printable(str(change)) for change in result.changes]
            failure = ElementTree.SubElement(case, "failure", message=lines[0])
            failure.text = "\n".join(lines)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(suite).write(path, encoding="utf-8", xml_declaration=True)


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x08\x0b-\x1f\ud800-\udfff]", "?", text)

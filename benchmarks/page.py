"""What a reader waits for, in Chromium: python -m benchmarks.page STUDIES [COUNT]

STUDIES has a subfolder for each study. Each goes to a node that holds its results for an Orthanc, and is then opened
for the first time, given a target, brushed and released. The browser's own clock gives the first two times.
"""

import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measuring import spread, study_folders, three_series
from tests.support.browser import windows
from tests.support.browser_reader import Reader
from tests.support.processes import QUICK, Node
from tests.support.servers import Orthanc
from tests.support.studies import as_new_study

_STROKES = 5
_POLL_S = 0.01
_FIRST_IMAGE_MS = "performance.getEntriesByName('first image')[0].startTime"
_TIME_NEXT_STROKE = """void (window.strokeMs = new Promise((done) => {
  const report = document.getElementById("report");
  addEventListener("pointerup", (lifted) => {
    const observer = new MutationObserver(() => {
      if (report.dataset.saving !== "saved") return;
      observer.disconnect();
      done(performance.now() - lifted.timeStamp);
    });
    observer.observe(report, { attributes: true });
  }, { once: true, capture: true });
}))"""


@dataclass(frozen=True)
class Waits:
    """In seconds."""

    first_image: float
    stroke: float
    """From lifting the brush to its measurements in the page. It is the median of several strokes."""
    release_first: float
    """From the click to the first object in the PACS."""
    release_all: float
    """From the click to the last one: SEG, SR, summary and every overlay."""


def read_study(reader: Reader, node: Node, orthanc: Orthanc, folder: Path) -> Waits:
    datasets = as_new_study(three_series(folder))
    uid = datasets[0].StudyInstanceUID
    node.send(datasets)
    reader.open(f"{node.url}/studies/{node.outcome(uid)['id']}")
    reader.drawn()
    first_image = reader.window.evaluate(_FIRST_IMAGE_MS) / 1000

    reader.click("[data-tool=add]")
    x, y = reader.middle("[data-panel=t2] canvas")
    reader.window.click(x, y)
    reader.wait_for("#added_1.selected")
    reader.score("added_1", "category", 4)
    reader.window.press("b")
    strokes = []
    for number in range(1, _STROKES + 1):
        reader.wait_for_report()
        reader.window.evaluate(_TIME_NEXT_STROKE)
        reader.window.drag([(x, y), (x + 12 * number, y + 140), (x + 12 * number + 10, y + 150)])
        strokes.append(reader.window.evaluate("window.strokeMs") / 1000)

    reader.decide_all("accepted")
    reader.fill("#reviewer", "Reader")
    button = reader.middle("#release-button:enabled")
    started = time.perf_counter()
    reader.window.click(*button)
    arrivals = _arrival_times(orthanc, uid)
    if {delivery["state"] for delivery in node.outcome(uid)["deliveries"]} != {"delivered"}:
        raise RuntimeError(f"{folder.name} was not delivered")
    return Waits(first_image, statistics.median(strokes), arrivals[0] - started, arrivals[-1] - started)


def _arrival_times(orthanc: Orthanc, uid: str, quiet_s: float = 3.0) -> list[float]:
    """When the count of objects was seen to grow, until it has stood still."""
    times: list[float] = []
    count = 0
    while not times or time.perf_counter() - times[-1] < quiet_s:
        found = len(orthanc.instance_ids(uid))
        if found > count:
            times.append(time.perf_counter())
            count = found
        time.sleep(_POLL_S)
    return times


def main(studies: Path, count: int | None) -> None:
    with tempfile.TemporaryDirectory() as scratch, Orthanc(Path(scratch)) as orthanc, windows("chromium") as new_window:
        config = f'{QUICK}[[destinations]]\nname = "PACS"\naddress = "{orthanc.address}"\nrelease = "held"'
        with Node(Path(scratch), config) as node:
            reader = Reader(new_window(), size=(1920, 1080))
            reader.enter_by_link(node)
            waits = [read_study(reader, node, orthanc, folder) for folder in study_folders(studies)[:count]]
    print(f"Seconds, as median (range) of {len(waits)} studies")
    print(f"First image: {spread(wait.first_image for wait in waits)}")
    print(f"A brush stroke's new measurements: {spread(wait.stroke for wait in waits)}")
    print(f"Release to the first object in the PACS: {spread(wait.release_first for wait in waits)}")
    print(f"Release to the last object in the PACS: {spread(wait.release_all for wait in waits)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else None)

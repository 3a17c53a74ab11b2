"""CPU time of encoding a result, and of the calls behind the reader's page: python -m benchmarks.reader_report STUDIES

The networks run once for each study, and are not counted. Each figure is the median of the studies, in milliseconds.
"""

import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from dicomnode.clinical import Clinical
from dicomnode.imaging.files import read_studies
from dicomnode.imaging.study import Study
from dicomnode.processing.processor import ProcessingRequest, Processor
from dicomnode.review import Outline, Review
from dicomnode.settings.model import Settings


def steps_of(processor: Processor, study: Study) -> dict[str, Callable[[], object]]:
    """The calls to time, on one study."""
    pipeline = processor.pipeline
    result = processor.process(study, ProcessingRequest(outputs=()))
    saved = pipeline.save(result.analysis)
    analysis = pipeline.restore(saved)
    viewer = pipeline.viewer(analysis)
    assert viewer is not None
    gland = pipeline.measure(analysis, Clinical()).layers[0].outline.mask(viewer.grid.shape)
    target = {"added_1": pipeline.outline_at(analysis, viewer.first_voxel)}
    wider_gland = {"gland": Outline.of(gland | np.roll(gland, 3, axis=2))}
    encode = partial(processor.encode, study, result.choice, result.findings)
    return {
        "encode the default outputs": partial(encode, ProcessingRequest()),
        "encode RTSTRUCT and PDF": partial(encode, ProcessingRequest(["rtstruct", "pdf"])),
        "restore an analysis": partial(pipeline.restore, saved),
        "outline from a click": partial(pipeline.outline_at, analysis, viewer.first_voxel),
        "first stroke on a target": partial(pipeline.measure, analysis, Clinical(review=Review(outlines=target))),
        "stroke on the gland": partial(
            pipeline.measure, analysis, Clinical(review=Review(outlines=target | wider_gland))
        ),
    }


def main(folder: Path) -> None:
    """Prints a line for each call."""
    processor = Processor(Settings())
    milliseconds = defaultdict(list)
    for study in read_studies(folder).studies:
        for name, step in steps_of(processor, study).items():
            started = time.process_time()
            step()
            milliseconds[name].append(1000 * (time.process_time() - started))
    for name, times in milliseconds.items():
        print(f"{name:30}{statistics.median(times):6.0f}   (at most {max(times):.0f})")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

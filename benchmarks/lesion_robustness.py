"""Whether a study's category outlasts what other scanners do: python -m benchmarks.lesion_robustness DATA [BUNDLE]

Each labelled DICOM study is judged out of fold, as it is and after each alteration. Categories 1 and 2 count as one.
"""

import sys
from pathlib import Path

from dicomnode.errors import UnusableImagesError
from dicomnode.imaging.volume import Volume
from dicomnode_models.data.layouts import open_data
from dicomnode_models.evaluation.fold_selector import FoldSelector
from dicomnode_models.evaluation.robustness import ALTERATIONS
from dicomnode_models.evaluation.statistics import proportion
from dicomnode_models.evaluation.text import as_row
from dicomnode_prostate.analysis.analyser import Outline, ProstateAnalyser
from dicomnode_prostate.pipeline import shipped_bundle
from dicomnode_prostate.selection.exam import Diffusion


def verdict(analyser: ProstateAnalyser, t2: Volume, diffusion: Diffusion, outline: Outline) -> tuple[int | None, float]:
    """The study's category, and its highest probability."""
    try:
        analysis = analyser.examine(t2, diffusion, outline)
    except UnusableImagesError:
        return None, 0.0
    category = analysis.findings.category
    return category and max(category, 2), max(analysis.detection.sextant_probabilities)


def main(data_folder: Path, bundle: Path) -> None:
    selector = FoldSelector(bundle, "cpu", out_of_fold=True)
    print(f"| Study | As it is | {' | '.join(ALTERATIONS)} |\n|{' --- |' * (len(ALTERATIONS) + 2)}")
    kept = []
    for record in open_data(data_folder).exams:
        if not (data_folder / "studies" / record.name).is_dir():
            continue
        exam = record.read()
        assert exam.t2 is not None
        assert exam.diffusion is not None
        analyser = selector.view_for(record.patient).analyser
        outline = analyser.outline(exam.t2)
        altered = [alter(exam.diffusion, outline.anatomy.gland) for alter in ALTERATIONS.values()]
        verdicts = [verdict(analyser, exam.t2, diffusion, outline) for diffusion in (exam.diffusion, *altered)]
        kept += [category == verdicts[0][0] for category, _ in verdicts[1:]]
        cells = [f"{category} ({probability:.0%})" for category, probability in verdicts]
        print(f"| {record.name} | {' | '.join(cells)} |", flush=True)
    figure = proportion(kept)
    assert figure is not None
    print("\nCategory kept: {1} ({3}, 95% interval {2})".format(*as_row("kept", figure)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]) if sys.argv[2:] else shipped_bundle())

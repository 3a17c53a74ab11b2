"""Trains variants of the lesion finder, and measures each out of fold on the outlined slices.

    python -m benchmarks.lesion_trials DATA WORK [VARIANT ...]

Each variant takes about a minute of one core. The figures need no calibration, as they depend only on ranks.
"""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dicomnode.inference import Ensemble, Network
from dicomnode_models.data.finding_slices import FindingSlice
from dicomnode_models.data.folds import fold_of
from dicomnode_models.data.layouts import open_data
from dicomnode_models.evaluation.slices import SliceOutcome, slice_figures, slice_outcome
from dicomnode_models.evaluation.text import as_row
from dicomnode_models.export import member_models
from dicomnode_models.recipes import ALL_FOLDS, SHIPPED
from dicomnode_models.record import RunRecord
from dicomnode_models.training.prepared import Prepared, prepare
from dicomnode_models.training.run import Member
from dicomnode_prostate.analysis.analyser import ProstateAnalyser
from dicomnode_prostate.analysis.lesions import find_lesions
from dicomnode_prostate.pipeline import shipped_bundle
from dicomnode_prostate.plan import Plan

VARIANTS: dict[str, dict[str, Any]] = {
    "shipped": {},
    "u-net-alone": {"scales_mm": (), "widths": (12, 16), "learning_rate": 3e-3},
    "faster-u-net": {"learning_rate": 2e-3, "scale_space_speed": 30},
    "no-wide-blur": {"scales_mm": (1.0, 2.2, 5.0)},
    "no-painted-lesions": {"painted_a_step": 0},
    "no-gland-volume": {"plan": {"lesion_calibration": {"volume_slope": 0}}},
    "with-histogram-loss": {"slice_grade_weight": 0.5},
}


def out_of_fold(
    prepared: Prepared, record: RunRecord, slices: Sequence[FindingSlice], plan: Plan, folder: Path
) -> list[SliceOutcome]:
    """Trains a member for each fold, and has it search the slices of the men whom it never saw."""
    for fold in ALL_FOLDS:
        Member(prepared, folder, record, "ucnet", fold).train()
    members = [Ensemble([Network(model)]) for model in member_models(folder, record.config, "ucnet").values()]
    outcomes = []
    for finding in slices:
        detection = find_lesions(members[fold_of(finding.patient)], record.config.ucnet.plan, finding.as_exam())
        outcomes.append(slice_outcome(finding, detection, plan))
    return outcomes


def main(data_folder: Path, work: Path, names: Sequence[str]) -> None:
    data = open_data(data_folder)
    slices = [finding for finding in data.findings if finding.cancers]
    analyser = ProstateAnalyser(shipped_bundle())
    print("| Variant | Mean sensitivity | Peripheral cancers |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as cache:
        prepared = prepare(data, SHIPPED, {"ucnet"}, lambda t2: analyser.outline(t2).anatomy, Path(cache))
        for name in names or VARIANTS:
            config = SHIPPED.changed({"ucnet": VARIANTS[name]})
            record = RunRecord(config=config, seed=0, data=data_folder, biopsies=None, base=None, fine_tune=False)
            figures = slice_figures(out_of_fold(prepared, record, slices, analyser.plan, work / name))
            rows = [as_row(key, figures[key]) for key in ("mean_sensitivity", "mean_sensitivity_peripheral")]
            print(f"| {name} | {' | '.join(f'{row.value} ({row.interval})' for row in rows)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])

"""Picks the members of a bundle that may judge a patient."""

import copy
from dataclasses import dataclass
from pathlib import Path

from dicomnode.errors import UsageError
from dicomnode.inference import Compute, Device
from dicomnode_models.data.folds import fold_of
from dicomnode_models.record import UNCALIBRATED, Calibrations, TrainingRecord, member_name
from dicomnode_prostate.analysis.analyser import ProstateAnalyser
from dicomnode_prostate.plan import NETWORKS
from dicomnode_prostate.settings import AnalysisSettings


@dataclass(frozen=True)
class View:
    """A bundle as it may be used on one patient."""

    analyser: ProstateAnalyser
    calibrations: Calibrations
    unseen_by: frozenset[str]
    """The networks whose figures count for this patient."""


class FoldSelector:
    """Out of fold, a patient gets the members and the calibration that never saw him. Else he gets the whole bundle."""

    def __init__(
        self, bundle: Path, device: Device, out_of_fold: bool, settings: AnalysisSettings | None = None
    ) -> None:
        self.analyser = ProstateAnalyser(bundle, Compute(device), settings, all_members=out_of_fold)
        self.out_of_fold = out_of_fold
        plan = self.analyser.plan
        if out_of_fold and (plan.outside_gland or plan.outside_lesions):
            raise UsageError("--out-of-fold cannot know which patients an imported model has seen")
        self._record = TrainingRecord.read(bundle) if out_of_fold or TrainingRecord.exists_in(bundle) else None

    def view_for(self, patient: str) -> View:
        if self._record is None:
            return View(self.analyser, UNCALIBRATED, frozenset(NETWORKS))
        if not self.out_of_fold:
            return View(self.analyser, self._record.calibrations, frozenset(NETWORKS))
        fold = fold_of(patient)
        plan = self.analyser.plan
        unseen = {
            name: (member_name(name, fold),) for name in NETWORKS if member_name(name, fold) in plan.members[name]
        }
        calibrations = self._record.fold_calibrations.get(fold, self._record.calibrations)
        analyser = copy.copy(self.analyser)
        analyser.plan = calibrations.applied_to(plan).model_copy(update={"members": plan.members | unseen})
        return View(analyser, calibrations, frozenset(unseen))

"""Picks the members of a bundle that may judge a patient."""

import copy
from dataclasses import dataclass
from pathlib import Path

from dicomnode.inference import Compute, Device
from dicomnode_models.data.folds import fold_of
from dicomnode_models.record import Calibrations, TrainingRecord, member_name
from dicomnode_prostate.analysis.analyser import ProstateAnalyser
from dicomnode_prostate.plan import NETWORKS


@dataclass(frozen=True)
class View:
    analyser: ProstateAnalyser
    calibrations: Calibrations
    unseen_by: frozenset[str]
    """The networks whose figures count for this patient."""


class FoldSelector:
    def __init__(self, bundle: Path, device: Device, out_of_fold: bool) -> None:
        self.analyser = ProstateAnalyser(bundle, Compute(device))
        self.record = TrainingRecord.read(bundle)
        self.out_of_fold = out_of_fold

    def view_for(self, patient: str) -> View:
        if not self.out_of_fold:
            return View(self.analyser, self.record.calibrations, frozenset(NETWORKS))
        fold, plan = fold_of(patient), self.analyser.plan
        unseen = {name: (member,) for name in NETWORKS if (member := member_name(name, fold)) in plan.members[name]}
        calibrations = self.record.fold_calibrations.get(fold, self.record.calibrations)
        analyser = copy.copy(self.analyser)
        ucnet = plan.ucnet.model_copy(update={"lesion_calibration": calibrations.lesion})
        analyser.plan = plan.model_copy(update={"members": plan.members | unseen, "ucnet": ucnet})
        return View(analyser, calibrations, frozenset(unseen))

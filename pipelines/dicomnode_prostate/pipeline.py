"""The prostate pipeline, as the node sees it. Heavy parts load when first used: the listener only chooses series."""

from collections.abc import Callable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from pydicom import Dataset, uid

from dicomnode.choice import Choice
from dicomnode.imaging.study import Study
from dicomnode.pipeline import Change, Pipeline, Status
from dicomnode.result_context import ResultContext
from dicomnode_prostate import choose, compare
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.outputs import words
from dicomnode_prostate.outputs.read_sr import read_report
from dicomnode_prostate.phantom import Phantom
from dicomnode_prostate.settings import AnalysisSettings

if TYPE_CHECKING:
    from dicomnode.inference import Device
    from dicomnode_prostate.analysis.analyser import ProstateAnalyser


def shipped_bundle() -> Path:
    return Path(str(files("dicomnode_bundle")))


class ProstatePipeline(Pipeline[Findings]):
    settings_type = AnalysisSettings
    findings_type = Findings
    sop_classes = frozenset({uid.MRImageStorage, uid.EnhancedMRImageStorage, uid.LegacyConvertedEnhancedMRImageStorage})

    def choose(self, study: Study) -> Choice:
        return choose.choose(study, self.settings)

    def load(self, models: Path | None, device: "Device") -> "ProstateAnalyser":
        from dicomnode_prostate.analysis.analyser import ProstateAnalyser

        return ProstateAnalyser(models or shipped_bundle(), device, self.settings)

    def refusal(self, choice: Choice, status: Status, reason: str) -> Findings:
        return Findings(status=status, reason=reason, series=choose.series_used(choice))

    def encoders(self) -> Mapping[str, Callable[[Findings, ResultContext], Dataset | None]]:
        from dicomnode_prostate.outputs.seg import encode_seg
        from dicomnode_prostate.outputs.sr import encode_sr

        return {"seg": encode_seg, "sr": encode_sr}

    def compare(self, baseline: Findings, current: Findings) -> list[Change]:
        return compare.compare(baseline, current)

    def read_report(self, dataset: Dataset) -> Findings | None:
        return read_report(dataset)

    def describe(self, findings: Findings) -> list[str]:
        return words.describe(findings)

    def demo_study(self) -> list[Dataset]:
        return Phantom().datasets()

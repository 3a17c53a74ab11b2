"""The prostate pipeline, as the node sees it. Heavy parts load when first used: the listener only chooses series."""

from collections.abc import Mapping
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydicom import Dataset, uid

from dicomnode.choice import Choice
from dicomnode.clinical import Clinical, Offer
from dicomnode.imaging.study import Study
from dicomnode.imaging.volume import Volume
from dicomnode.outputs import Output
from dicomnode.pipeline import Change, Encoder, Pipeline, Status
from dicomnode.review import Cell, Comparison, Measured, Outline, Review, ReviewItem, Viewer
from dicomnode_prostate import compare, saved, wording
from dicomnode_prostate.clinical import PSA, TREATED
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.outputs import tables
from dicomnode_prostate.review import amend, page
from dicomnode_prostate.review.earlier import compare_with_earlier
from dicomnode_prostate.selection import series
from dicomnode_prostate.settings import AnalysisSettings

if TYPE_CHECKING:
    from PIL.Image import Image

    from dicomnode.imaging.segments import Segmentation
    from dicomnode.inference import Compute
    from dicomnode_prostate.analysis.analyser import ProstateAnalyser

_MR_CLASSES = (uid.MRImageStorage, uid.EnhancedMRImageStorage, uid.LegacyConvertedEnhancedMRImageStorage)
_CAPTURE = (uid.SecondaryCaptureImageStorage,)


def shipped_bundle() -> Path:
    """The folder of the models that come with the package."""
    return Path(str(files("dicomnode_bundle")))


class ProstatePipeline(Pipeline[Findings]):
    """Outlines the gland on prostate MRI, finds lesions, and gives each a category. `Pipeline` explains the methods."""

    settings_type = AnalysisSettings
    settings: AnalysisSettings
    findings_type = Findings
    sop_classes = frozenset(_MR_CLASSES)
    outputs: ClassVar = {
        "seg": Output((uid.SegmentationStorage,), 9001, "AI prostate SEG (research)"),
        "sr": Output((uid.ComprehensiveSRStorage,), 9002, "AI prostate report (research)", needs=("seg",)),
        "summary": Output(_CAPTURE, 9003, "AI prostate summary (research)"),
        "overlay": Output(_CAPTURE, 9004, "AI prostate outlines on T2 (research)"),
        "pdf": Output((uid.EncapsulatedPDFStorage,), 9005, "AI prostate PDF (research)", default=False),
        "probability_map": Output((uid.ParametricMapStorage,), 9006, "AI cancer probability (research)", default=False),
        "source_t2": Output(_MR_CLASSES, default=False),
        "rtstruct": Output(
            (uid.RTStructureSetStorage,), 9007, "AI prostate targets (research)", default=False, guides_treatment=True
        ),
    }
    volume_names: ClassVar = {"t2": "t2w?", "adc": "adc", "high_b": "high[_-]?b|hbv|dwi"}
    report_template = files("dicomnode_prostate").joinpath("outputs/report.txt.jinja").read_text(encoding="utf-8")
    table_columns = tables.COLUMNS
    clinical_fields = (PSA, TREATED)
    decision_columns = page.DECISION_COLUMNS
    takes_outlines = True

    def choose(self, study: Study) -> Choice:
        return series.choose(study, self.settings)

    def load(self, models: Path | None, compute: "Compute") -> "ProstateAnalyser":
        from dicomnode_prostate.analysis.analyser import ProstateAnalyser

        return ProstateAnalyser(models or shipped_bundle(), compute, self.settings)

    def refusal(self, choice: Choice, status: Status, reason: str) -> Findings:
        return Findings(status=status, reason=reason, series=series.series_used(choice), offers=choice.offers)

    def encoders(self) -> Mapping[str, Encoder[Findings]]:
        from dicomnode_prostate.outputs import captures, fusion, pdf, probability_map, seg, sr

        return {
            "seg": partial(seg.encode_seg, with_sextants=self.settings.sextant_segments),
            "sr": partial(sr.encode_sr, with_sextants=self.settings.sextant_segments),
            "summary": captures.encode_summary,
            "overlay": captures.encode_overlay,
            "pdf": pdf.encode_pdf,
            "probability_map": probability_map.encode_probability_map,
            "source_t2": fusion.source_t2,
            "rtstruct": fusion.encode_rtstruct,
        }

    def compare(self, baseline: Findings, current: Findings) -> list[Change]:
        return compare.compare(baseline, current)

    def read_report(self, dataset: Dataset) -> Findings | None:
        from dicomnode_prostate.outputs.read_sr import read_report

        return read_report(dataset)

    def describe(self, findings: Findings) -> list[str]:
        return wording.describe(findings)

    def demo_study(self) -> list[Dataset]:
        from dicomnode_prostate.phantom import Phantom

        return Phantom().datasets()

    def amend(self, findings: Findings, clinical: Clinical) -> Findings:
        return amend.amend(findings, clinical)

    def review_items(self, findings: Findings) -> list[ReviewItem]:
        return list(page.measure(findings, Clinical()).items)

    def measure(self, analysis: Findings, clinical: Clinical) -> Measured[Findings]:
        return page.measure(analysis, clinical)

    def model_version(self, findings: Findings) -> str | None:
        return findings.models

    def viewer(self, analysis: Findings) -> Viewer | None:
        return page.viewer(analysis)

    def outline_at(self, analysis: Findings, voxel: tuple[int, int, int], image: str | None = None) -> Outline:
        from dicomnode_prostate.review.click import outline_at

        return outline_at(analysis, voxel, image)

    def review_from(self, analysis: Findings, segmentation: "Segmentation") -> Review:
        from dicomnode_prostate.review.foreign import review_from

        return review_from(analysis, segmentation)

    def diagram(self, findings: Findings) -> "Image | None":
        from dicomnode_prostate.pictures.sector_map import draw_sector_map

        if findings.lesions is None:
            return None
        return draw_sector_map(findings.lesions, findings.rejected_lesions)

    def offered_values(self, analysis: Findings) -> Mapping[str, Offer]:
        return analysis.offers

    def compare_with_earlier(self, findings: Findings, earlier: Findings) -> Comparison:
        return compare_with_earlier(findings, earlier)

    def save(self, findings: Findings) -> bytes:
        return saved.save(findings)

    def restore(self, content: bytes) -> Findings:
        return saved.restore(content)

    def summary(self, findings: Findings, revision: int) -> "Image | None":
        from dicomnode_prostate.pictures.summary import draw_summary

        return None if findings.status is Status.IGNORED else draw_summary(findings, revision)

    def masks(self, findings: Findings) -> Mapping[str, Volume]:
        return findings.mask_volumes

    def report_values(self, findings: Findings) -> dict[str, Any]:
        return super().report_values(findings) | tables.sentences(findings)

    def table_rows(self, findings: Findings) -> Mapping[str, list[dict[str, Cell]]]:
        return tables.rows(findings)

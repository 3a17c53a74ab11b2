"""Loaded networks, and the analysis that they serve: volumes in, frozen findings out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from dicomnode.bundle import Bundle
from dicomnode.choice import Cause, Choice
from dicomnode.errors import UnusableImagesError
from dicomnode.imaging.grid import Floats
from dicomnode.imaging.volume import Volume
from dicomnode.inference import Compute, Ensemble
from dicomnode.pipeline import Analyser, Status
from dicomnode_prostate.analysis import report
from dicomnode_prostate.analysis.detection import (
    Candidate,
    Detection,
    SearchedExam,
    highest_near,
    sextants_by_candidates,
)
from dicomnode_prostate.analysis.extension_input import epenet_channels
from dicomnode_prostate.analysis.gland import outline_gland
from dicomnode_prostate.analysis.lesions import find_lesions
from dicomnode_prostate.analysis.motion import Alignment, align
from dicomnode_prostate.analysis.networks import load_members
from dicomnode_prostate.analysis.outside import detect_with_outside_model, outline_with_outside_model
from dicomnode_prostate.analysis.quality import assess
from dicomnode_prostate.analysis.spot_lesions import find_lesions_by_spots
from dicomnode_prostate.anatomy.sextants import SEXTANTS, Sextant
from dicomnode_prostate.anatomy.zones import Anatomy
from dicomnode_prostate.findings import Findings, ModelsUsed
from dicomnode_prostate.outside_plan import OutsidePlan
from dicomnode_prostate.plan import PIPELINE, Plan
from dicomnode_prostate.scoring import REPORTED_FROM_CATEGORY
from dicomnode_prostate.selection.exam import (
    Diffusion,
    diffusion_of_files,
    read_diffusion,
    read_t2,
    without_blank_ends,
)
from dicomnode_prostate.selection.series import series_used
from dicomnode_prostate.settings import AnalysisSettings


@dataclass(frozen=True)
class Outline:
    """The gland, with what the reader should know about how it was outlined."""

    anatomy: Anatomy
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Analysis:
    """The findings of an exam, with what lies behind them."""

    findings: Findings
    detection: Detection
    diffusion: Diffusion
    """As it was moved onto the T2."""


class ProstateAnalyser(Analyser[Findings]):
    """The networks of one bundle. `examine` is the whole analysis, from top to bottom."""

    def __init__(
        self,
        folder: Path,
        compute: Compute | None = None,
        settings: AnalysisSettings | None = None,
        all_members: bool = False,
    ) -> None:
        """`all_members` also loads those that serve only for out-of-fold figures."""
        self.bundle = Bundle.open(folder, PIPELINE)
        self.plan = self.bundle.read_plan(Plan)
        loaded = self.plan.model_copy(update={"served_members": {}}) if all_members else self.plan
        self.members = load_members(self.bundle, loaded, compute or Compute())
        self.placement = next(iter(self.members.values())).placement
        self.settings = settings or AnalysisSettings()

    @property
    def fingerprint(self) -> str:
        return self.bundle.digest

    @property
    def model_version(self) -> str:
        return self.bundle.manifest.version

    @property
    def network_seconds(self) -> float:
        return sum(member.seconds for member in self.members.values())

    def analyse(self, choice: Choice) -> Findings:
        def diffusion() -> Diffusion:
            if not choice.analysable:
                raise UnusableImagesError(choice.reason)
            return read_diffusion(choice)

        try:
            if "t2" not in choice.inputs or choice.cause is Cause.ORGAN_REMOVED:
                raise UnusableImagesError(choice.reason)
            findings = report.with_sources(self._findings(read_t2(choice), diffusion), choice)
        except UnusableImagesError as error:
            reason = choice.reason or str(error)
            findings = Findings(status=Status.NOT_ANALYSED, reason=reason, models=self.model_version)
        return findings.model_copy(update={"series": series_used(choice)})

    def analyse_volumes(self, volumes: Mapping[str, Volume]) -> Findings:
        t2 = without_blank_ends(volumes["t2"], "the T2 image")
        findings = self._findings(t2, partial(diffusion_of_files, volumes))
        return report.on_grid(findings, volumes["t2"].grid)

    def _findings(self, t2: Volume, read: Callable[[], Diffusion]) -> Findings:
        """Where only the search for lesions is impossible, the gland is still outlined and measured."""
        read = cache(read)
        needs_diffusion = self.plan.outside_gland and self.plan.outside_gland.needs_diffusion
        outline = self.outline(t2, read() if needs_diffusion else None)
        try:
            return self.examine(t2, read(), outline).findings
        except UnusableImagesError as error:
            return report.gland_only(t2, outline.anatomy, str(error), self.models_used)

    def examine(self, t2: Volume, diffusion: Diffusion, outline: Outline) -> Analysis:
        """Everything after the gland's outline. Raises UnusableImagesError where no sextant can be assessed."""
        anatomy = outline.anatomy
        alignment = align(t2, diffusion, anatomy.gland) if self.settings.correct_motion else Alignment(diffusion)
        diffusion = alignment.diffusion
        quality = assess(anatomy, t2.grid, diffusion)
        detection = self.detect(SearchedExam.whole(t2, diffusion, anatomy))
        evidence = report.Evidence(
            t2=t2,
            diffusion=diffusion,
            anatomy=anatomy,
            candidates=detection.candidates,
            sextant_probabilities=detection.sextant_probabilities,
            probability_map=detection.probability_map,
            extension_map=partial(self.cancer_map, t2, diffusion, anatomy.gland),
            extension_rule=self.settings.extension,
            quality=quality.after_search(self._flagged_sextants(detection)),
            plan=self.plan,
            models=self.models_used,
            notes=(*outline.notes, *diffusion.notes),
            warnings=alignment.warnings,
        )
        return Analysis(report.findings_of(evidence), detection, diffusion)

    def outline(self, t2: Volume, diffusion: Diffusion | None = None) -> Outline:
        """The gland and its zones. Only an imported model may need the diffusion images for it."""
        anatomy = outline_gland(t2, self._ensemble("locator"), self._ensemble("gland"), self.plan)
        if not self.plan.outside_gland:
            return Outline(anatomy)
        outside = outline_with_outside_model(self.plan.outside_gland, self.members, t2, diffusion, anatomy)
        return Outline(outside.anatomy, outside.notes)

    def detect(self, exam: SearchedExam) -> Detection:
        """Every candidate lesion and its probability, by the bundle's lesion finder."""
        if self.plan.outside_lesions:
            detection = self._detect_with(self.plan.outside_lesions, exam)
        elif self.plan.ucnet.reading == "map":
            detection = find_lesions(self._ensemble("ucnet"), self.plan.ucnet, exam)
        else:
            detection = find_lesions_by_spots(self._ensemble("ucnet"), self.plan.ucnet, exam)
        if self.plan.site_calibration:
            return detection.recalibrated(self.plan.site_calibration)
        return detection

    def cancer_map(self, t2: Volume, diffusion: Diffusion, gland: Volume) -> Floats:
        """EPENet's probability of cancer, on the gland's grid."""
        window = self.plan.epenet.window.around(gland, gland.grid)
        images = epenet_channels(
            t2.resampled(window).voxels,
            diffusion.adc.resampled(window).voxels,
            gland.resampled(window).voxels > 0.5,
            self.plan.epenet,
        )
        cancer = self._ensemble("epenet")(images=images)["cancer"]
        return Volume(cancer, window).resampled(gland.grid).voxels

    @property
    def models_used(self) -> ModelsUsed:
        """The bundle's version, and the names of any imported models."""
        tasks = {"gland": self.plan.outside_gland, "lesions": self.plan.outside_lesions}
        names = tuple(f"{outside.name} ({task})" for task, outside in tasks.items() if outside)
        uncalibrated = self.plan.outside_lesions is not None and self.plan.site_calibration is None
        return ModelsUsed(self.model_version, names, uncalibrated)

    def _flagged_sextants(self, detection: Detection) -> list[Sextant]:
        scores = zip(SEXTANTS, detection.sextant_probabilities, strict=True)
        return [sextant for sextant, probability in scores if self.plan.category(probability) >= REPORTED_FROM_CATEGORY]

    def _ensemble(self, network: str) -> Ensemble:
        return Ensemble([self.members[member] for member in self.plan.serving(network)])

    def _detect_with(self, outside: OutsidePlan, exam: SearchedExam) -> Detection:
        if exam.t2 is None:
            raise UnusableImagesError("an imported lesion model needs whole exams with a T2")
        found = detect_with_outside_model(outside, self.members, exam.t2, exam.diffusion, exam.anatomy)
        candidates = [Candidate(lesion.mask, lesion.peak_lps_mm, lesion.score) for lesion in found.candidates]
        sextants = sextants_by_candidates(candidates, found.probability.voxels, exam.anatomy)
        return Detection(candidates, sextants, found.probability.voxels, partial(highest_near, found.probability))

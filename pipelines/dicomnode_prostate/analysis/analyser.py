"""Loaded networks, and the analysis that they serve: volumes in, frozen findings out."""

from pathlib import Path

import numpy as np
from pydantic import ValidationError

from dicomnode.bundle import MANIFEST_NAME, Bundle
from dicomnode.choice import Choice
from dicomnode.errors import NodeError, UnusableImagesError, describe_invalid
from dicomnode.imaging.grid import Floats
from dicomnode.imaging.volume import Volume
from dicomnode.inference import Device, Ensemble, load_networks
from dicomnode.pipeline import Clinical, Status
from dicomnode_prostate.analysis import quality, report
from dicomnode_prostate.analysis.extension import Surroundings, find_extension
from dicomnode_prostate.analysis.extension_input import epenet_channels
from dicomnode_prostate.analysis.gland import Anatomy, outline_gland
from dicomnode_prostate.analysis.lesions import run_ucnet
from dicomnode_prostate.analysis.motion import aligned
from dicomnode_prostate.analysis.sextants import SextantFrame
from dicomnode_prostate.choose import series_used
from dicomnode_prostate.exam import Diffusion, read_diffusion, read_t2
from dicomnode_prostate.findings import REPORTED_FROM_CATEGORY, Findings, Masks, study_category
from dicomnode_prostate.plan import NETWORKS, Plan
from dicomnode_prostate.settings import AnalysisSettings
from dicomnode_prostate.study_text import NO_GLAND, TREATED_REASON


class ProstateAnalyser:
    def __init__(self, folder: Path, device: Device, settings: AnalysisSettings | None = None) -> None:
        self.bundle = Bundle.open(folder)
        try:
            self.plan = Plan.model_validate(self.bundle.manifest.plan)
        except ValidationError as error:
            raise NodeError(f"{folder / MANIFEST_NAME} has no valid plan: {describe_invalid(error)}") from error
        if missing := [name for name in NETWORKS if not self.plan.members.get(name)]:
            raise NodeError(f"{folder / MANIFEST_NAME} lists no member of the network '{missing[0]}'")
        self.members = load_networks(self.bundle, [one for name in NETWORKS for one in self.plan.members[name]], device)
        self.settings = settings or AnalysisSettings()

    @property
    def networks(self) -> dict[str, Ensemble]:
        return {name: Ensemble([self.members[one] for one in self.plan.members[name]]) for name in NETWORKS}

    @property
    def fingerprint(self) -> str:
        return self.bundle.digest

    def analyse(self, choice: Choice, clinical: Clinical) -> Findings:
        """Where only the lesion analysis is impossible, the gland is still outlined and measured."""
        known = {"series": series_used(choice), "models": self.bundle.manifest.version}
        anatomy = None
        try:
            if "t2" in choice.inputs and choice.reason != TREATED_REASON.format(NO_GLAND):
                t2 = read_t2(choice)
                anatomy = self.outline(t2)
            if anatomy is None or choice.reason:
                raise UnusableImagesError(choice.reason)
            findings = self.find(t2, self.align(t2, read_diffusion(choice), anatomy), anatomy)
            return findings.model_copy(update=known | {"notes": (*findings.notes, *choice.notes)})
        except UnusableImagesError as error:
            gland, masks = (report.gland(anatomy), Masks(anatomy.zones)) if anatomy else (None, None)
            refusal = Findings(status=Status.NOT_ANALYSED, reason=choice.reason or str(error), gland=gland, masks=masks)
            return refusal.model_copy(update=known)

    def outline(self, t2: Volume) -> Anatomy:
        return outline_gland(t2, self.networks["locator"], self.networks["gland"], self.plan)

    def align(self, t2: Volume, diffusion: Diffusion, anatomy: Anatomy) -> Diffusion:
        return aligned(t2, diffusion, anatomy.gland) if self.settings.correct_motion else diffusion

    def cancer_map(self, t2: Volume, diffusion: Diffusion, gland: Volume) -> Floats:
        """EPENet's probability of cancer, on the gland's grid."""
        plan = self.plan.epenet
        window = plan.window.around(gland, gland.grid)
        t2_image, adc, inside = (volume.resampled(window).voxels for volume in (t2, diffusion.adc, gland))
        cancer = self.networks["epenet"](images=epenet_channels(t2_image, adc, inside > 0.5, plan))["cancer"]
        return Volume(cancer, window).resampled(gland.grid).voxels

    def find(self, t2: Volume, diffusion: Diffusion, anatomy: Anatomy) -> Findings:
        gland = anatomy.gland
        around, frame = Surroundings(gland), SextantFrame.of(gland)
        sextant_index = frame.index_map(gland.grid)
        seen = quality.assess(gland, sextant_index, t2.grid, diffusion)
        result = run_ucnet(self.networks["ucnet"], self.plan.ucnet, t2, diffusion, around, frame)
        reported = [one for one in result.candidates if self.plan.category(one.probability) >= REPORTED_FROM_CATEGORY]

        rule = self.settings.extension
        # Extension is attached to lesions, so without one EPENet's map could change nothing.
        needed = bool(reported) or not rule.needs_lesion
        cancer = self.cancer_map(t2, diffusion, gland) if needed else np.zeros(gland.grid.shape)
        extension = find_extension(cancer, around, [one.mask for one in reported], rule)

        measure = report.Measurer(anatomy, around, sextant_index, diffusion.adc.resampled(gland.grid).voxels, self.plan)
        lesions = list(map(measure.lesion, reported, extension.contact_mm_by_lesion))
        order = sorted(range(len(lesions)), key=lambda index: report.index_lesion_first(lesions[index]))
        sextants = measure.sextants(result.sextant_probabilities, lesions, extension, seen)
        return Findings(
            status=Status.ANALYSED,
            category=study_category(sextants),
            gland=report.gland(anatomy),
            lesions=tuple(lesions[index] for index in order),
            sextants=sextants,
            notes=(*diffusion.notes, *seen.notes),
            calibration_note=self.plan.calibration_note,
            masks=Masks(anatomy.zones, tuple(reported[index].mask for index in order), extension.beyond_capsule),
        )

"""Loaded networks, and the analysis that they serve: volumes in, frozen findings out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from dicomnode.bundle import MANIFEST_NAME, Bundle
from dicomnode.choice import Choice
from dicomnode.errors import NodeError, UnusableImagesError, describe_invalid
from dicomnode.imaging.grid import Floats, Mask
from dicomnode.imaging.segments import Segment
from dicomnode.imaging.volume import Volume
from dicomnode.inference import Compute, Ensemble, load_networks
from dicomnode.pipeline import Analyser, Status
from dicomnode_prostate.analysis import quality, report
from dicomnode_prostate.analysis.display import shown_images
from dicomnode_prostate.analysis.extension import Surroundings, find_extension
from dicomnode_prostate.analysis.extension_input import epenet_channels
from dicomnode_prostate.analysis.gland import outline_gland
from dicomnode_prostate.analysis.lesions import run_ucnet, scored
from dicomnode_prostate.analysis.motion import aligned
from dicomnode_prostate.anatomy.sextants import SEXTANTS, SextantFrame
from dicomnode_prostate.anatomy.zones import Anatomy
from dicomnode_prostate.findings import REPORTED_FROM_CATEGORY, Findings, study_category
from dicomnode_prostate.maps import Maps
from dicomnode_prostate.plan import NETWORKS, Plan
from dicomnode_prostate.review.amend import overruled
from dicomnode_prostate.review.corrected import read_outlines
from dicomnode_prostate.selection.exam import Diffusion, diffusion_of_files, read_diffusion, read_t2, without_blank_ends
from dicomnode_prostate.selection.series import series_used
from dicomnode_prostate.selection.study_text import NO_GLAND, TREATED_REASON
from dicomnode_prostate.settings import AnalysisSettings


class ProstateAnalyser(Analyser[Findings]):
    def __init__(self, folder: Path, compute: Compute | None = None, settings: AnalysisSettings | None = None) -> None:
        self.bundle = Bundle.open(folder)
        try:
            self.plan = Plan.model_validate(self.bundle.manifest.plan)
        except ValidationError as error:
            raise NodeError(f"{folder / MANIFEST_NAME} has no valid plan: {describe_invalid(error)}") from error
        if missing := [name for name in NETWORKS if not self.plan.members.get(name)]:
            raise NodeError(f"{folder / MANIFEST_NAME} lists no member of the network '{missing[0]}'")
        names = [one for name in NETWORKS for one in self.plan.members[name]]
        self.members = load_networks(self.bundle, names, compute or Compute())
        self.runs_on = self.members[names[0]].runs_on
        self.settings = settings or AnalysisSettings()

    @property
    def networks(self) -> dict[str, Ensemble]:
        return {name: Ensemble([self.members[one] for one in self.plan.members[name]]) for name in NETWORKS}

    @property
    def fingerprint(self) -> str:
        return self.bundle.digest

    @property
    def network_seconds(self) -> float:
        return sum(member.seconds for member in self.members.values())

    def warm_up(self) -> None:
        """A GPU plans anew for each shape. The largest windows are rare, and would only claim memory."""
        plan = self.plan
        windows = {
            "locator": plan.locator,
            "gland": plan.gland,
            "ucnet": plan.ucnet.window,
            "epenet": plan.epenet.window,
        }
        for name, window in windows.items():
            for member in (one for one in self.networks[name].members if one.on_gpu):
                for slices, rows, columns in window.shapes[:2]:
                    member.warm_up(slices=slices, rows=rows, columns=columns, regions=len(SEXTANTS))

    def analyse(self, choice: Choice) -> Findings:
        return self._analyse_study(choice, None)

    def analyse_corrected(self, choice: Choice, segments: Sequence[Segment]) -> Findings:
        return self._analyse_study(choice, segments)

    def analyse_volumes(self, volumes: Mapping[str, Volume]) -> Findings:
        t2 = without_blank_ends(volumes["t2"], "the T2 image")
        findings = self._analyse(t2, lambda: diffusion_of_files(volumes), None)
        assert findings.maps is not None
        return findings.model_copy(update={"maps": replace(findings.maps, t2_grid=volumes["t2"].grid)})

    def _analyse_study(self, choice: Choice, segments: Sequence[Segment] | None) -> Findings:
        def diffusion() -> Diffusion:
            if choice.reason:
                raise UnusableImagesError(choice.reason)
            return read_diffusion(choice)

        known = {"series": series_used(choice), "models": self.bundle.manifest.version}
        try:
            if "t2" not in choice.inputs or choice.reason == TREATED_REASON.format(NO_GLAND):
                raise UnusableImagesError(choice.reason)
            findings = self._analyse(read_t2(choice), diffusion, segments)
        except UnusableImagesError as error:
            return Findings(status=Status.NOT_ANALYSED, reason=choice.reason or str(error)).model_copy(update=known)
        notes = (*findings.notes, *choice.notes) if findings.status is Status.ANALYSED else ()
        return report.on_stack(findings, choice.inputs["t2"]).model_copy(update=known | {"notes": notes})

    def _analyse(self, t2: Volume, diffusion: Callable[[], Diffusion], segments: Sequence[Segment] | None) -> Findings:
        """Where only the lesion analysis is impossible, the gland is still outlined and measured."""
        drawn = None if segments is None else read_outlines(segments, t2.grid, lambda: self.outline(t2))
        anatomy = drawn.anatomy if drawn else self.outline(t2)
        try:
            findings = self.find(t2, self.align(t2, diffusion(), anatomy), anatomy, drawn.lesions if drawn else None)
        except UnusableImagesError as error:
            maps = Maps(anatomy.zones, t2.grid, images=shown_images(t2, None, anatomy.gland))
            findings = Findings(status=Status.NOT_ANALYSED, reason=str(error), gland=report.gland(anatomy), maps=maps)
        return findings.model_copy(update={"models": self.bundle.manifest.version, "corrected": drawn is not None})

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

    def find(self, t2: Volume, diffusion: Diffusion, anatomy: Anatomy, drawn: Sequence[Mask] | None = None) -> Findings:
        """`drawn` are a reader's lesions, which take the place of UCNet's."""
        gland, ucnet = anatomy.gland, self.networks["ucnet"]
        around, frame = Surroundings(gland), SextantFrame.of(gland)
        sextant_index = frame.index_map(gland.grid)
        seen = quality.assess(gland, sextant_index, t2.grid, diffusion)
        result = run_ucnet(ucnet, self.plan.ucnet, t2, diffusion, around, frame)
        found = [one for one in result.candidates if self.plan.category(one.probability) >= REPORTED_FROM_CATEGORY]
        reported = found
        if drawn is not None:
            reported = [scored(ucnet, self.plan.ucnet, diffusion, result.suspicion, mask) for mask in drawn]

        rule = self.settings.extension
        # Extension is attached to lesions, so without one EPENet's map could change nothing.
        needed = bool(reported) or not rule.needs_lesion
        cancer = self.cancer_map(t2, diffusion, gland) if needed else np.zeros(gland.grid.shape)
        extension = find_extension(cancer, around, [one.mask for one in reported], rule)

        measure = report.Measurer(anatomy, around, sextant_index, diffusion.adc.resampled(gland.grid).voxels, self.plan)
        lesions = list(map(measure.lesion, reported, extension.contact_mm_by_lesion))
        order = sorted(range(len(lesions)), key=lambda index: report.index_lesion_first(lesions[index]))
        sextants = measure.sextants(result.sextant_probabilities, lesions, extension, seen)
        erased = [one.mask for one in found if drawn is not None and not any(mask[one.mask].any() for mask in drawn)]
        sextants = overruled(sextants, {name for mask in erased for name in measure.sextants_of(mask)}, lesions)
        maps = Maps(
            anatomy.zones,
            t2.grid,
            lesions=tuple(reported[index].mask for index in order),
            lesion_extensions=tuple(extension.by_lesion[index] for index in order),
            extension=extension.beyond_capsule,
            sextant_index=sextant_index,
            suspicion=None if erased else np.round(100 * result.suspicion.voxels).astype(np.uint8),
            images=shown_images(t2, diffusion, gland),
        )
        return Findings(
            status=Status.ANALYSED,
            category=study_category(sextants),
            gland=report.gland(anatomy),
            lesions=tuple(lesions[index].model_copy(update={"number": n}) for n, index in enumerate(order, 1)),
            sextants=sextants,
            notes=(*diffusion.notes, *seen.notes),
            calibration_note=self.plan.calibration_note,
            maps=maps,
        )

"""The one place where validation calls the analysis that the node serves."""

from collections.abc import Sequence
from dataclasses import dataclass

from dicomnode.imaging.volume import Volume
from dicomnode_prostate.analysis.analyser import Analysis, Outline, ProstateAnalyser
from dicomnode_prostate.analysis.detection import Candidate
from dicomnode_prostate.anatomy.zones import Anatomy
from dicomnode_prostate.selection.exam import Diffusion


@dataclass(frozen=True)
class Served:
    """The node's analysis of one exam, with the images and the anatomy that it was made on."""

    analysis: Analysis
    t2: Volume
    anatomy: Anatomy

    @property
    def candidates(self) -> Sequence[Candidate]:
        """Also those that are too improbable to be reported. Their masks lie on the grid of `gland`."""
        return self.analysis.detection.candidates

    @property
    def gland(self) -> Volume:
        return self.anatomy.gland

    @property
    def diffusion(self) -> Diffusion:
        """After any correction of motion."""
        return self.analysis.diffusion


def serve(analyser: ProstateAnalyser, t2: Volume, diffusion: Diffusion, outline: Outline) -> Served:
    """Raises UnusableImagesError where the node would refuse the lesion analysis."""
    return Served(analyser.examine(t2, diffusion, outline), t2, outline.anatomy)

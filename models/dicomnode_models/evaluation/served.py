"""The one place where validation calls the analysis that the node serves."""

from dataclasses import dataclass

from dicomnode.imaging.volume import Volume
from dicomnode_prostate.analysis.analyser import ProstateAnalyser
from dicomnode_prostate.analysis.lesions import Candidate, run_ucnet
from dicomnode_prostate.anatomy.capsule import Surroundings
from dicomnode_prostate.anatomy.sextants import SextantFrame
from dicomnode_prostate.anatomy.zones import Anatomy
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.selection.exam import Diffusion


@dataclass(frozen=True)
class Served:
    """The node's result for one exam, with what lies behind it."""

    findings: Findings
    candidates: list[Candidate]
    """Also those that are too improbable to be reported. Their masks lie on the grid of `gland`."""
    gland: Volume
    t2: Volume
    diffusion: Diffusion
    """After any correction of motion."""


def serve(analyser: ProstateAnalyser, t2: Volume, diffusion: Diffusion, anatomy: Anatomy) -> Served:
    """Raises UnusableImagesError where the node would refuse the lesion analysis."""
    aligned = analyser.align(t2, diffusion, anatomy)
    findings = analyser.find(t2, aligned, anatomy)
    gland = anatomy.gland
    around, frame = Surroundings(gland), SextantFrame.of(gland)
    candidates = run_ucnet(analyser.networks["ucnet"], analyser.plan.ucnet, t2, aligned, around, frame).candidates
    return Served(findings, candidates, gland, t2, aligned)

"""Loads the networks that a bundle's plan names, each checked against the shapes that the analysis gives it."""

from collections.abc import Mapping

from dicomnode.bundle import MANIFEST_NAME, Bundle
from dicomnode.errors import NodeError
from dicomnode.inference import Axes, Compute, Network, Signature, load_networks
from dicomnode_prostate.analysis.lesion_input import CHANNEL_COUNTS
from dicomnode_prostate.analysis.outside import signatures_of
from dicomnode_prostate.anatomy.sextants import SEXTANTS
from dicomnode_prostate.plan import NETWORKS, Plan
from dicomnode_prostate.windows import WindowPlan

_MAP: Axes = ("slices", "rows", "columns")


def load_members(bundle: Bundle, plan: Plan, compute: Compute) -> Mapping[str, Network]:
    """Every ONNX file that analyses a study, by its name."""
    signatures: dict[str, Signature] = {}
    for network in NETWORKS:
        if not plan.members.get(network):
            raise NodeError(f"{bundle.folder / MANIFEST_NAME} lists no member of the network '{network}'")
        if network != "ucnet" or not plan.outside_lesions:
            signatures |= dict.fromkeys(plan.serving(network), _signature(network, plan))
    for outside in (plan.outside_gland, plan.outside_lesions):
        if outside:
            signatures |= signatures_of(outside)
    return load_networks(bundle, list(signatures), compute, signatures)


def _signature(network: str, plan: Plan) -> Signature:
    if network == "ucnet":
        classes = plan.ucnet.classes
        return Signature(
            inputs={"images": _stack(CHANNEL_COUNTS[plan.ucnet.normalisation]), "regions": ("regions", *_MAP)},
            outputs={"lesion": _MAP, "grades": _stack(classes), "region_logits": ("regions", classes)},
            real_sizes=_sizes(plan.ucnet.window),
        )
    if network == "epenet":
        return Signature({"images": _stack(2)}, {"cancer": _MAP}, _sizes(plan.epenet.window))
    window = plan.locator if network == "locator" else plan.gland
    return Signature({"images": _stack(1)}, {"logits": _stack(2)}, _sizes(window))


def _stack(channels: int) -> Axes:
    return ("slices", channels, "rows", "columns")


def _sizes(window: WindowPlan) -> list[dict[str, int]]:
    return [
        {"slices": slices, "rows": rows, "columns": columns, "regions": len(SEXTANTS)}
        for slices, rows, columns in window.shapes
    ]

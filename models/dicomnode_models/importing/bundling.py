"""Writes a bundle in which an outside model takes the place of some of the node's networks."""

import contextlib
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dicomnode.bundle import Bundle
from dicomnode.errors import NodeError, UsageError
from dicomnode.inference import start_network
from dicomnode.system.console import with_progress
from dicomnode_models.bundle_folder import copy_networks, replacing_bundle
from dicomnode_models.importing.formats import FoundModel, find_model, read_model
from dicomnode_models.importing.names import role_of
from dicomnode_models.importing.role import Role
from dicomnode_models.importing.source import ImportOptions, OutsideModel, shown_name
from dicomnode_prostate.analysis.outside import signatures_of
from dicomnode_prostate.outside_plan import FILE_PREFIX, OutsidePlan
from dicomnode_prostate.pipeline import shipped_bundle
from dicomnode_prostate.plan import PIPELINE, PUBLISHED_THRESHOLDS, Plan

_MAX_UNZIPPED_BYTES = 32 << 30
_UNCALIBRATED = "Probabilities are the imported detector's own scores, and are uncalibrated."


@dataclass(frozen=True)
class BundleOptions:
    """How the new bundle differs from the plain import of a model into the shipped one."""

    base: Path | None = None
    name: str | None = None
    version: str | None = None
    mirroring: bool = True


@dataclass(frozen=True)
class Imported:
    """What an import made."""

    role: Role
    plan: OutsidePlan
    bundle: Bundle


def import_model(model: Path, out: Path, options: ImportOptions, wanted: BundleOptions) -> Imported:
    """The bundle is built aside, so a failure leaves nothing at `out`."""
    if out.exists() and any(out.iterdir()):
        raise UsageError(f"{out} is not empty")
    base = Bundle.open(wanted.base or shipped_bundle(), PIPELINE)
    with _unzipped(model) as path, replacing_bundle(out) as folder:
        found = find_model(path)
        outside = read_model(found, options)
        role = role_of(outside.plan.labels, options)
        prefix = f"{FILE_PREFIX}{role}"
        _copy_base(base, folder, but_not=prefix)
        if role is Role.LESIONS:
            (folder / "calibration.md").unlink(missing_ok=True)  # It is of the detector that has been replaced.
        plan = _as_wanted(outside.plan, prefix, wanted)
        _export_members(outside, plan, found, folder)
        _write_card(plan, role, found, folder / f"{prefix}.md")
        bundle = Bundle.write(folder, PIPELINE, _with_model(base.read_plan(Plan), role, plan), wanted.version)
    return Imported(role, plan, Bundle(out, bundle.manifest))


@contextlib.contextmanager
def _unzipped(model: Path) -> Iterator[Path]:
    if model.suffix.lower() != ".zip" or not model.is_file():
        yield model
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / model.stem
        try:
            with zipfile.ZipFile(model) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > _MAX_UNZIPPED_BYTES:
                    raise NodeError(f"{model} unpacks to more than {_MAX_UNZIPPED_BYTES >> 30} GiB")
                archive.extractall(folder)
        except zipfile.BadZipFile as error:
            raise NodeError(f"{model} is not a whole zip file: {error}") from error
        yield folder


def _copy_base(base: Bundle, folder: Path, but_not: str) -> None:
    copy_networks(base, [name for name in base.manifest.sha256 if not name.startswith(but_not)], folder)
    for file in base.folder.iterdir():
        if file.suffix in (".md", ".json") and not file.name.startswith(but_not):
            shutil.copyfile(file, folder / file.name)


def _as_wanted(plan: OutsidePlan, prefix: str, wanted: BundleOptions) -> OutsidePlan:
    patches = plan.patches if wanted.mirroring else plan.patches.model_copy(update={"mirror_axes": ()})
    members = tuple(f"{prefix}-{number}" for number in range(len(plan.members)))
    name = shown_name(wanted.name or "") or plan.name
    return plan.model_copy(update={"name": name, "members": members, "patches": patches})


def _export_members(outside: OutsideModel, plan: OutsidePlan, found: FoundModel, folder: Path) -> None:
    signatures = signatures_of(plan)
    for own_name, member in with_progress(list(zip(outside.plan.members, plan.members, strict=True)), "Exporting"):
        model = outside.export(own_name)
        start_network(model, found.folder / own_name, signatures[member])
        (folder / f"{member}.onnx").write_bytes(model)


def _with_model(plan: Plan, role: Role, outside: OutsidePlan) -> Plan:
    if role is Role.GLAND:
        return plan.model_copy(update={"outside_gland": outside})
    uncalibrated = {
        "site_calibration": None,
        "category_thresholds": PUBLISHED_THRESHOLDS,
        "calibration_note": _UNCALIBRATED,
    }
    return plan.model_copy(update={"outside_lesions": outside, **uncalibrated})


def describe(plan: OutsidePlan) -> list[str]:
    """What the node understood of a model, for the user to check."""
    classes = ", ".join(f"{number} {label}" for number, label in enumerate(plan.labels))
    patch_size = " x ".join(str(size) for size in plan.patches.size)
    return [
        f"Channels: {', '.join(plan.channels)}",
        f"Outputs: {classes}",
        f"Array axes: {plan.axes}",
        f"Patches: {patch_size}, with an overlap of {plan.patches.overlap:g}",
        f"Folds: {len(plan.members)}; mirror images of each patch: {2 ** len(plan.patches.mirror_axes)}",
    ]


def _write_card(plan: OutsidePlan, role: Role, found: FoundModel, path: Path) -> None:
    task = "outlines the gland" if role is Role.GLAND else "finds the lesions"
    parts = [
        f"# {plan.name}",
        f"This imported model ({found.format.value}) {task} in this bundle. It is for research, not diagnosis. "
        "The figures in the other cards are not its figures. Measure it with `dicomnode evaluate`.",
        "\n".join(f"- {line}" for line in describe(plan)),
        "## Licence",
        "The model keeps the licence that its makers gave it.",
    ]
    for licence in sorted(found.folder.glob("LICEN[SC]E*")):
        if licence.is_file():
            parts.append(licence.read_text(encoding="utf-8", errors="replace").strip())
    path.write_text("\n\n".join(parts) + "\n", encoding="utf-8")

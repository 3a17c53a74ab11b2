"""Writes a run folder as a bundle."""

import hashlib
import math
import shutil
import tempfile
from pathlib import Path
from typing import Any

from dicomnode.bundle import MANIFEST_NAME, Bundle, Manifest
from dicomnode.errors import NodeError, UsageError
from dicomnode.system.console import warn, with_progress
from dicomnode_models import cards
from dicomnode_models.calibrate import MIN_OF_EACH_CLASS, category_thresholds, fit_calibrations, out_of_fold_evidence
from dicomnode_models.data.folds import FOLD_COUNT, fold_of
from dicomnode_models.data.layouts import SITE, DataSet, open_data
from dicomnode_models.evaluation.fold_selector import FoldSelector
from dicomnode_models.evaluation.measure import measure
from dicomnode_models.evaluation.summary import summarise
from dicomnode_models.networks.build import build_network
from dicomnode_models.networks.onnx_files import to_onnx, with_weights
from dicomnode_models.record import Calibrations, RunRecord, TrainingRecord, member_name
from dicomnode_models.training.loop import is_finished, load_checkpoint
from dicomnode_prostate.analysis.lesion_input import CHANNEL_COUNTS
from dicomnode_prostate.plan import NETWORKS, Calibration, EPENetPlan, Plan

_UNCALIBRATED = Calibrations(lesion=Calibration(), rule=Calibration(), prevalence=0.5)
_NEVER_CHECKED = "sextant scores were never checked against biopsies."


def export_bundle(run_folder: Path, out: Path, version: str | None, base: Path | None) -> None:
    """The bundle is built aside, so a failure leaves `out` as it was."""
    run = RunRecord.read(run_folder)
    base = base or run.base_bundle()
    if (
        out.exists()
        and any(out.iterdir())
        and not any((out / name).exists() for name in (MANIFEST_NAME, "__init__.py"))
    ):
        raise UsageError(f"{out} is not empty, and is not a bundle")
    data = open_data(run.data, run.biopsies)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        plan, record, trained = _assemble(run_folder, run, base, data.layout, folder)
        _write_manifest(folder, plan, version)
        record.write(folder)
        if "ucnet" in trained:
            plan = _calibrate(folder, data, plan, record)
            _write_manifest(folder, plan, version)
            record.write(folder)
        figures = summarise(measure(data, FoldSelector(folder, "auto", out_of_fold=True)))
        # The figures of a network that was taken over stay those of the data that it was trained on.
        record.figures |= {key: figures[key] for name in trained for key in cards.SECTIONS_OF[name] if key in figures}
        record.write(folder)
        cards.write_cards(folder, plan, record)
        out.mkdir(parents=True, exist_ok=True)
        for stale in Bundle.open(out).manifest.sha256 if (out / MANIFEST_NAME).exists() else ():
            (out / f"{Path(stale).name}.onnx").unlink(missing_ok=True)
        for file in folder.iterdir():
            shutil.copy(file, out)


def _assemble(
    run_folder: Path, run: RunRecord, base: Path, layout: str, folder: Path
) -> tuple[Plan, TrainingRecord, list[str]]:
    """Exports each network that the run trained, and copies the others from the base bundle."""
    config, trained = run.config, [name for name in NETWORKS if any(run_folder.glob(f"{name}-*.pt"))]
    if not trained:
        raise NodeError(f"{run_folder} holds no trained network")
    needs_base = run.fine_tune or len(trained) < len(NETWORKS)
    old = (
        TrainingRecord.read(base)
        if needs_base
        else TrainingRecord(config=config, sources={}, calibrations=_UNCALIBRATED)
    )
    plan: dict[str, Any] = dict(Bundle.open(base).manifest.plan) if needs_base else {"members": {}}
    plan["members"], record = dict(plan["members"]), old.model_copy(deep=True)

    for name in with_progress(NETWORKS, "Exporting"):
        if name not in trained:
            for member in plan["members"][name]:
                (folder / f"{member}.onnx").write_bytes(Bundle.open(base).read_network(member))
            continue
        recipe = getattr(config, name)
        channels = {"ucnet": CHANNEL_COUNTS[config.ucnet.plan.normalisation], "epenet": 2}.get(name, 1)
        folds = [fold for fold in recipe.members if (run_folder / f"{member_name(name, fold)}.pt").exists()]
        plan["members"][name] = [member_name(name, fold) for fold in folds]
        _export_members(run_folder, plan["members"][name], recipe, channels, folder)
        if name == "epenet":
            plan[name] = EPENetPlan.model_validate_json((run_folder / "epenet-plan.json").read_bytes())
        else:
            plan[name] = recipe.plan if name == "ucnet" else recipe.window
        record.config = record.config.model_copy(update={name: recipe.model_copy(update={"members": tuple(folds)})})
        record.sources[name] = list(dict.fromkeys([*(old.sources[name] if run.fine_tune else []), layout]))
        for key in cards.SECTIONS_OF[name]:
            record.figures.pop(key, None)
    if "ucnet" in trained:
        # Fine-tuned weights stay close to the old ones, so the old calibration beats none.
        record.calibrations, record.fold_calibrations = old.calibrations if run.fine_tune else _UNCALIBRATED, {}
        if run.fine_tune:
            old_plan = Plan.model_validate(Bundle.open(base).manifest.plan).ucnet
            kept = {name: getattr(old_plan, name) for name in ("lesion_calibration", "sextant_calibration")}
            plan["ucnet"] = plan["ucnet"].model_copy(update=kept)
        plan["calibration_note"] = f"Probabilities were not calibrated for these weights; {_NEVER_CHECKED}"
    return Plan.model_validate(plan | {"category_thresholds": category_thresholds()}), record, trained


def _export_members(run_folder: Path, members: list[str], recipe: Any, channels: int, folder: Path) -> None:
    network, graph = build_network(recipe), None
    for member in members:
        checkpoint = run_folder / f"{member}.pt"
        if not is_finished(checkpoint):
            raise NodeError(f"{checkpoint} is not finished; run the same `dicomnode train` again to resume it")
        network.load_state_dict(load_checkpoint(checkpoint)["network"])
        graph = graph or to_onnx(network, channels)
        (folder / f"{member}.onnx").write_bytes(with_weights(graph, network))


def _calibrate(folder: Path, data: DataSet, plan: Plan, record: TrainingRecord) -> Plan:
    evidence = out_of_fold_evidence(data, FoldSelector(folder, "auto", out_of_fold=True))
    if not (fitted := fit_calibrations(evidence)):
        warn(f"Not calibrated: that needs {MIN_OF_EACH_CLASS} out-of-fold findings with cancer, and as many without.")
        return plan
    record.calibrations = fitted
    for fold in range(FOLD_COUNT):
        record.fold_calibrations[fold] = (
            fit_calibrations([one for one in evidence if fold_of(one.patient) != fold]) or fitted
        )
    basis = (
        "radiologist-marked findings" if data.findings else "biopsied targets and the brightest spots of other glands"
    )
    has_sextants = data.layout == SITE
    sextants = (
        "sextant scores were trained on biopsies, but not calibrated on them." if has_sextants else _NEVER_CHECKED
    )
    # Training shows as many significant lesions as others. This moves RegionNet's odds to the real share.
    to_real_share = Calibration(intercept=round(math.log(fitted.prevalence / (1 - fitted.prevalence)), 4))
    ucnet = plan.ucnet.model_copy(update={"lesion_calibration": fitted.lesion, "sextant_calibration": to_real_share})
    return plan.model_copy(
        update={"ucnet": ucnet, "calibration_note": f"Probabilities were calibrated on {basis}; {sextants}"}
    )


def _write_manifest(folder: Path, plan: Plan, version: str | None) -> None:
    sums = {path.stem: hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(folder.glob("*.onnx"))}
    manifest = Manifest(pipeline="prostate", version="", sha256=sums, plan=plan.model_dump(mode="json"))
    manifest.version = version or Bundle(folder, manifest).digest[:12]
    (folder / MANIFEST_NAME).write_text(manifest.model_dump_json(indent=1) + "\n")

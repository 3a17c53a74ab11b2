"""What a run folder and a bundle say about their own making."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from dicomnode.errors import NodeError, UsageError, describe_invalid
from dicomnode_models.data.labelled import ReadOptions
from dicomnode_models.data.layouts import DataSet, open_data
from dicomnode_models.options import BIOPSY_WITHIN_DAYS
from dicomnode_models.recipes import Configuration, Fold
from dicomnode_prostate.pipeline import shipped_bundle
from dicomnode_prostate.plan import NETWORKS, Calibration, Plan

EPENET_PLAN = "epenet-plan.json"
_TRAINING_RECORD = "training.json"


def member_name(network: str, fold: Fold) -> str:
    """The stem of its checkpoint and of its ONNX file."""
    return f"{network}-{fold}"


class RunRecord(BaseModel):
    """`run.json` in a run folder."""

    format_version: Literal[1] = 1
    config: Configuration
    seed: int
    data: Path
    biopsies: Path | None
    biopsy_within_days: int = BIOPSY_WITHIN_DAYS
    b_value: float | None = None
    base: Path | None
    """The bundle that supplies starting weights, glands for exams without a mask, and any network not trained."""
    fine_tune: bool

    def open_data(self) -> DataSet:
        """The data of the run, read as it was when the run began."""
        options = ReadOptions(b_value=self.b_value, biopsy_within_days=self.biopsy_within_days)
        return open_data(self.data, self.biopsies, options)

    def base_bundle(self) -> Path:
        return self.base or shipped_bundle()

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.model_validate_json((folder / "run.json").read_bytes())
        except (OSError, ValidationError) as error:
            raise UsageError(f"{folder} is not the --out folder of `dicomnode train`") from error

    def claim(self, folder: Path) -> None:
        """A run goes on only as it began. The recipe of a network that has not started may still change."""
        if (folder / "run.json").exists() and any(folder.glob("*.pt")):
            started = self.read(folder)
            settings = [key for key in RunRecord.model_fields if key != "config"]
            changed = [key for key in settings if getattr(started, key) != getattr(self, key)]
            begun = [name for name in NETWORKS if any(folder.glob(f"{name}-*.pt"))]
            changed += [name for name in begun if started.config.recipe(name) != self.config.recipe(name)]
            if changed:
                raise UsageError(
                    f"{folder} was started with another {' and '.join(changed)}; repeat them, or use a new --out"
                )
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "run.json").write_text(self.model_dump_json(indent=2))


class Calibrations(BaseModel):
    """Fitted on one set of findings."""

    lesion: Calibration
    rule: Calibration
    """Of the log of the contrast rule, so that the baseline gets its thresholds the same way."""
    prevalence: float
    """The threshold for balanced accuracy."""
    category_thresholds: tuple[float, ...] | None = None

    def applied_to(self, plan: Plan) -> Plan:
        """The same plan, with these probabilities and categories. A site's own thresholds stay."""
        update: dict[str, object] = {"ucnet": plan.ucnet.model_copy(update={"lesion_calibration": self.lesion})}
        if self.category_thresholds and not plan.site_calibration:
            update["category_thresholds"] = self.category_thresholds
        return plan.model_copy(update=update)


UNCALIBRATED = Calibrations(lesion=Calibration(), rule=Calibration(), prevalence=0.5)


class TrainingRecord(BaseModel):
    """`training.json` in a bundle. Serving does not read it."""

    format_version: Literal[1] = 1
    config: Configuration
    sources: dict[str, list[str]]
    """By network: the data sets behind its weights, the latest last."""
    calibrations: Calibrations
    fold_calibrations: dict[int, Calibrations] = {}
    """Fitted without that fold."""
    figures: dict[str, dict[str, Any]] = {}
    """By section and name, as `evaluate --json` gives them."""

    @staticmethod
    def exists_in(bundle: Path) -> bool:
        return (bundle / _TRAINING_RECORD).exists()

    @classmethod
    def read(cls, bundle: Path) -> Self:
        path = bundle / _TRAINING_RECORD
        try:
            return cls.model_validate_json(path.read_bytes())
        except OSError as error:
            raise NodeError(f"cannot read {path}: {error.strerror}") from error
        except ValidationError as error:
            raise NodeError(f"{path} is damaged: {describe_invalid(error)}") from error

    def write(self, bundle: Path) -> None:
        (bundle / _TRAINING_RECORD).write_text(self.model_dump_json(indent=1) + "\n")

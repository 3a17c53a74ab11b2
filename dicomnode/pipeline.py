"""What a pipeline supplies. The node knows nothing of any organ, and finds its pipeline by entry point."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from dicomnode.errors import UsageError, describe_invalid

if TYPE_CHECKING:
    from pydicom import Dataset

    from dicomnode.choice import Choice
    from dicomnode.imaging.study import Study
    from dicomnode.inference import Device
    from dicomnode.result_context import ResultContext

ENTRY_POINT_GROUP = "dicomnode.pipelines"


class Status(StrEnum):
    ANALYSED = "analysed"
    NOT_ANALYSED = "not_analysed"
    IGNORED = "ignored"


class BaseFindings(BaseModel):
    """The part of `findings.json` that every pipeline shares."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format_version: Literal[1] = 1
    status: Status
    reason: str | None = None

    def as_json(self) -> str:
        return self.model_dump_json(indent=2) + "\n"


@dataclass(frozen=True)
class Clinical:
    """What is known of the patient beyond the images."""

    psa_ng_ml: float | None = None


@dataclass(frozen=True)
class Change:
    """One difference between two findings that is beyond its tolerance."""

    what: str
    baseline: object
    current: object
    by: str = ""

    def __str__(self) -> str:
        return f"{self.what}: {self.baseline} -> {self.current}" + (f" ({self.by})" if self.by else "")


F = TypeVar("F", bound=BaseFindings)
F_co = TypeVar("F_co", bound=BaseFindings, covariant=True)


class Analyser(Protocol[F_co]):
    """Loaded models."""

    @property
    def fingerprint(self) -> str:
        """Changes with anything in the models that changes a result."""

    def analyse(self, choice: "Choice", clinical: Clinical) -> F_co:
        """Gets insufficient choices too, and may report in part. Raises UnusableImagesError to refuse a study."""


class Pipeline(ABC, Generic[F]):
    settings_type: ClassVar[type[BaseModel]]
    """Validates the `[analysis]` table of the configuration."""
    sop_classes: ClassVar[frozenset[str]]
    """Objects of other classes are acknowledged and dropped."""
    findings_type: type[F]

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @abstractmethod
    def choose(self, study: "Study") -> "Choice":
        """Reads headers only. It runs in the listener, whenever images have arrived."""

    @abstractmethod
    def load(self, models: Path | None, device: "Device") -> Analyser[F]:
        """None means the pipeline's own bundle."""

    @abstractmethod
    def refusal(self, choice: "Choice", status: Status, reason: str) -> F: ...

    @abstractmethod
    def encoders(self) -> Mapping[str, Callable[[F, "ResultContext"], "Dataset | None"]]:
        """By output name, in the order in which they run. They get refusals too, and may have nothing to write."""

    @abstractmethod
    def compare(self, baseline: F, current: F) -> list[Change]: ...

    @abstractmethod
    def read_report(self, dataset: "Dataset") -> F | None:
        """The findings in one of its own SRs, or None for any other object."""

    @abstractmethod
    def describe(self, findings: F) -> list[str]:
        """A few lines for a terminal."""

    @abstractmethod
    def demo_study(self) -> list["Dataset"]: ...


def load_pipeline(name: str, settings: Mapping[str, Any]) -> Pipeline[Any]:
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        raise UsageError(f"pipeline: there is no '{name}'; installed are: {', '.join(sorted(installed.names))}")
    pipeline_type: type[Pipeline[Any]] = installed[name].load()
    try:
        return pipeline_type(pipeline_type.settings_type.model_validate(settings))
    except ValidationError as error:
        raise UsageError(f"bad setting in [analysis]: {describe_invalid(error)}") from error

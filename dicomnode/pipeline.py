"""What a pipeline supplies. The node knows nothing of any organ, and finds its pipeline by entry point."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from dicomnode.clinical import Clinical, ClinicalField, Offer
from dicomnode.errors import UsageError, describe_invalid
from dicomnode.review import Cell, Comparison, Decision, Measured, Outcome, Outline, Review, ReviewItem, Viewer

if TYPE_CHECKING:
    from PIL.Image import Image
    from pydicom import Dataset

    from dicomnode.choice import Choice
    from dicomnode.gpu import Placement
    from dicomnode.imaging.segments import Segmentation
    from dicomnode.imaging.study import Study
    from dicomnode.imaging.volume import Volume
    from dicomnode.inference import Compute
    from dicomnode.outputs import Output
    from dicomnode.result_context import ResultContext

ENTRY_POINT_GROUP = "dicomnode.pipelines"


class Status(StrEnum):
    """What became of a study."""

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
        """The text of `findings.json`."""
        return self.model_dump_json(indent=2) + "\n"


class NoSettings(BaseModel):
    """The `[analysis]` table of a pipeline that has no settings."""

    model_config = ConfigDict(extra="forbid")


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
Encoder = Callable[[F, "ResultContext"], Sequence["Dataset"]]


class Analyser(ABC, Generic[F]):
    """A pipeline's models, loaded and ready to analyse studies."""

    placement: "Placement | None" = None
    """Where the networks run, if the pipeline says so."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Changes with anything in the models that changes a result."""

    @property
    def model_version(self) -> str:
        """Names the models in every object's equipment."""
        return self.fingerprint[:12]

    @abstractmethod
    def analyse(self, choice: "Choice") -> F:
        """Gets insufficient choices too, and may report in part. Raises UnusableImagesError to refuse a study."""

    def warm_up(self) -> None:
        """Before a long run, does what would otherwise slow down its first studies."""

    @property
    def network_seconds(self) -> float:
        """Spent in the networks so far, or 0 if the pipeline does not count."""
        return 0.0

    def analyse_volumes(self, volumes: Mapping[str, "Volume"]) -> F:
        """Analyses an exam in image files, by the names in `Pipeline.volume_names`."""
        raise UsageError("this pipeline reads DICOM only")


class Pipeline(ABC, Generic[F]):
    """One task of the node. Only the abstract methods are needed; the others add features."""

    settings_type: ClassVar[type[BaseModel]] = NoSettings
    """Validates the `[analysis]` table of the configuration."""
    sop_classes: ClassVar[frozenset[str]]
    """Objects of other classes are acknowledged and dropped."""
    outputs: ClassVar[Mapping[str, "Output"]]
    """By name, in the order in which they are written and sent."""
    volume_names: ClassVar[Mapping[str, str]] = {}
    """For exams in image files: how the file of each volume is named, as a pattern. The first marks an exam."""
    report_template: ClassVar[str] = "{{ lines | join('\\n') }}"
    table_columns: ClassVar[Mapping[str, tuple[str, ...]]] = {"studies": ()}
    clinical_fields: ClassVar[tuple[ClinicalField, ...]] = ()
    """What a person can state about the patient. `amend` gets the values."""
    decision_columns: ClassVar[tuple[str, ...]] = ("place", "category", "probability")
    """The keys of `ReviewItem.facts` that the table of decisions shows."""
    takes_outlines: ClassVar[bool] = False
    """Whether it has `review_from`."""
    findings_type: type[F]

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @abstractmethod
    def choose(self, study: "Study") -> "Choice":
        """Reads headers only. The node calls it whenever images have arrived."""

    @abstractmethod
    def load(self, models: Path | None, compute: "Compute") -> Analyser[F]:
        """None means the pipeline's own bundle."""

    @abstractmethod
    def encoders(self) -> Mapping[str, Encoder[F]]:
        """One for each output. They get refusals too, and may have nothing to write."""

    @abstractmethod
    def compare(self, baseline: F, current: F) -> list[Change]:
        """What `replay` counts as a change."""

    @abstractmethod
    def read_report(self, dataset: "Dataset") -> F | None:
        """The findings in one of its own SRs, or None for any other object."""

    @abstractmethod
    def describe(self, findings: F) -> list[str]:
        """A few lines for a terminal. The first is the impression."""

    def refusal(self, choice: "Choice", status: Status, reason: str) -> F:
        """The findings of a study that was not analysed."""
        return self.findings_type(status=status, reason=reason)

    def demo_study(self) -> list["Dataset"]:
        """A study for `demo` and `doctor` to send."""
        raise UsageError("this pipeline has no study of its own; give one with --study")

    # The reader's report. An `analysis` is what the models left, and `findings` are an analysis after `amend`.
    # These calls run no model, change nothing, and raise UsageError for a review that does not fit the analysis.

    def amend(self, findings: F, clinical: Clinical) -> F:
        """An analysis with clinical values and a reader's report applied."""
        return findings

    def review_items(self, findings: F) -> list[ReviewItem]:
        """What a reader accepts or rejects. A pipeline that has its own `measure` does not need it."""
        return []

    def measure(self, analysis: F, clinical: Clinical) -> Measured[F]:
        """All that the page shows of a draft. It is called after each stroke of the brush, so it must be quick."""
        rejected = clinical.review.rejected if clinical.review else ()
        unreviewed = self.amend(analysis, clinical.with_review(None))
        items = [
            replace(item, outcome=Outcome.REJECTED) if item.key in rejected else item
            for item in self.review_items(unreviewed)
        ]
        findings = self.amend(analysis, clinical)
        return Measured(findings, self.describe(findings)[0], tuple(items))

    def decisions(self, analysis: F, clinical: Clinical) -> list[Decision]:
        """The rows that a released report adds to the table of decisions."""
        models = self.model_version(analysis)
        return [Decision(item.key, item.outcome, models, item.facts) for item in self.measure(analysis, clinical).items]

    def model_version(self, findings: F) -> str | None:
        """The name of the models that made these findings."""
        return None

    def viewer(self, analysis: F) -> Viewer | None:
        """The images that the page shows."""
        return None

    def outline_at(self, analysis: F, voxel: tuple[int, int, int], image: str | None = None) -> Outline:
        """Outlines what lies at a voxel of `Viewer.grid`. `image` is the key of the image that was clicked."""
        raise UsageError("this pipeline cannot outline a target")

    def review_from(self, analysis: F, segmentation: "Segmentation") -> Review:
        """The draft that outlines from another program stand for."""
        raise UsageError("this pipeline takes no corrected outlines")

    def diagram(self, findings: F) -> "Image | None":
        """A small drawing of where the findings lie."""
        return None

    def offered_values(self, analysis: F) -> Mapping[str, Offer]:
        """Clinical values that stand in the study's own text, by the keys of `clinical_fields`."""
        return {}

    def compare_with_earlier(self, findings: F, earlier: F) -> Comparison:
        """Sets an earlier study of the same patient beside this one."""
        return Comparison(self.describe(earlier)[0])

    def save(self, findings: F) -> bytes:
        """All that `amend`, the encoders and the pictures need. Every later release must be able to restore it."""
        return findings.as_json().encode()

    def restore(self, content: bytes) -> F:
        """Reads what `save` wrote."""
        return self.findings_type.model_validate_json(content)

    def summary(self, findings: F, revision: int) -> "Image | None":
        """The result on one page."""
        return None

    def masks(self, findings: F) -> Mapping[str, "Volume"]:
        """The outlines that `run --masks` writes, by name."""
        return {}

    def report_values(self, findings: F) -> dict[str, Any]:
        """What a template of report text can use."""
        return findings.model_dump(mode="json") | {"lines": self.describe(findings)}

    def table_rows(self, findings: F) -> Mapping[str, list[dict[str, Cell]]]:
        """A cohort's rows, by the names in `table_columns`. A study has one row in `studies`."""
        return {"studies": [{}]}


def load_pipeline(name: str, settings: Mapping[str, Any]) -> Pipeline[Any]:
    """The installed pipeline of this name, with the `[analysis]` table as its settings."""
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        raise UsageError(f"pipeline: there is no '{name}'; installed are: {', '.join(sorted(installed.names))}")
    pipeline_type: type[Pipeline[Any]] = installed[name].load()
    try:
        return pipeline_type(pipeline_type.settings_type.model_validate(settings))
    except ValidationError as error:
        raise UsageError(f"bad setting in [analysis]: {describe_invalid(error)}") from error

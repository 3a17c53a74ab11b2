"""How a bundle's networks are fed and read. It is stored in the manifest, beside the weights that it belongs to."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from dicomnode_prostate.windows import WindowPlan

NETWORKS = ("locator", "gland", "ucnet", "epenet")
SIGNIFICANT_GRADE = 2
"""The lowest ISUP grade group that counts as clinically significant."""

Normalisation = Literal["physical", "paper"]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Calibration(_Part):
    """A logistic regression on the network's logit and, for lesions, on the high-b contrast."""

    slope: float = 1.0
    contrast_slope: float = 0.0
    intercept: float = 0.0

    def probability(self, logit: float, contrast: float = 0.0) -> float:
        return float(0.5 + 0.5 * np.tanh((self.slope * logit + self.contrast_slope * contrast + self.intercept) / 2))


class UCNetPlan(_Part):
    window: WindowPlan
    normalisation: Normalisation = "physical"
    classes: int = Field(default=2, ge=2, le=6)
    """K. With 2, the classes are not significant and significant. With more, grade groups 0, 1, ... and the rest."""
    lesion_threshold: float = 0.9
    """High, as the class-balanced loss swells lesions: at 0.5, simulated ones come out three times too large."""
    min_lesion_ml: float = 0.05
    lesion_calibration: Calibration = Calibration()
    sextant_calibration: Calibration = Calibration()

    def class_of(self, grade_group: int) -> int:
        return int(grade_group >= SIGNIFICANT_GRADE) if self.classes == 2 else min(grade_group, self.classes - 1)

    @property
    def first_significant_class(self) -> int:
        return self.class_of(SIGNIFICANT_GRADE)


class EPENetPlan(_Part):
    window: WindowPlan
    t2_landmarks: tuple[float, ...]
    adc_landmarks: tuple[float, ...]


class Plan(_Part):
    members: dict[str, tuple[str, ...]]
    """For each of NETWORKS, the ONNX files whose outputs are averaged."""
    locator: WindowPlan
    gland: WindowPlan
    ucnet: UCNetPlan
    epenet: EPENetPlan
    category_thresholds: tuple[float, float, float, float]
    """The lowest probabilities of categories 2, 3, 4 and 5."""
    calibration_note: str
    """What the probabilities were calibrated on, as the SR states it."""

    def category(self, probability: float) -> int:
        return 1 + sum(probability >= threshold for threshold in self.category_thresholds)

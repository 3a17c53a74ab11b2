"""How a bundle's networks are fed and read. It is stored in the manifest, beside the weights that it belongs to."""

from typing import Literal, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from dicomnode.imaging.grid import Floats
from dicomnode_prostate.outside_plan import OutsidePlan
from dicomnode_prostate.scoring import estimated_category
from dicomnode_prostate.windows import WindowPlan

PIPELINE = "prostate"
NETWORKS = ("locator", "gland", "ucnet", "epenet")
SIGNIFICANT_GRADE = 2
"""The lowest ISUP grade group that counts as clinically significant."""
PUBLISHED_THRESHOLDS = (0.03, 0.12, 0.36)
"""Halfway between the cancer rates of PI-RADS v2.1 categories 1 to 4: 2, 4, 20 and 52% (Oerther et al., 2022)."""

USUAL_GLAND_ML = 50.0
# Few training glands lie beyond these, and a huge gland must not be cleared by its size alone.
_GLAND_RANGE_ML = (25.0, 130.0)
_SMALLEST_PROBABILITY = 1e-6

Normalisation = Literal["contrast", "physical", "paper"]
Values = TypeVar("Values", float, Floats)


def logit_of(probability: Values) -> Values:
    """The log of the odds, kept finite at 0 and 1."""
    odds = (probability + _SMALLEST_PROBABILITY) / (1 - probability + _SMALLEST_PROBABILITY)
    logit: Values = np.log(odds)
    return logit


def probability_of(logit: Values) -> Values:
    """The sigmoid, in a form that cannot overflow."""
    probability: Values = 0.5 + 0.5 * np.tanh(logit / 2)
    return probability


def log_relative_volume(gland_ml: float) -> float:
    """Zero for a gland of the usual size. A bright spot is less often a cancer in a large gland."""
    return float(np.log(np.clip(gland_ml, *_GLAND_RANGE_ML) / USUAL_GLAND_ML))


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Calibration(_Part):
    """A logistic regression on a network's logit."""

    slope: float = 1.0
    volume_slope: float = 0.0
    """Of `log_relative_volume`."""
    later_lesion: float = 0.0
    """Added for each lesion of an exam but its most probable, since few men have two significant cancers."""
    contrast_slope: float = 0.0
    """Of the high-b contrast at a spot. Only the "spot" reading uses it."""
    intercept: float = 0.0

    def logit(self, logit: Values) -> Values:
        """The calibrated logit, for a gland of the usual size."""
        return self.slope * logit + self.intercept

    def volume_prior(self, gland_ml: float) -> float:
        """What a gland's size adds to that logit."""
        return self.volume_slope * log_relative_volume(gland_ml)

    def probability(self, logit: float, contrast: float = 0.0) -> float:
        """The calibrated probability, for a gland of the usual size."""
        return float(probability_of(self.logit(logit) + self.contrast_slope * contrast))


class UCNetPlan(_Part):
    """UCNet's input, and how its outputs become lesions. The defaults are those of the bundles of release 0.1.0."""

    window: WindowPlan
    normalisation: Normalisation = "physical"
    classes: int = Field(default=2, ge=2, le=6)
    """K. With 2, the classes are not significant and significant. With more, grade groups 0, 1, ... and the rest."""
    reading: Literal["map", "spot"] = "spot"
    """With "map", lesions and probabilities come from one map. With "spot", each lesion is scored in a second run."""
    lesion_calibration: Calibration = Calibration()
    sextant_calibration: Calibration | None = Calibration()
    """Of RegionNet's logit. With None, a sextant takes its probability from the map."""
    outline_height: float = Field(default=0.5, gt=0, lt=1)
    """For "map": where a lesion's edge lies, between the gland's usual value (0) and the lesion's peak (1)."""
    lesion_threshold: float = 0.9
    """For "spot": the value of the lesion head from which a voxel belongs to a lesion."""
    min_lesion_ml: float = 0.05
    """For "spot": smaller lesions are dropped."""

    def class_of(self, grade_group: int) -> int:
        """The grade head's class for a biopsy result."""
        if self.classes == 2:
            return int(grade_group >= SIGNIFICANT_GRADE)
        return min(grade_group, self.classes - 1)

    @property
    def first_significant_class(self) -> int:
        return self.class_of(SIGNIFICANT_GRADE)


class EPENetPlan(_Part):
    """EPENet's window, and the landmarks of its Nyul standardisation."""

    window: WindowPlan
    t2_landmarks: tuple[float, ...]
    adc_landmarks: tuple[float, ...]


class Plan(_Part):
    """Everything beside the weights that shapes a result."""

    members: dict[str, tuple[str, ...]]
    """For each of NETWORKS, the ONNX files whose outputs are averaged."""
    served_members: dict[str, int] = {}
    """For a network named here, only its first members serve. The others are for out-of-fold figures."""
    locator: WindowPlan
    gland: WindowPlan
    ucnet: UCNetPlan
    epenet: EPENetPlan
    outside_gland: OutsidePlan | None = None
    """An imported model that outlines the gland."""
    outside_lesions: OutsidePlan | None = None
    """An imported model that takes UCNet's place."""
    site_calibration: Calibration | None = None
    """From `dicomnode calibrate`. It acts on the logit of every probability that the lesion finder gives."""
    category_thresholds: tuple[float, ...] = Field(min_length=3, max_length=4)
    """The lowest probabilities of categories 2, 3 and 4. Release 0.1.0 stored a fourth, which is not used."""
    calibration_note: str
    """What the probabilities were calibrated on, as the SR states it."""

    def category(self, probability: float) -> int:
        """1, 2, 3, or 4 for "4 or more". Only a lesion's size makes a 5."""
        return estimated_category(probability, self.category_thresholds[:3])

    def serving(self, network: str) -> tuple[str, ...]:
        """The members of a network that analyse a study."""
        return self.members[network][: self.served_members.get(network)]

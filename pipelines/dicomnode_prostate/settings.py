"""The `[analysis]` table of the configuration."""

import re
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

Pattern = Annotated[re.Pattern[str], AfterValidator(lambda pattern: re.compile(pattern.pattern, re.IGNORECASE))]


class ExtensionRule(NamedTuple):
    """When a region of EPENet's map counts as extension."""

    alpha: float
    """The probability of cancer above which a voxel belongs to a region."""
    contact_mm: float
    """How long a stretch of the capsule the region must cross."""
    depth_mm: float
    """How far past the capsule it must reach. At 0, one voxel of error in the outline is enough."""
    only_beside_lesion: bool
    """Only the part of the region beside the lesion counts."""


RULES = {
    "depth": ExtensionRule(alpha=0.5, contact_mm=10.0, depth_mm=3.0, only_beside_lesion=True),
    "paper": ExtensionRule(alpha=0.3, contact_mm=10.0, depth_mm=0.0, only_beside_lesion=False),
}


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class SeriesRule(_Table):
    """A series whose description matches gets this role, and comes before those that no rule names."""

    description: Pattern
    role: Literal["t2", "adc", "diffusion", "ignore"]


class AnalysisSettings(_Table):
    """What a site can change in the choice of series and in the analysis."""

    extension_rule: Literal["depth", "paper"] = "depth"
    extension_alpha: float | None = Field(default=None, gt=0, lt=1)
    extension_contact_mm: float | None = Field(default=None, ge=0)
    correct_motion: bool = True
    sextant_segments: bool = False
    series_rules: tuple[SeriesRule, ...] = ()
    treated_patterns: tuple[Pattern, ...] = ()
    endorectal_patterns: tuple[Pattern, ...] = ()

    @property
    def extension(self) -> ExtensionRule:
        """The named rule, with the site's own numbers."""
        rule = RULES[self.extension_rule]
        if self.extension_alpha is not None:
            rule = rule._replace(alpha=self.extension_alpha)
        if self.extension_contact_mm is not None:
            rule = rule._replace(contact_mm=self.extension_contact_mm)
        return rule

"""The `[analysis]` table of the configuration."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from dicomnode_prostate.analysis.extension import RULES, ExtensionRule

Pattern = Annotated[re.Pattern[str], AfterValidator(lambda pattern: re.compile(pattern.pattern, re.IGNORECASE))]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class SeriesRule(_Table):
    """A series whose description matches gets this role, and comes before those that no rule names."""

    description: Pattern
    role: Literal["t2", "adc", "diffusion", "ignore"]


class AnalysisSettings(_Table):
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
        rule = RULES[self.extension_rule]
        return rule._replace(
            alpha=rule.alpha if self.extension_alpha is None else self.extension_alpha,
            contact_mm=rule.contact_mm if self.extension_contact_mm is None else self.extension_contact_mm,
        )

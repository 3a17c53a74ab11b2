"""The `[analysis]` table of the configuration."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from dicomnode_prostate.analysis.extension import RULES, ExtensionRule


class AnalysisSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    extension_rule: Literal["depth", "paper"] = "depth"
    extension_alpha: float | None = Field(default=None, gt=0, lt=1)
    extension_contact_mm: float | None = Field(default=None, ge=0)

    @property
    def extension(self) -> ExtensionRule:
        rule = RULES[self.extension_rule]
        return rule._replace(
            alpha=rule.alpha if self.extension_alpha is None else self.extension_alpha,
            contact_mm=rule.contact_mm if self.extension_contact_mm is None else self.extension_contact_mm,
        )

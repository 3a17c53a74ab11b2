"""What people add to a study: the clinical values that a pipeline declares, and a reader's report."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict, Field, model_validator

from dicomnode.errors import UsageError
from dicomnode.review import Review

ClinicalValue = bool | float

_YES = ("yes", "y", "true", "on", "1", "x")
_NO = ("", "no", "n", "false", "off", "0")


@dataclass(frozen=True)
class NumberField:
    """A measurement that a person types, such as a laboratory value."""

    key: str
    label: str
    unit: str
    maximum: float
    example: str
    equal_units: tuple[str, ...] = ()
    """Other units in which the number is the same."""

    def parse(self, text: str) -> float | None:
        """Reads it as people type it: with a decimal point or comma, and perhaps its unit. Empty text is no value."""
        if not text.strip():
            return None
        units = "|".join(re.escape(unit) for unit in (self.unit, *self.equal_units))
        match = re.fullmatch(rf"([0-9]*[.,]?[0-9]+)\s*(?:{units})?", text.strip(), re.IGNORECASE)
        if not match:
            raise self._not_a_value()
        digits = match[1]
        value = self.check(float(digits.replace(",", ".")))
        if re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", digits):
            raise UsageError(
                f"the comma in the {self.label} could mark decimals or thousands; write it with a point or without"
            )
        return value

    def check(self, value: ClinicalValue) -> float:
        """Returns the value if it is in range."""
        if isinstance(value, bool) or not 0 <= value <= self.maximum:
            raise self._not_a_value()
        return value

    def _not_a_value(self) -> UsageError:
        return UsageError(
            f"the {self.label} must be a number of {self.unit} from 0 to {self.maximum:g}, such as {self.example}"
        )


@dataclass(frozen=True)
class FlagField:
    """A statement that a person ticks."""

    key: str
    label: str
    changes_items: bool = False
    """It changes what there is to review, so a review that was made before it changed no longer holds."""

    def parse(self, text: str) -> bool | None:
        """Reads yes or no from a form, an option or a table. No gives None, as an empty box does."""
        word = text.strip().lower()
        if word in _YES:
            return True
        if word in _NO:
            return None
        raise UsageError(f"'{self.label}' must be yes or no")

    def check(self, value: ClinicalValue) -> bool:
        """Returns the value if it is true or false."""
        if not isinstance(value, bool):
            raise UsageError(f"'{self.label}' must be true or false")
        return value


ClinicalField = NumberField | FlagField


class Clinical(BaseModel):
    """All that people have said about one analysis."""

    model_config = ConfigDict(frozen=True)

    values: dict[str, ClinicalValue] = Field(default_factory=dict)
    """By the keys of `Pipeline.clinical_fields`. A missing number and an empty flag are left out."""
    review: Review | None = None

    @model_validator(mode="before")
    @classmethod
    def _gather_values(cls, stored: object) -> object:
        """Release 0.1.0 stored the values beside the review."""
        if not isinstance(stored, Mapping) or not isinstance(stored.get("values", {}), Mapping):
            return stored
        loose = {key: value for key, value in stored.items() if key not in cls.model_fields}
        values = {**loose, **stored.get("values", {})}
        given = {key: value for key, value in values.items() if value is not None and value is not False}
        return {"values": given, "review": stored.get("review")}

    def number(self, field: NumberField) -> float | None:
        """The value of a number field, if one was given."""
        return self.values.get(field.key)

    def flag(self, field: FlagField) -> bool:
        """Whether a flag is ticked."""
        return bool(self.values.get(field.key))

    def with_review(self, review: Review | None) -> "Clinical":
        """The same values with another review."""
        return Clinical(values=self.values, review=review)

    def has_same_items(self, other: "Clinical", fields: Sequence[ClinicalField]) -> bool:
        """Whether a review that was made with the other values still holds with these."""
        flags = [field for field in fields if isinstance(field, FlagField) and field.changes_items]
        return all(self.flag(field) == other.flag(field) for field in flags)


@dataclass(frozen=True)
class Offer:
    """A clinical value that stands in the study's own text. It counts only once a person takes it."""

    value: float
    quote: str
    """The words that it was read from."""


def parse_values(fields: Sequence[ClinicalField], typed: Mapping[str, str]) -> dict[str, ClinicalValue]:
    """Reads typed text, by the fields' keys. Raises UsageError for text that is no value, or that has no field."""
    by_key = _declared(fields, [key for key, text in typed.items() if text.strip()])
    parsed = {key: field.parse(typed[key]) for key, field in by_key.items()}
    return {key: value for key, value in parsed.items() if value is not None}


def check_values(
    fields: Sequence[ClinicalField], values: Mapping[str, ClinicalValue | None]
) -> dict[str, ClinicalValue]:
    """As `parse_values`, for values that a program gives."""
    given = {key: value for key, value in values.items() if value is not None}
    return {key: field.check(given[key]) for key, field in _declared(fields, list(given)).items()}


def _declared(fields: Sequence[ClinicalField], keys: Sequence[str]) -> dict[str, ClinicalField]:
    by_key = {field.key: field for field in fields}
    for key in keys:
        if key not in by_key:
            raise UsageError(f"this pipeline takes no clinical value '{key}'")
    return {key: by_key[key] for key in keys}

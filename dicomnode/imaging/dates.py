"""Dates and times as anonymisers and old archives write them."""

import re
from datetime import date

# The order of day and month is certain with the year first, and with dots.
_YEAR_FIRST = re.compile(r"(?P<year>\d{4})[.\-/]?(?P<month>\d\d)[.\-/]?(?P<day>\d\d)", re.ASCII)
_DOTTED_DAY_FIRST = re.compile(r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})", re.ASCII)
_TIME = re.compile(r"([01]\d|2[0-3])(?::?([0-5]\d)(?::?([0-5]\d)(?:[.,](\d{1,6})\d*)?)?)?", re.ASCII)


def read_date(text: str) -> date | None:
    """None for anything but a real day, written in a way that allows no doubt."""
    match = _YEAR_FIRST.fullmatch(text) or _DOTTED_DAY_FIRST.fullmatch(text)
    if match is None or int(match["year"]) < 1000:
        return None
    try:
        return date(int(match["year"]), int(match["month"]), int(match["day"]))
    except ValueError:
        return None


def valid_date(text: str) -> str:
    """As DICOM's DA, or empty."""
    day = read_date(text)
    return f"{day:%Y%m%d}" if day else ""


def valid_time(text: str) -> str:
    """As DICOM's TM, or empty."""
    match = _TIME.fullmatch(text)
    if match is None:
        return ""
    hours, minutes, seconds, fraction = match.groups("")
    return hours + minutes + seconds + (f".{fraction}" if fraction else "")

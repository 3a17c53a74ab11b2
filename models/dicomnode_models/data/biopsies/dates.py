"""Dates as people type them. A cell gives every day that it could mean, so that none is guessed."""

import calendar
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, timedelta

from dicomnode_models.data.biopsies.grades import UnclearCellError

Days = tuple[date, ...]
"""The days that a cell could mean, in order. It is empty where no date is given."""

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_TIME = re.compile(r"[t ,]+\d{1,2}:\d\d.*")
_EXCEL_EPOCH = date(1899, 12, 30)
_FIRST_YEAR = 1980
_LAST_YEAR = 2079
_DAY_FIRST = "dmy"
_MONTH_FIRST = "mdy"


def orders_in(cells: Iterable[str]) -> tuple[str, ...]:
    """The orders of day and month that a column may use. One date such as 25/03/2021 settles it for all."""
    readings = [{order for order in (_DAY_FIRST, _MONTH_FIRST) if possible_days(cell, (order,))} for cell in cells]
    settled = {order for orders in readings if len(orders) == 1 for order in orders}
    return tuple(settled) if len(settled) == 1 else (_DAY_FIRST, _MONTH_FIRST)


def parse_days(cell: str, orders: tuple[str, ...]) -> Days:
    """One day, or the two readings of 03/04/2021, or days throughout `March 2021` or `2021`."""
    days = possible_days(cell, orders)
    if not days:
        raise UnclearCellError(f"'{cell}' is not a date; write it as 2021-03-25")
    return days


def possible_days(cell: str, orders: tuple[str, ...] = (_DAY_FIRST, _MONTH_FIRST)) -> Days:
    """As `parse_days`, but empty for a cell that is no date."""
    text = _TIME.sub("", cell.casefold())
    numbers = re.findall(r"\d{1,9}", text)
    month = next((number for number, name in enumerate(_MONTHS, 1) if name in text), None)
    if month and len(numbers) == 2:
        day, year = sorted(numbers, key=len)
        return _valid([(_year(year), month, int(day))])
    if month and len(numbers) == 1:
        year_number = _year(numbers[0])
        return _valid([(year_number, month, 1), (year_number, month, calendar.monthrange(year_number % 400, month)[1])])
    if re.fullmatch(r"\d{8}", text):
        return _valid([(int(text[:4]), int(text[4:6]), int(text[6:]))])
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):
        return _valid([(_EXCEL_EPOCH + timedelta(int(text[:5]))).timetuple()[:3]])
    if re.fullmatch(r"\d{4}", text):
        return _valid([*((int(text), month, 1) for month in range(1, 13)), (int(text), 12, 31)])
    if len(numbers) != 3:
        return ()
    first, second, third = map(int, numbers)
    if len(numbers[0]) == 4:
        return _valid([(first, second, third)])
    readings = {_DAY_FIRST: (_year(numbers[2]), second, first), _MONTH_FIRST: (_year(numbers[2]), first, second)}
    # With dots, the day comes first in every country that writes them.
    return _valid([readings[order] for order in orders if order == _DAY_FIRST or "." not in text])


def _year(digits: str) -> int:
    year = int(digits)
    return _FIRST_YEAR + (year - _FIRST_YEAR) % 100 if len(digits) <= 2 else year


def _valid(candidates: Iterable[tuple[int, int, int]]) -> Days:
    days = set()
    for year, month, day in candidates:
        if _FIRST_YEAR <= year <= _LAST_YEAR:
            with suppress(ValueError):
                days.add(date(year, month, day))
    return tuple(sorted(days))

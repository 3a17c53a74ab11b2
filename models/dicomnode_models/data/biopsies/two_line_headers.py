"""Headers that take two lines, such as `Right` over `apex`, `mid` and `base`."""

import re
from itertools import zip_longest

from dicomnode_models.data.biopsies.columns import GRADE_ROLES, Role, read_columns
from dicomnode_models.data.biopsies.places import SIDE_AND_LEVEL_WORDS, ZONE_WORDS, words_of


def whole_header(lines: list[list[str]], index: int) -> tuple[list[str], int]:
    """The headings of the header at this line, with the index of its last line."""
    header = lines[index]
    if index + 1 < len(lines) and _is_subheading(lines[index + 1], header):
        return _joined(header, lines[index + 1]), index + 1
    if index and _is_row_of_sides(lines[index - 1]):
        return _joined(lines[index - 1], header), index
    return header, index


def _is_subheading(line: list[str], header: list[str]) -> bool:
    """Whether a line divides the headings above it, as `apex`, `mid` and `base` under `Right`."""
    if any(column.role is Role.LOCATION for column in read_columns(header)):
        return False
    known = SIDE_AND_LEVEL_WORDS | ZONE_WORDS | {"primary", "secondary", "gleason", "isup", "cores"}
    filled = [cell for cell in line if cell]
    return len(filled) > 1 and all(words_of(cell) and set(words_of(cell)) <= known for cell in filled)


def _is_row_of_sides(line: list[str]) -> bool:
    return {"left", "right"} <= {cell.casefold() for cell in line}


def _joined(upper: list[str], lower: list[str]) -> list[str]:
    """Two header lines as one. A merged cell of the upper line spans the places that follow it."""
    headings = []
    span = ""
    for above, below in zip_longest(upper, lower, fillvalue=""):
        divides = read_columns([below])[0].role in GRADE_ROLES and not re.search("target|lesion", below.casefold())
        span = above or (span if divides else "")
        headings.append(f"{span} {below}".strip())
    return headings

"""Figures as a person reads them, in the terminal, the report and the model cards."""

from collections.abc import Mapping
from typing import NamedTuple

from dicomnode_models.evaluation.outcomes import Outcomes
from dicomnode_models.evaluation.statistics import Figure
from dicomnode_models.evaluation.summary import Summary

SECTIONS = {
    "slices": "Outlined slices, at category 3 or more",
    "studies": "Studies, by their category",
    "radiologist": "Studies that a radiologist scored",
    "picai": "PI-CAI's measures",
    "outlines": "Outlines",
    "findings": "Marked findings",
    "exams": "Whole exams, at category 3 or more",
    "sextants": "Sextants against biopsies",
    "extension": "Extraprostatic extension",
}
ONLY_IF_UNSEEN = "These figures hold only if the bundle never saw these patients. If it did, add --out-of-fold."
NO_FIGURES = "The data has no labels to measure against, or no study could be scored."
_SPELLINGS = {
    "auc": "AUC",
    "auroc": "AUROC",
    "ai": "AI",
    "iou": "IoU",
    "pirads": "PI-RADS",
    "dice": "Dice",
    "brier": "Brier",
    "rule": "the rule",
    "model": "the model",
    "radiologist": "the radiologist",
    "reader": "the reader's",
}


class FigureRow(NamedTuple):
    """One figure in words."""

    measure: str
    value: str
    interval: str
    counted: str


def as_row(name: str, figure: Figure) -> FigureRow:
    """`name` is the figure's key."""
    words = " ".join(_SPELLINGS.get(word, word) for word in name.split("_"))
    interval = "{:.3f} to {:.3f}".format(*figure["interval"]) if "interval" in figure else "none"
    if "hits" in figure:
        counted = f"{figure['hits']} of {figure['count']}"
    else:
        counted = f"{figure['count']} in {figure['patients']} {'man' if figure['patients'] == 1 else 'men'}"
    return FigureRow(words[0].upper() + words[1:], f"{figure['value']:.3f}", interval, counted)


def as_rows(section: Mapping[str, Figure]) -> list[FigureRow]:
    """A row for each figure."""
    return [as_row(name, figure) for name, figure in section.items()]


def as_lines(summary: Summary) -> list[str]:
    """The whole summary, for a terminal."""
    lines = []
    for key, title in SECTIONS.items():
        if key in summary.sections:
            lines.append(f"{title:56}{'Value':8}{'95% interval':18}Count")
            for row in as_rows(summary.sections[key]):
                lines.append(f"  {row.measure:54}{row.value:8}{row.interval:18}{row.counted}")
    if not lines:
        lines.append(f"{NO_FIGURES} --json gives any finding scores.")
    lines += omissions(summary.outcomes)
    return lines if summary.outcomes.out_of_fold else [*lines, ONLY_IF_UNSEEN]


def omissions(outcomes: Outcomes) -> list[str]:
    """A sentence for each thing in the data that the figures leave out."""
    return [
        *(f"Refused {exam.record.name}: {exam.reason}" for exam in outcomes.refused),
        *(f"Left out: {exam.reason}" for exam in outcomes.unreadable),
        *map(str, outcomes.unmatched),
        *outcomes.notes,
    ]

"""Figures as a person reads them, in the terminal and in the model cards."""

from typing import Any

from dicomnode_models.evaluation.statistics import Figure

SECTIONS = {
    "outlines": "Outlines",
    "findings": "Marked findings",
    "exams": "Whole exams, at category 3 or more",
    "sextants": "Sextants against biopsies",
    "extension": "Extraprostatic extension",
}
_SPELLINGS = {
    "auc": "AUC",
    "ai": "AI",
    "iou": "IoU",
    "pirads": "PI-RADS",
    "dice": "Dice",
    "brier": "Brier",
    "rule": "the rule",
}


def as_rows(section: dict[str, Figure]) -> list[tuple[str, str, str, str]]:
    """Measure, value, 95% interval, count."""
    rows = []
    for name, figure in section.items():
        words = " ".join(_SPELLINGS.get(word, word) for word in name.split("_"))
        interval = "{:.3f} to {:.3f}".format(*figure["interval"]) if figure.get("interval") else "none"
        count = (
            f"{figure['hits']} of {figure['count']}"
            if "hits" in figure
            else f"{figure['count']} in {figure['patients']} men"
        )
        rows.append((words[0].upper() + words[1:], f"{figure['value']:.3f}", interval, count))
    return rows


def as_lines(figures: dict[str, Any]) -> list[str]:
    lines = []
    for key, title in SECTIONS.items():
        if key in figures:
            lines += [f"{title:50}{'Value':8}{'95% interval':18}Count"]
            lines += [
                f"  {name:48}{value:8}{interval:18}{count}" for name, value, interval, count in as_rows(figures[key])
            ]
    if not lines:
        lines.append("The data has no labels to measure against. --json gives any finding scores.")
    lines += [f"Left out: {fault}" for fault in figures.get("unreadable", ())]
    if not figures["out_of_fold"]:
        lines.append("These figures hold only if the bundle never saw these patients. If it did, add --out-of-fold.")
    return lines

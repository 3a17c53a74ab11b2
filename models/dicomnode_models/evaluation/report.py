"""Writes the validation report: one page, a table of cases, the figures as JSON, and the plots."""

import base64
import json
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path

import jinja2

from dicomnode import __version__
from dicomnode.errors import UsageError
from dicomnode_models.data.labelled import ReadOptions
from dicomnode_models.data.layouts import SITE
from dicomnode_models.evaluation import text
from dicomnode_models.evaluation.cases import CASE_FILES, case_rows, write_cases
from dicomnode_models.evaluation.lesion_matching import FOUND_WITHIN_MM
from dicomnode_models.evaluation.outcomes import Mistake, Omission
from dicomnode_models.evaluation.plots import NOTHING_TO_PLOT, draw_plots
from dicomnode_models.evaluation.statistics import Figure
from dicomnode_models.evaluation.summary import CUT_OFFS, Summary
from dicomnode_prostate.plan import SIGNIFICANT_GRADE

REPORT_FILE = "report.html"
_FIGURES_FILE = "figures.json"
_FEW_OF_A_CLASS = 30
_IN_OWN_TABLES = ("studies", "radiologist", "picai")


@dataclass(frozen=True)
class Provenance:
    """What was measured on what, so that a reader can repeat it."""

    data: Path
    layout: str
    biopsies: Path | None
    bundle_version: str
    bundle_digest: str
    options: ReadOptions


def check_report_folder(folder: Path) -> None:
    """Refuses a folder in which the report would replace a file that no earlier report wrote."""
    if (folder / _FIGURES_FILE).exists() and (folder / REPORT_FILE).exists():
        return
    for name in (REPORT_FILE, _FIGURES_FILE, *CASE_FILES):
        if (folder / name).exists():
            raise UsageError(f"{folder / name} is not part of a report, and would be overwritten; choose another --out")


def write_report(summary: Summary, provenance: Provenance, folder: Path) -> Path:
    """Returns the page. Its plots are embedded, and its pictures of mistakes lie beside it."""
    folder.mkdir(parents=True, exist_ok=True)
    page = _page(summary, provenance, draw_plots(summary.outcomes, folder))
    (folder / _FIGURES_FILE).write_text(json.dumps(summary.as_json(), indent=1, allow_nan=False), encoding="utf-8")
    (folder / REPORT_FILE).write_text(page, encoding="utf-8")
    write_cases(case_rows(summary.outcomes), folder)
    return folder / REPORT_FILE


def _page(summary: Summary, provenance: Provenance, plots: list[Path]) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"share": _share, "score": _score}
    template = environment.from_string(files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8"))

    outcomes = summary.outcomes
    labelled = [exam for exam in outcomes.scored if exam.significant is not None]
    with_cancer = sum(bool(exam.significant) for exam in labelled)
    pictures = [(exam.record.name, picture) for exam in outcomes.exams for picture in exam.pictures]
    omitted = Counter(exam.omission for exam in outcomes.left_out)
    return template.render(
        summary=summary,
        outcomes=outcomes,
        provenance=provenance,
        version=__version__,
        today=datetime.now(UTC).astimezone().date(),
        cut_offs=CUT_OFFS,
        labelled=len(labelled),
        men=len({exam.patient for exam in labelled}),
        with_cancer=with_cancer,
        is_small=min(with_cancer, len(labelled) - with_cancer) < _FEW_OF_A_CLASS,
        rated=sum(bool(exam.pirads) for exam in labelled),
        refused_with_cancer=sum((exam.grade or 0) >= SIGNIFICANT_GRADE for exam in outcomes.refused),
        without_diffusion=omitted[Omission.NO_DIFFUSION],
        seen_in_training=omitted[Omission.SEEN_IN_TRAINING],
        by_grade=Counter((exam.grade, exam.category) for exam in labelled),
        plots=[(path.name, base64.b64encode(path.read_bytes()).decode()) for path in plots],
        nothing_to_plot=NOTHING_TO_PLOT,
        no_figures=text.NO_FIGURES,
        only_if_unseen=text.ONLY_IF_UNSEEN,
        misses=[(study, picture) for study, picture in pictures if picture.mistake is Mistake.MISS],
        false_alarms=[(study, picture) for study, picture in pictures if picture.mistake is Mistake.FALSE_ALARM],
        other_sections=[
            (title, text.as_rows(summary.sections[key]))
            for key, title in text.SECTIONS.items()
            if key in summary.sections and key not in _IN_OWN_TABLES
        ],
        is_site=provenance.layout == SITE,
        settings=provenance.options.analysis.model_dump_json(exclude_defaults=True),
        found_within_mm=f"{FOUND_WITHIN_MM:g}",
    )


def _share(figure: Figure | None) -> str:
    """Such as `90% (74 to 97), 27 of 30`."""
    if figure is None:
        return "not measurable"
    low, high = figure["interval"]
    return f"{figure['value']:.0%} ({100 * low:.0f} to {100 * high:.0f}), {figure['hits']} of {figure['count']}"


def _score(figure: Figure | None) -> str:
    """Such as `0.85 (0.77 to 0.91)`."""
    if figure is None:
        return "not measurable"
    low, high = figure.get("interval", (0, 0))
    # Resampling a few men who all give the same value would claim certainty.
    interval = f"{low:.2f} to {high:.2f}" if low < high else "too few for an interval"
    return f"{figure['value']:.2f} ({interval})"

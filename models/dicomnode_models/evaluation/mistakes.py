"""A picture of each miss and each false alarm: T2, ADC and high-b, with the truth and the model's lesions."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dicomnode.imaging.grid import Floats, Grid, bounding_box
from dicomnode.imaging.volume import Volume
from dicomnode_models.data.labelled import LabelledExam
from dicomnode_models.evaluation.exam_scoring import cancers_of
from dicomnode_models.evaluation.lesion_matching import FOUND_WITHIN_MM
from dicomnode_models.evaluation.outcomes import ExamOutcome, Mistake, Picture
from dicomnode_models.evaluation.served import Served
from dicomnode_prostate.analysis.display import shown_images
from dicomnode_prostate.anatomy.shapes import patient_axes, widest_slice
from dicomnode_prostate.maps import ShownImage
from dicomnode_prostate.plan import SIGNIFICANT_GRADE

PICTURES_FOLDER = "pictures"
_GLAND = "#56B4E9"
_TRUTH = "#2EE86B"
_REPORTED = "#FF6E14"
_UNREPORTED = "#F0E442"
_KEY = {"gland": _GLAND, "known cancer": _TRUTH, "reported lesion": _REPORTED, "candidate below 3": _UNREPORTED}
_PANEL_PIXELS = 300
_MIN_FIELD_MM = 76.0
_MARGIN_MM = 22.0
_LEVEL_SHARES = (5 / 6, 1 / 2, 1 / 6)
"""The middles of the base, mid gland and apex, as shares of the gland's length from its apex."""


@dataclass(frozen=True)
class _Subject:
    mistake: Mistake
    caption: str
    slices: Sequence[int]
    """Of the gland's grid."""


@dataclass
class MistakeIllustrator:
    """Draws into the `pictures` folder of a report."""

    report_folder: Path
    _taken_names: set[str] = field(default_factory=set)

    def remove_earlier_pictures(self) -> None:
        for mistake in Mistake:
            for path in (self.report_folder / PICTURES_FOLDER).glob(f"{_file_word(mistake)}-*.png"):
                path.unlink()

    def __call__(
        self, outcome: ExamOutcome, exam: LabelledExam, served: Served, found: Sequence[int | None]
    ) -> list[Picture]:
        pictures = []
        for subject in (*_misses(outcome, exam, served, found), *_false_alarms(outcome, served)):
            file = self._new_file(subject.mistake, outcome.record.name)
            (self.report_folder / PICTURES_FOLDER).mkdir(parents=True, exist_ok=True)
            _draw(subject, outcome, exam, served).savefig(self.report_folder / file, dpi=100)
            pictures.append(Picture(subject.mistake, file, subject.caption))
        return pictures

    def _new_file(self, mistake: Mistake, study: str) -> str:
        """A study's name is the user's text, so only its plain characters go into the file's."""
        stem = f"{_file_word(mistake)}-{re.sub(r'[^A-Za-z0-9-]+', '_', study)[-64:]}"
        number = 1
        while f"{stem}-{number}".casefold() in self._taken_names:
            number += 1
        self._taken_names.add(f"{stem}-{number}".casefold())
        return f"{PICTURES_FOLDER}/{stem}-{number}.png"


def _file_word(mistake: Mistake) -> str:
    return mistake.replace(" ", "-")


def _misses(
    outcome: ExamOutcome, exam: LabelledExam, served: Served, found: Sequence[int | None]
) -> Iterator[_Subject]:
    cancers = cancers_of(exam)
    for index, cancer in enumerate(cancers):
        nearest = outcome.detections[found.index(index)] if index in found else None
        if nearest and nearest.reported:
            continue
        name = f"A cancer of grade group {cancer.grade}" if cancer.grade else "A cancer"
        result = f"no candidate within {FOUND_WITHIN_MM:g} mm"
        if nearest:
            result = f"a candidate of only {nearest.probability:.0%}"
        slice_index = round(served.gland.grid.to_index(cancer.position_lps_mm)[0])
        yield _Subject(Mistake.MISS, f"{name} has {result}. {_scores(outcome)}", [slice_index])
    if outcome.significant and not cancers and not outcome.flagged:
        places = [sextant.words for sextant, grade in exam.sextant_grades.items() if grade >= SIGNIFICANT_GRADE]
        where = f"in the {' and '.join(places)}" if places else "in no named sextant"
        caption = f"The biopsy found grade group {outcome.grade} {where}. {_scores(outcome)}"
        yield _Subject(Mistake.MISS, caption, _three_levels(served.gland))


def _false_alarms(outcome: ExamOutcome, served: Served) -> Iterator[_Subject]:
    is_cancer_free = outcome.significant is False
    if not (outcome.cancers_complete or is_cancer_free):
        return
    false_lesions = [
        candidate
        for candidate, detection in zip(served.candidates, outcome.detections, strict=True)
        if detection.reported and not detection.finds_cancer
    ]
    truth = "in a man without significant cancer" if is_cancer_free else "that is none of his known cancers"
    for lesion in false_lesions:
        caption = f"A lesion of {lesion.probability:.0%} {truth}. {_scores(outcome)}"
        yield _Subject(Mistake.FALSE_ALARM, caption, [widest_slice(lesion.mask)])
    if is_cancer_free and outcome.flagged and not false_lesions:
        yield _Subject(
            Mistake.FALSE_ALARM, f"A sextant was flagged {truth}. {_scores(outcome)}", _three_levels(served.gland)
        )


def _scores(outcome: ExamOutcome) -> str:
    radiologist = f", radiologist's PI-RADS {outcome.pirads}" if outcome.pirads else ""
    return f"Study category {outcome.category or 'none'}{radiologist}."


def _three_levels(gland: Volume) -> list[int]:
    slices = bounding_box(gland.voxels)[0]
    return [slices.start + int(share * (slices.stop - slices.start)) for share in _LEVEL_SHARES]


def _view(gland: Volume, slice_index: int) -> Grid:
    """One slice as a reader sees it: the patient's right on the left, and his front at the top."""
    region = gland.grid
    box = region.cropped(bounding_box(gland.voxels))
    pixel_mm = max(_MIN_FIELD_MM, float((box.shape * box.spacing_mm)[1:].max()) + _MARGIN_MM) / _PANEL_PIXELS
    steps = patient_axes(region) * [[region.spacing_mm[0]], [pixel_mm], [pixel_mm]]
    centre = region.to_lps((slice_index, *region.to_index(box.centre_lps_mm)[1:]))
    return Grid((1, _PANEL_PIXELS, _PANEL_PIXELS), centre - (_PANEL_PIXELS - 1) / 2 * (steps[1] + steps[2]), steps)


def _draw(subject: _Subject, outcome: ExamOutcome, exam: LabelledExam, served: Served) -> Figure:
    images = shown_images(served.t2, served.diffusion, served.gland)
    rows = len(subject.slices)
    height_inches = 3.3 * rows + 0.9
    figure = Figure(figsize=(10, height_inches), facecolor="black")
    grid = {"left": 0, "right": 1, "bottom": 0.3 / height_inches, "top": 1 - 0.6 / height_inches}
    panels = figure.subplots(rows, len(images), squeeze=False, gridspec_kw=grid | {"wspace": 0.01, "hspace": 0.01})
    heading = f"{outcome.record.name}: {subject.mistake}\n{subject.caption}"
    figure.text(0.005, 1 - 0.08 / height_inches, heading, color="white", va="top", parse_math=False)
    for place, (words, colour) in enumerate(_KEY.items()):
        figure.text(0.005 + 0.16 * place, 0.08 / height_inches, words, color=colour)

    masks = [(served.gland, _GLAND)]
    # The most probable candidate is drawn last, so that no other hides its outline.
    for candidate, detection in zip(served.candidates[::-1], outcome.detections[::-1], strict=True):
        masks.append((served.gland.with_voxels(candidate.mask), _REPORTED if detection.reported else _UNREPORTED))
    masks += [(cancer.outline, _TRUTH) for cancer in cancers_of(exam) if cancer.outline]
    points = [cancer.position_lps_mm for cancer in cancers_of(exam) if not cancer.outline]
    for row, slice_index in zip(panels, subject.slices, strict=True):
        view = _view(served.gland, slice_index)
        outlines = [(mask.resampled(view).voxels[0], colour) for mask, colour in masks]
        marks = [index[1:] for index in map(view.to_index, points) if abs(index[0]) <= 1]
        for axes, image in zip(row, images.values(), strict=True):
            _draw_panel(axes, image, view, outlines, marks)
    return figure


def _draw_panel(
    axes: Axes, image: ShownImage, view: Grid, outlines: Sequence[tuple[Floats, str]], marks: Sequence[Floats]
) -> None:
    axes.imshow(image.volume.resampled(view).voxels[0], cmap="gray", clim=image.window)
    axes.set_axis_off()
    for mask, colour in outlines:
        if np.any(mask > 0.5):
            axes.contour(mask, [0.5], colors=colour, linewidths=1)
    for row, column in marks:
        axes.plot(column, row, "o", color=_TRUTH, fillstyle="none", markersize=26, scalex=False, scaley=False)
    for text, across, up in ((image.label, 0.02, 0.94), ("R", 0.02, 0.5), ("L", 0.95, 0.5)):
        axes.text(across, up, text, color="white", transform=axes.transAxes, bbox={"facecolor": "black", "pad": 1.5})

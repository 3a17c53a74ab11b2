"""Analyses of the phantom with drawn outlines and given scores. No network runs, so every right answer is known."""

from functools import cache
from types import SimpleNamespace

import numpy as np

from dicomnode.choice import decide
from dicomnode.clinical import Clinical
from dicomnode.imaging.grid import Grid, bounding_box
from dicomnode.imaging.volume import Volume
from dicomnode.pipeline import load_pipeline
from dicomnode.review import Outline, Review
from dicomnode_prostate.analysis import report
from dicomnode_prostate.anatomy.sextants import SEXTANTS
from dicomnode_prostate.anatomy.zones import PERIPHERAL, TRANSITION, Anatomy
from dicomnode_prostate.findings import ModelsUsed
from dicomnode_prostate.phantom import GLAND_RADII_MM, LEFT_MID_PERIPHERAL
from dicomnode_prostate.selection.exam import read_diffusion, read_t2
from dicomnode_prostate.selection.series import series_used
from dicomnode_prostate.settings import RULES
from tests.support.studies import phantom, study_of

PIPELINE = load_pipeline("prostate", {})
THRESHOLDS = (0.03, 0.12, 0.36)
LEFT = LEFT_MID_PERIPHERAL
RIGHT_APEX = (-10.0, 9.0, -12.0)
RIGHT_FRONT = (-7.0, -8.0, 1.5)


def ball(grid, centre, radii):
    """An ellipsoid around a point in LPS."""
    axes = zip(np.eye(3), centre, np.broadcast_to(radii, 3), strict=True)
    return sum(((grid.along(axis) - middle) / radius) ** 2 for axis, middle, radius in axes) < 1


def sextant_at(frame, point_lps_mm):
    voxel = Grid((1, 1, 1), np.asarray(point_lps_mm), np.eye(3))
    return SEXTANTS[frame.index_map(voxel).item()]


@cache
def exam(**options):
    """The phantom's study, its images, and its true zones."""
    study = study_of(phantom(**options))
    choice = decide(PIPELINE, study)
    t2 = read_t2(choice)
    centre = np.array(options.get("centre_lps_mm", (0, 0, 0)))
    scale = options.get("gland_scale", 1)
    upright = t2.grid.upright()
    gland = ball(upright, centre, np.multiply(GLAND_RADII_MM, scale))
    transition = ball(upright, centre + np.multiply((0, -5.5, 2), scale), np.multiply((18, 13.5, 18), scale))
    zones = Volume((np.where(transition, TRANSITION, PERIPHERAL) * gland).astype(np.uint8), upright)
    anatomy = Anatomy(zones.cropped(bounding_box(gland, (1, 19, 19))))
    return SimpleNamespace(study=study, choice=choice, t2=t2, diffusion=read_diffusion(choice), anatomy=anatomy)


def analysis_with(*lesions, of=None, sextants=(), unseen=(), extension=None, rule="depth", **evidence):
    """Each lesion is a centre, radii and a probability. `extension` is the centre and radii of EPENet's region."""
    of = of or exam()
    grid = of.anatomy.zones.grid
    candidates = [SimpleNamespace(mask=ball(grid, *place), probability=chance) for *place, chance in lesions]
    probability_map = np.max([np.full(grid.shape, 0.05), *(one.mask * one.probability for one in candidates)], axis=0)
    findings = report.findings_of(
        report.Evidence(
            t2=of.t2,
            diffusion=of.diffusion,
            anatomy=of.anatomy,
            candidates=candidates,
            sextant_probabilities=[dict(sextants).get(name, 0.02) for name in SEXTANTS],
            probability_map=probability_map,
            extension_map=lambda: ball(grid, *extension) * 0.9 if extension else np.zeros(grid.shape),
            extension_rule=RULES[rule],
            quality=SimpleNamespace(unassessable=dict.fromkeys(unseen, "it was left out"), notes=[]),
            plan=SimpleNamespace(category_thresholds=THRESHOLDS, calibration_note="Not calibrated."),
            **{"models": ModelsUsed("drawn")} | evidence,
        )
    )
    findings = report.with_sources(findings, of.choice).model_copy(update={"series": series_used(of.choice)})
    return PIPELINE.restore(PIPELINE.save(findings))


@cache
def two_lesion_analysis():
    """Lesion 1 is of category 4 on the left, and lesion 2 of category 3 at the right apex."""
    return analysis_with((LEFT, 5.5, 0.6), (RIGHT_APEX, 4, 0.2))


def outline(analysis, centre, radii):
    return Outline.of(ball(analysis.maps.canvas, centre, radii))


def report_of(reviewer="reader", values=None, **review):
    return Clinical(values=values or {}, review=Review(reviewer=reviewer, **review))


def full_report(analysis):
    """For `two_lesion_analysis`: a little of everything that a reader can do."""
    return report_of(
        "Prüfer",
        values={"psa_ng_ml": 9.5},
        outlines={
            "gland": outline(analysis, (0, 0, 0), (26, 20, 22)),
            "lesion_1": outline(analysis, LEFT, (7, 5, 5)),
            "added_1": outline(analysis, RIGHT_FRONT, 5),
        },
        scores={
            "lesion_1": {"dwi": "3", "dce": "positive", "extension": "present", "zone": "peripheral"},
            "added_1": {"t2": "5"},
            "study": {"index_lesion": "added_1", "seminal_vesicles": "none", "pi_qual": "3", "precise": "3"},
        },
    )

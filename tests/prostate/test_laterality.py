"""Left is the patient's left, from DICOM in to SEG and SR out, however the slices are oriented and ordered."""

import random

import numpy as np
import pytest
from PIL import Image

from dicomnode.imaging.grid import Grid
from dicomnode.imaging.segments import Segment
from dicomnode.processing.processor import ProcessingRequest
from dicomnode_prostate.anatomy.shapes import widest_slice
from dicomnode_prostate.pictures import overlay
from dicomnode_prostate.pictures.diagram import draw_diagram
from dicomnode_prostate.pictures.overlay import mark_sides
from dicomnode_prostate.pictures.panels import draw_panels
from dicomnode_prostate.structures import lesion_rgb
from tests.support.analyses import report_of
from tests.support.studies import objects_of, phantom, segment_points, sr_group, sr_items, study_of

LEFT, BACK, HEAD = np.eye(3)
COS, SIN = np.cos(np.radians(25)), np.sin(np.radians(25))
# The directions in which slices, rows and columns advance.
ORIENTATIONS = {
    "standard": (HEAD, BACK, LEFT),
    "head first slices": (-HEAD, BACK, LEFT),
    "mirrored columns": (HEAD, BACK, -LEFT),
    "prone": (HEAD, -BACK, -LEFT),
    "transposed": (-HEAD, LEFT, BACK),
    "tilted": (COS * HEAD + SIN * BACK, COS * BACK - SIN * HEAD, LEFT),
    "turned in plane": (HEAD, COS * BACK - SIN * LEFT, COS * LEFT + SIN * BACK),
}
# All of the gland lies at negative x, so the scanner's midline would call every lesion right.
CENTRE = (-45.0, 20.0, -70.0)


def analysed(processor, lesion, axes=ORIENTATIONS["standard"]):
    datasets = phantom(lesion_lps_mm=lesion, centre_lps_mm=CENTRE, axes=tuple(tuple(axis.tolist()) for axis in axes))
    random.Random(0).shuffle(datasets)
    for number, dataset in enumerate(datasets):
        dataset.InstanceNumber = number
    return processor.process(study_of(datasets), ProcessingRequest(["sr", "overlay", "rtstruct"]))


@pytest.mark.slow
@pytest.mark.parametrize("orientation", ORIENTATIONS)
@pytest.mark.parametrize(("side", "x_mm", "side_code"), [("left", 14.0, "7771000"), ("right", -14.0, "24028007")])
def test_the_lesion_keeps_its_side(processor, orientation, side, x_mm, side_code):
    lesion = (x_mm, 11.0, 0.0)
    result = analysed(processor, lesion, ORIENTATIONS[orientation])
    findings, objects, truth = result.findings, objects_of(result), np.add(CENTRE, lesion)

    assert np.linalg.norm(findings.lesions[0].centroid_lps_mm - truth) < 2.5
    assert {sextant.side for one in findings.lesions for sextant in one.sextants} == {side}
    assert all(one.category <= 2 for name, one in findings.sextants.items() if name.side != side)
    assert max(findings.sextants, key=lambda name: findings.sextants[name].probability).side == side

    assert np.linalg.norm(segment_points(objects["seg"], f"Lesion 1, {side}").mean(axis=0) - truth) < 2.5
    assert np.linalg.norm(segment_points(objects["seg"], "Prostate").mean(axis=0) - CENTRE) < 3
    (site,) = sr_items(sr_group(objects["sr"], "Lesion 1"), "Finding Site")
    assert site.ContentSequence[0].ConceptCodeSequence[0].CodeValue == side_code
    sextant = sr_group(objects["sr"], f"Sextant {side} mid")
    assert sr_items(sextant, "Finding Site")[0].ContentSequence[0].ConceptCodeSequence[0].CodeValue == side_code
    assert int(sr_items(sextant, "category")[0].ConceptCodeSequence[0].CodeMeaning[8]) >= 3
    assert findings.lesions[0].sectors[0] == f"{side}_mid_PZpl"

    outline = np.concatenate(
        [np.reshape(one.ContourData, (-1, 3)) for one in objects["rtstruct"].ROIContourSequence[1].ContourSequence]
    )
    assert np.linalg.norm(outline.mean(axis=0) - truth) < 3
    assert_pictures_show(result, side, truth)
    assert_a_click_on_the_other_side_lands_there(processor, result, np.add(CENTRE, (-x_mm, 5.0, 0.0)))


def assert_a_click_on_the_other_side_lands_there(processor, result, point):
    pipeline = processor.pipeline
    analysis = pipeline.restore(pipeline.save(result.analysis))
    grid = pipeline.viewer(analysis).grid
    voxel = tuple(np.rint(grid.to_index(point)).astype(int).tolist())
    side = "left" if point[0] > CENTRE[0] else "right"
    # On the page too, the patient's left is on the viewer's right.
    assert (voxel[2] > grid.to_index(CENTRE)[2]) == (side == "left")
    outlines = {"added_1": pipeline.outline_at(analysis, voxel)}
    findings = pipeline.amend(analysis, report_of(outlines=outlines, scores={"added_1": {"category": "5"}}))
    target = next(lesion for lesion in findings.lesions if lesion.reading.added)
    mask = findings.mask_volumes[f"lesion_{target.number}"]
    assert target.sextants[0].side == side
    assert np.linalg.norm(mask.grid.to_lps(np.argwhere(mask.voxels).mean(axis=0)) - point) < 5


def pixels_of(colour, picture):
    return np.argwhere((picture == colour).all(axis=-1))


def assert_pictures_show(result, side, truth):
    objects, colour = objects_of(result), lesion_rgb(result.findings.lesions[0])
    overlays = [one for name, one in objects.items() if name.startswith("overlay")]
    source = next(
        one
        for one in result.choice.inputs["t2"].instances
        if one.header.instance_number == result.findings.lesions[0].image_number
    )
    overlay = next(
        one for one in overlays if one.SourceImageSequence[0].ReferencedSOPInstanceUID == source.header.sop_instance_uid
    )
    steps = np.reshape(overlay.ImageOrientationPatient, (2, 3)).astype(float)[::-1] * 0.625
    drawn = np.median(pixels_of(colour, overlay.pixel_array[:-30]), axis=0) @ steps + overlay.ImagePositionPatient
    assert np.linalg.norm(drawn - truth) < 5

    # The letter L has less ink than R, and must stand at the edge that faces the patient's left.
    marks = Image.new("RGB", (256, 256))
    mark_sides(marks, result.choice.inputs["t2"].grid, 20)
    sideways = (pixels_of((255, 255, 255), np.asarray(marks)) - 127.5) @ steps[:, 0]
    assert 0 < (sideways > 30).sum() < (sideways < -30).sum()

    # Radiological orientation: the patient's right is on the viewer's left.
    panel = np.asarray(draw_panels(result.findings, widest_slice(result.findings.maps.lesions[0]), 300))[:, :300]
    assert (pixels_of(colour, panel)[:, 1].mean() > 150) == (side == "left")
    marker = pixels_of(colour, np.asarray(draw_diagram(result.findings)))
    assert (marker[:, 1].mean() > 236) == (side == "left")


@pytest.mark.slow
@pytest.mark.parametrize("orientation", ["standard", "head first slices"])
@pytest.mark.parametrize(("level", "z_mm"), [("apex", -12.0), ("base", 12.0)])
def test_the_apex_is_towards_the_feet(processor, orientation, level, z_mm):
    findings = analysed(processor, (10.0, 8.0, z_mm), ORIENTATIONS[orientation]).findings
    assert findings.lesions[0].sextants[0] == f"left_{level}"


def test_a_sagittal_t2_gets_no_side_marks_and_takes_contours_on_its_own_slices(monkeypatch):
    sagittal = Grid((40, 50, 50), np.array([20.0, -25, 25]), np.array([-LEFT, -HEAD, BACK]))
    marks = {}
    monkeypatch.setattr(overlay, "write", lambda picture, at, letter, *_, **__: marks.update({letter: at[0]}))
    mark_sides(Image.new("RGB", (50, 50)), sagittal, 5)
    assert marks == {"P": 45, "A": 5}

    square = np.array([(12, 2.5, 2.5), (12, 7.5, 2.5), (12, 7.5, 7.5), (12, 2.5, 7.5)])
    upright = sagittal.upright()
    mask = Segment("Target", contours_lps_mm=[square]).mask_on(upright, sagittal)
    assert (mask.sum(), *upright.to_lps(np.argwhere(mask).mean(axis=0))) == (25, 12, 5, 5)

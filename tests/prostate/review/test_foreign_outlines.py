"""A SEG, an RTSTRUCT or a label map from a reader's own viewer becomes their report."""

import io

import highdicom as hd
import numpy as np
import pytest
from pydicom import dcmread
from pydicom.uid import generate_uid
from rt_utils import RTStructBuilder

from dicomnode.clinical import Clinical
from dicomnode.errors import NodeError
from dicomnode.imaging.files import read_studies
from dicomnode.imaging.image_files import write_volume
from dicomnode.imaging.segments import read_segmentation, segmentation_of
from dicomnode.imaging.volume import Volume
from dicomnode.processing.processor import ProcessingRequest
from dicomnode_prostate.review.labels import category_in
from tests.support.analyses import LEFT, PIPELINE, RIGHT_FRONT, ball, exam, outline, report_of, two_lesion_analysis
from tests.support.studies import T2, changed, objects_of, phantom, series, write_study


@pytest.fixture
def analysis():
    return two_lesion_analysis()


@pytest.fixture(scope="module")
def masks():
    """On the whole T2."""
    grid = exam().t2.grid
    gland = ball(grid, (0, 0, 0), (23, 19, 20))
    return {"gland": gland, "left": ball(grid, LEFT, 4.5) & gland, "right": ball(grid, RIGHT_FRONT, 5)}


def sources(**attributes):
    return changed(series(phantom(), T2), PatientBirthDate="", StudyID="1", AccessionNumber="", **attributes)


def write_seg(folder, masks, kind="BINARY", **attributes):
    """As an editor writes it: with its own default code for each segment, and without empty frames."""
    tissue = hd.sr.CodedConcept("85756007", "SCT", "Tissue")
    described = [hd.seg.SegmentDescription(n, label, tissue, tissue, "MANUAL") for n, label in enumerate(masks, 1)]
    array = np.stack(list(masks.values()), axis=-1)
    seg = hd.seg.Segmentation(
        sources(**attributes), array, kind, described, generate_uid(), 1, generate_uid(), 1, *"abcd"
    )
    seg.save_as(folder / "seg.dcm")
    return folder / "seg.dcm"


def write_rtstruct(folder, masks):
    structure_set = RTStructBuilder.create_new(str(write_study(sources(), folder / "t2")))
    for label, mask in masks.items():
        structure_set.add_roi(np.moveaxis(mask, 0, -1), name=label)
    structure_set.save(str(folder / "rtstruct.dcm"))
    return folder / "rtstruct.dcm"


def write_labels(path, labels):
    write_volume(Volume(np.asarray(labels, np.uint8), exam().t2.grid), path)
    return path


def applied(analysis, path):
    return PIPELINE.amend(analysis, Clinical(review=PIPELINE.review_from(analysis, read_segmentation(path))))


@pytest.mark.parametrize("write", [write_seg, write_rtstruct])
def test_the_readers_outlines_and_category_replace_the_models(analysis, masks, write, tmp_path):
    drawn = {"prostate": masks["gland"], "Tumour A": masks["left"], "Target PI-RADS 5": masks["right"]}
    findings = applied(analysis, write(tmp_path, drawn | {"Urethra": ball(exam().t2.grid, (0, 0, 0), 4)}))
    assert [(one.number, one.category, one.scored_by_reader) for one in findings.lesions] == [
        (3, 5, True),
        (1, 4, False),
    ]
    for name, key in (("gland", "gland"), ("lesion_1", "left"), ("lesion_3", "right")):
        assert np.array_equal(findings.mask_volumes[name].voxels, masks[key])
    assert (findings.corrected, findings.category, findings.reviewer) == (True, 5, None)
    assert findings.review.rejected[0].startswith("Lesion 2: right apex")
    assert findings.sextants["right_apex"].overruled


def test_a_gland_alone_never_clears_a_study_but_the_nodes_seg_without_its_lesions_does(analysis, masks, tmp_path):
    assert len(applied(analysis, write_seg(tmp_path, {"Prostate": masks["gland"]})).lesions) == 2
    zones = analysis.mask_volumes["zones"].voxels
    edited = {"Prostate": zones > 0, "Peripheral zone": zones == 1, "Transition zone": zones == 2}
    assert applied(analysis, write_seg(tmp_path, edited)).lesions == ()


def test_another_programs_seg_on_a_finer_grid_keeps_its_volume(processor, data):
    segmentation = read_segmentation(next((data / "reference-seg").rglob("*.dcm")))
    (study,) = read_studies(data / "studies" / "ProstateX-0004").studies
    findings = processor.process(study, ProcessingRequest([], corrected=segmentation)).findings
    gland = segmentation.segments[0].mask
    assert findings.gland.volume_ml == pytest.approx(gland.voxels.sum() * gland.grid.voxel_ml, rel=0.03)
    assert findings.reading.gland_outlined


@pytest.mark.parametrize("kind", ["LABELMAP", "FRACTIONAL"])
def test_the_other_kinds_of_seg_are_read_too(analysis, masks, kind, tmp_path):
    findings = applied(analysis, write_seg(tmp_path, {"Lesion": masks["left"], "PIRADS 3": masks["right"]}, kind))
    assert np.array_equal(findings.mask_volumes["lesion_3"].voxels, masks["right"])


def test_a_label_map_is_understood_by_what_its_values_overlap(analysis, masks, tmp_path):
    lesions = masks["left"] | masks["right"]
    findings = applied(analysis, write_labels(tmp_path / "mask.nii.gz", np.where(lesions, 1, 2 * masks["gland"])))
    assert np.array_equal(findings.mask_volumes["gland"].voxels, masks["gland"])
    assert [lesion.sextants[0].side for lesion in findings.lesions] == ["left", "right"]

    zones = analysis.mask_volumes["zones"].voxels
    swapped = applied(analysis, write_labels(tmp_path / "anatomy.mha", np.where(zones, 3 - zones, 0)))
    assert np.array_equal(swapped.mask_volumes["zones"].voxels, zones)

    named = applied(analysis, write_labels(tmp_path / "target_PI-RADS_5.nii", masks["right"]))
    assert ([lesion.category for lesion in named.lesions], named.gland) == ([5], analysis.gland)


@pytest.mark.parametrize("output", ["seg", "rtstruct"])
def test_the_nodes_own_objects_give_the_same_findings_and_only_the_readers_category(processor, analysis, output):
    clinical = report_of(outlines={"added_1": outline(analysis, RIGHT_FRONT, 5)}, scores={"added_1": {"t2": "5"}})
    result = processor.process(exam().study, ProcessingRequest([output], clinical, analysis=analysis))
    segmentation = segmentation_of(objects_of(result)[output])
    again = processor.process(exam().study, ProcessingRequest(["seg"], analysis=analysis, corrected=segmentation))
    assert PIPELINE.compare(result.findings, again.findings) == []
    assert [lesion.scored_by_reader for lesion in again.findings.lesions] == [True, False, False]
    assert {one.SegmentAlgorithmType for one in objects_of(again)["seg"].SegmentSequence} == {"SEMIAUTOMATIC"}


@pytest.mark.parametrize(
    ("label", "category"),
    [
        ("Target PI-RADS 4", 4),
        ("pirads5", 5),
        ("Target PI-RADS assessment category 5", 5),
        ("Target PI-RADS (5)", 5),
        ("Lesion PI-RADS v2.1, 5", 5),
        ("PI-RADS® score of 4", 4),
        ("Lesion 2 (PI\N{NON-BREAKING HYPHEN}RADS: 3)", 3),
        ("PI-RADS v2.1 category 4, 12 mm", 4),
        ("PI-RADS 2.1 5", 5),
        ("PI-RADS 2", 2),
        ("PI_RADS IV", 4),
        ("PI-RADS 3+1", 4),
        ("PI-RADS 4 - 5 mm", 4),
        ("Lesion 4", None),
        ("PI-RADS v2.1 lesion", None),
        ("Lesion 1, left mid PZ, AI estimate 4", None),
    ],
)
def test_a_category_is_read_as_people_write_it(label, category):
    assert category_in(label) == category


@pytest.mark.parametrize(
    "label", ["PI-RADS 3/4", "PI-RADS 4-5", "PI-RADS 3 or 4", "PI-RADS 7", "PIRADS 3, now PIRADS 4"]
)
def test_an_unclear_category_is_refused(label):
    with pytest.raises(NodeError, match="one PI-RADS category"):
        category_in(label)


@pytest.mark.parametrize(
    ("label", "attributes", "message"),
    [
        ("Lesion", {"PatientID": "2"}, "another patient"),
        ("Lesion", {"StudyInstanceUID": "1.2.3"}, "another study"),
        ("Lesion", {"FrameOfReferenceUID": "1.2.3"}, "another frame of reference"),
        ("Segment_1", {}, "Segment_1"),
        ("Left PZ ROI", {}, "too small for the gland or a zone"),
        ("Bladder", {}, "no outline of the prostate"),
    ],
)
def test_outlines_that_do_not_fit_are_refused(processor, analysis, masks, label, attributes, message, tmp_path):
    segmentation = read_segmentation(write_seg(tmp_path, {label: masks["left"]}, **attributes))
    with pytest.raises(NodeError, match=message):
        processor.process(exam().study, ProcessingRequest([], analysis=analysis, corrected=segmentation))


def test_no_part_of_an_outline_is_dropped_in_silence(analysis, masks, tmp_path):
    grid = exam().t2.grid
    with pytest.raises(NodeError, match="lies outside"):
        applied(analysis, write_labels(tmp_path / "lesion.nii.gz", ball(grid, (56, 0, 0), 8)))
    with pytest.raises(NodeError, match="matches neither"):
        applied(analysis, write_labels(tmp_path / "mask.nii.gz", ball(grid, (0, 25, 0), 18)))
    path = write_rtstruct(tmp_path, {"Target": masks["right"]})
    for keyword, change, message in (
        ("ContourGeometricType", lambda _: "POINT", "only a point"),
        ("ContourData", lambda points: np.add(np.reshape(points, (-1, 3)), (0, 0, 1.4)).ravel().tolist(), "slices"),
    ):
        structure_set = dcmread(path)
        for contour in structure_set.ROIContourSequence[0].ContourSequence:
            contour[keyword].value = change(contour[keyword].value)
        with pytest.raises(NodeError, match=message):
            PIPELINE.review_from(analysis, segmentation_of(structure_set))


def test_a_file_of_another_kind_or_a_damaged_one_names_the_cause(masks, tmp_path):
    whole = write_seg(tmp_path, {"Lesion": masks["left"]}).read_bytes()
    image = io.BytesIO()
    phantom()[0].save_as(image, enforce_file_format=True)
    for content, message in (
        (b"text", "not a readable"),
        (whole[:-5000], "not a readable"),
        (image.getvalue(), "neither"),
    ):
        (tmp_path / "file.dcm").write_bytes(content)
        with pytest.raises(NodeError, match=message):
            read_segmentation(tmp_path / "file.dcm")
    with pytest.raises(NodeError, match="cannot read"):
        read_segmentation(tmp_path / "missing.dcm")

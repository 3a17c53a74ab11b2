import json
from pathlib import Path

import numpy as np
import pytest
from pydicom.multival import MultiValue

from dicomnode.imaging.grid import Grid
from dicomnode.imaging.volume import Volume
from dicomnode.processing.processor import ProcessingRequest, Processor
from dicomnode.settings.model import Settings
from dicomnode_prostate.anatomy.sectors import sectors_of
from dicomnode_prostate.anatomy.sextants import Sextant, SextantFrame
from dicomnode_prostate.codes import SECTORS
from dicomnode_prostate.compare import compare
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.phantom import LEFT_MID_PERIPHERAL
from tests.support.studies import (
    T2,
    changed,
    objects_of,
    phantom,
    segment_points,
    series,
    sr_group,
    sr_impression,
    sr_items,
    study_of,
)


@pytest.fixture(scope="module")
def result(processor):
    return processor.process(study_of(phantom()))


def test_the_seg_has_every_frame_of_the_t2_and_the_volumes_of_the_findings(result):
    seg, t2 = objects_of(result)["seg"], series(phantom(), T2)
    assert (seg.SegmentationType, seg.Rows, seg.FrameOfReferenceUID) == (
        "BINARY",
        t2[0].Rows,
        t2[0].FrameOfReferenceUID,
    )
    assert seg.NumberOfFrames == len(t2) * len(seg.SegmentSequence)
    positions = {one.SOPInstanceUID: one.ImagePositionPatient for one in t2}
    for frame in seg.PerFrameFunctionalGroupsSequence:
        source = frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID
        assert frame.PlanePositionSequence[0].ImagePositionPatient == positions[source]
    for label, volume_ml in (
        ("Prostate", result.findings.gland.volume_ml),
        ("Lesion 1", result.findings.lesions[0].volume_ml),
    ):
        assert len(segment_points(seg, label)) * 3 * 0.625**2 / 1000 == pytest.approx(volume_ml, abs=0.006)


def test_the_sr_refers_to_each_segment_and_both_say_what_they_are(result):
    seg, sr, *_ = objects_of(result).values()
    for segment in seg.SegmentSequence:
        group = sr_group(sr, segment.TrackingID)
        reference = sr_items(group, "Referenced Segment")[0].ReferencedSOPSequence[0]
        assert (reference.ReferencedSOPInstanceUID, reference.ReferencedSegmentNumber) == (
            seg.SOPInstanceUID,
            segment.SegmentNumber,
        )
        assert (group.ContentSequence[1].UID, segment.SegmentAlgorithmType) == (segment.TrackingUID, "AUTOMATIC")
    assert (sr.VerificationFlag, sr.ContentTemplateSequence[0].TemplateIdentifier) == ("UNVERIFIED", "1500")
    assert all("research" in one.SeriesDescription and one.ContentQualification == "RESEARCH" for one in (seg, sr))
    comments = " ".join(
        item.TextValue for part in (sr_impression(sr), sr_group(sr, "Method")) for item in sr_items(part, "Comment")
    )
    assert "Machine-made and not verified" in comments
    assert "calibrated on radiologist-marked findings; sextant scores were never checked against biopsies" in comments


@pytest.mark.parametrize(
    "datasets", [phantom(), phantom(lesion_lps_mm=None), phantom()[:-7], phantom()[:22], phantom()[22:]]
)
def test_the_sr_gives_back_the_findings(processor, datasets):
    result = processor.process(study_of(datasets))
    assert processor.pipeline.read_report(objects_of(result)["sr"]).as_json() == result.findings.as_json()


def test_a_study_that_was_not_analysed_says_so_wherever_a_reader_looks(processor):
    objects = objects_of(processor.process(study_of(series(phantom(), T2))))
    assert all("NOT ANALYSED" in one.SeriesDescription for one in objects.values())
    assert objects["sr"].CompletionFlag == "PARTIAL"
    assert sr_items(sr_impression(objects["sr"]), "category")[0].ConceptCodeSequence[0].CodeValue == "RID50322"


@pytest.mark.parametrize(
    ("character_set", "name"),
    [("ISO_IR 100", "Test^Åéü"), ("ISO_IR 192", "Test^試験"), (["", "ISO 2022 IR 87"], "Test^Name=試験^名前")],
)
def test_results_keep_the_patient_and_the_study(processor, character_set, name):
    datasets = changed(
        phantom(), SpecificCharacterSet=character_set, PatientName=name, AccessionNumber="A7", PatientSex="U"
    )
    for one in objects_of(processor.process(study_of(datasets))).values():
        kept = one.SpecificCharacterSet
        assert (str(one.PatientName), list(kept) if isinstance(kept, MultiValue) else kept) == (name, character_set)
        assert (one.PatientID, one.AccessionNumber, one.StudyInstanceUID) == (
            "PHANTOM",
            "A7",
            datasets[0].StudyInstanceUID,
        )


def test_uids_repeat_for_the_same_inputs_and_change_with_the_patient(processor, result):
    def uids(datasets):
        return {one.reference for one in processor.process(study_of(datasets)).objects}

    assert uids(phantom()[::-1]) == {one.reference for one in result.objects}
    assert uids(changed(phantom(), PatientName="Corrected^Name")).isdisjoint(uids(phantom()))


def test_the_pictures_hold_no_identity_and_keep_the_deidentification(processor, result):
    other = changed(
        phantom(),
        PatientName="Other^Name",
        PatientID="2",
        StudyDate="20200202",
        PatientIdentityRemoved="YES",
        DeidentificationMethod="Basic",
    )
    objects = objects_of(
        processor.process(
            study_of(other), ProcessingRequest(["summary", "overlay", "pdf", "probability_map", "rtstruct"])
        )
    )
    for name in ("summary", "overlay-011"):
        assert objects[name].PixelData == objects_of(result)[name].PixelData
    assert {(one.PatientIdentityRemoved, one.DeidentificationMethod) for one in objects.values()} == {("YES", "Basic")}


def test_the_probability_map_peaks_in_the_lesion(processor):
    parametric_map = objects_of(processor.process(study_of(phantom()), ProcessingRequest(["probability_map"])))[
        "probability_map"
    ]
    frame, row, column = np.unravel_index(parametric_map.pixel_array.argmax(), parametric_map.pixel_array.shape)
    corner = parametric_map.PerFrameFunctionalGroupsSequence[frame].PlanePositionSequence[0].ImagePositionPatient
    assert np.linalg.norm(np.add(corner, (0.625 * column, 0.625 * row, 0)) - LEFT_MID_PERIPHERAL) < 6
    assert 50 < parametric_map.pixel_array.max() <= 100


def test_positive_negative_incomplete_and_refused_pages_differ_at_a_glance(processor):
    healthy = phantom(lesion_lps_mm=None)
    results = [
        processor.process(study_of(one), ProcessingRequest(list(processor.outputs)))
        for one in (phantom(), healthy, healthy[:-7], healthy[:22])
    ]
    assert len({tuple(objects_of(one)["summary"].pixel_array[2, 2]) for one in results}) == 4
    assert list(objects_of(results[-1])) == ["seg", "sr", "summary", "pdf"]


def test_series_numbers_and_descriptions_can_be_set():
    processor = Processor(Settings(series={"sr": {"number": 77, "description": "KI (AI) Befund, research"}}))
    sr = objects_of(processor.process(study_of(phantom()[22:])))["sr"]
    assert (sr.SeriesNumber, sr.SeriesDescription) == (77, "NOT ANALYSED KI (AI) Befund, research")


@pytest.mark.parametrize(
    ("point", "zone", "sector"),
    [
        ((6, 15, 0), 1, "left_mid_PZpm"),
        ((-17, 10, 0), 1, "right_mid_PZpl"),
        ((21, -5, 0), 1, "left_mid_PZa"),
        ((-8, -9, -12), 2, "right_apex_TZa"),
        ((8, 2, 0), 2, "left_mid_TZp"),
        ((4, -17, 0), 2, "left_mid_AS"),
        ((-5, 10, 12), 2, "right_base_CZ"),
    ],
)
def test_a_spot_in_an_ellipsoid_gets_its_sector_and_that_sectors_code(point, zone, sector):
    grid = Grid.axial((17, 61, 61), (3, 1, 1))
    points = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1)) - grid.centre_lps_mm
    gland = Volume(((points / (25, 20, 22)) ** 2).sum(axis=-1) < 1, grid)
    spot, index = np.linalg.norm(points - point, axis=-1) < 2, SextantFrame.of(gland).index_map(grid)
    sextant = Sextant(sector.rpartition("_")[0])
    assert sectors_of(spot, zone, [sextant], gland.with_voxels(gland.voxels * zone), index) == (sector,)
    assert sextant.side in SECTORS[sector].meaning.lower()
    assert (len({code.value for code in SECTORS.values()}), SECTORS["left_base_PZpm"].value) == (38, "836427009")


BASELINE = json.loads((Path(__file__).parent / "findings-format-1.json").read_text())


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda f: f["lesions"][0].update(probability=f["lesions"][0]["probability"] - 0.015), []),
        (lambda f: f["lesions"][0].update(probability=0.01), ["lesion 1.probability"]),
        (lambda f: f["lesions"][0].update(centroid_lps_mm=[17, 11, 0]), ["lesion 1.centroid_lps_mm"]),
        (lambda f: f["lesions"][0].update(centroid_lps_mm=[-14, 11, 0]), ["lesion 1", "new lesion"]),
        (lambda f: f["lesions"][0].update(sextants=["right_mid"]), ["lesion 1.sextants"]),
        (lambda f: f["sextants"]["right_mid"].update(category=None), ["sextants.right_mid.category"]),
        (lambda f: f["series"].update(adc=None), ["series.adc"]),
        (lambda f: f.update(category=1, models="other"), ["category"]),
    ],
)
def test_a_format_1_baseline_opens_and_changes_beyond_tolerance_are_listed(edit, expected):
    edited = json.loads(json.dumps(BASELINE))
    edit(edited)
    assert [change.what for change in compare(Findings(**BASELINE), Findings(**edited))] == expected

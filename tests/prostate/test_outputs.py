import json
from pathlib import Path

import highdicom as hd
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
from tests.support.analyses import analysis_with, exam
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


def encoded_again(processor, result, datasets, outputs=None):
    """The same analysis, for images that differ only in their headers."""
    return processor.process(study_of(datasets), ProcessingRequest(outputs, analysis=result.analysis))


@pytest.fixture(scope="module")
def kinds_of_result(processor, result):
    """Positive, negative, incomplete, with only a gland, and with nothing."""
    analyses = (result.analysis, analysis_with(), analysis_with(unseen=["left_base", "right_base"]))
    outputs = list(processor.outputs)
    analysed = [processor.process(exam().study, ProcessingRequest(outputs, analysis=one)) for one in analyses]
    refused = [
        processor.process(study_of(part), ProcessingRequest(outputs)) for part in (phantom()[:22], phantom()[22:])
    ]
    return analysed + refused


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
    assert result.findings.calibration_note in comments


def test_the_sr_gives_back_the_findings(processor, kinds_of_result):
    for result in kinds_of_result:
        assert processor.pipeline.read_report(objects_of(result)["sr"]).as_json() == result.findings.as_json()


def test_a_study_that_was_not_analysed_says_so_wherever_a_reader_looks(kinds_of_result):
    objects = objects_of(kinds_of_result[3])
    assert all("NOT ANALYSED" in one.SeriesDescription for one in objects.values())
    assert objects["sr"].CompletionFlag == "PARTIAL"
    assert sr_items(sr_impression(objects["sr"]), "category")[0].ConceptCodeSequence[0].CodeValue == "RID50322"


@pytest.mark.parametrize(
    ("character_set", "name"),
    [("ISO_IR 100", "Test^Åéü"), ("ISO_IR 192", "Test^試験"), (["", "ISO 2022 IR 87"], "Test^Name=試験^名前")],
)
def test_results_keep_the_patient_and_the_study(processor, result, character_set, name):
    datasets = changed(
        phantom(), SpecificCharacterSet=character_set, PatientName=name, AccessionNumber="A7", PatientSex="U"
    )
    for one in objects_of(encoded_again(processor, result, datasets)).values():
        kept = one.SpecificCharacterSet
        assert (str(one.PatientName), list(kept) if isinstance(kept, MultiValue) else kept) == (name, character_set)
        assert (one.PatientID, one.AccessionNumber, one.StudyInstanceUID) == (
            "PHANTOM",
            "A7",
            datasets[0].StudyInstanceUID,
        )


def test_uids_repeat_for_the_same_inputs_and_change_with_the_patient(processor, result):
    def uids(datasets):
        return {one.reference for one in encoded_again(processor, result, datasets).objects}

    again = processor.process(study_of(phantom()[::-1]))
    assert {one.reference for one in again.objects} == {one.reference for one in result.objects}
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
    outputs = ["summary", "overlay", "pdf", "probability_map", "rtstruct"]
    objects = objects_of(encoded_again(processor, result, other, outputs))
    for name in ("summary", "overlay-011"):
        assert objects[name].PixelData == objects_of(result)[name].PixelData
    assert {(one.PatientIdentityRemoved, one.DeidentificationMethod) for one in objects.values()} == {("YES", "Basic")}


def test_the_probability_map_peaks_in_the_lesion(kinds_of_result):
    parametric_map = objects_of(kinds_of_result[0])["probability_map"]
    voxels, frames = parametric_map.pixel_array, parametric_map.PerFrameFunctionalGroupsSequence
    peak = [
        np.add(frames[frame].PlanePositionSequence[0].ImagePositionPatient, (0.625 * column, 0.625 * row, 0))
        for frame, row, column in np.argwhere(voxels == voxels.max())
    ]
    assert np.linalg.norm(np.mean(peak, axis=0) - LEFT_MID_PERIPHERAL) < 6
    assert voxels.max() == pytest.approx(100 * kinds_of_result[0].findings.lesions[0].probability, abs=10)


def test_positive_negative_incomplete_and_refused_pages_differ_at_a_glance(kinds_of_result):
    assert len({tuple(objects_of(one)["summary"].pixel_array[2, 2]) for one in kinds_of_result}) == 4
    assert list(objects_of(kinds_of_result[3])) == ["seg", "sr", "summary", "pdf"]


def test_every_object_names_its_equipment_and_time_and_flags_lossy_input(processor, result):
    outputs = [name for name in processor.outputs if name != "source_t2"]
    objects = objects_of(encoded_again(processor, result, changed(phantom(), LossyImageCompression="01"), outputs))
    for one in objects.values():
        assert (one.Manufacturer, one.SoftwareVersions[1]) == ("dicomnode", result.findings.models)
        assert (len(one.SeriesDate), len(one.SeriesTime)) == (8, 6)
        assert one.get("LossyImageCompression") == ("01" if "PixelData" in one else None)


def test_highdicom_reads_the_seg_and_the_sr(result):
    objects = objects_of(result)
    volume = hd.seg.Segmentation.from_dataset(objects["seg"]).get_volume(segment_numbers=[4])
    points = volume.map_indices_to_reference(np.argwhere(volume.array[..., 0]))
    lesion = result.findings.lesions[0]
    assert points.mean(axis=0) == pytest.approx(lesion.centroid_lps_mm, abs=0.06)
    report = hd.sr.ComprehensiveSR.from_dataset(objects["sr"]).content
    group = report.get_volumetric_roi_measurement_groups()[3]
    assert (group.tracking_identifier, group.get_measurements()[0].value) == ("Lesion 1", lesion.size_mm)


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

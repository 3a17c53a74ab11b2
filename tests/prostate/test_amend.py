"""Clinical values, a reader's decisions, and a reader's outlines."""

import highdicom as hd
import numpy as np
import pytest
from pydicom.uid import generate_uid

from dicomnode.clinical import Clinical, Review, parse_psa
from dicomnode.errors import NodeError, UsageError
from dicomnode.imaging.segments import read_segmentation
from dicomnode.processing.processor import ProcessingRequest
from dicomnode.processing.report_text import read_template, report_text
from dicomnode_prostate import codes
from tests.support.studies import T2, changed, objects_of, phantom, series, study_of, two_lesions


@pytest.fixture(scope="module")
def study():
    return study_of(two_lesions())


@pytest.fixture(scope="module")
def analysis(processor, study):
    """As the node keeps it."""
    return processor.pipeline.restore(processor.pipeline.save(processor.process(study, ProcessingRequest([])).analysis))


def reviewed(*rejected):
    return Clinical(review=Review(reviewer="reader", rejected=rejected))


def test_every_output_holds_only_the_accepted_lesion_under_its_old_number(processor, study, analysis):
    first, second = analysis.lesions
    outputs = ["sr", "rtstruct", "probability_map"]
    result = processor.process(study, ProcessingRequest(outputs, reviewed("lesion_1"), analysis=analysis))
    findings, objects = result.findings, objects_of(result)
    assert (findings.lesions, findings.category) == ((second,), second.category)
    assert all(findings.sextants[name].overruled and findings.sextants[name].category == 2 for name in first.sextants)
    assert [one.TrackingID for one in objects["seg"].SegmentSequence][3:] == ["Lesion 2"]
    assert [one.ROIName for one in objects["rtstruct"].StructureSetROISequence] == ["Prostate", "Lesion 2"]
    assert "probability_map" not in objects
    reported = processor.pipeline.read_report(objects["sr"])
    assert (reported.as_json(), reported.review.reviewer) == (findings.as_json(), "reader")
    assert reported.review.rejected[0].startswith(f"Lesion 1: {first.sextants[0].words}")


@pytest.mark.parametrize(("reviewer", "character_set"), [("Prüfer", "ISO_IR 100"), ("読影医", "ISO_IR 192")])
def test_the_character_set_changes_only_for_a_reviewers_name_that_needs_it(processor, reviewer, character_set):
    study = study_of(
        changed(
            phantom()[22:], SpecificCharacterSet="ISO_IR 100", PatientName="Test^Åéü", StudyDescription="Prostata ä"
        )
    )
    sr = objects_of(processor.process(study, ProcessingRequest(["sr"], Clinical(review=Review(reviewer=reviewer)))))[
        "sr"
    ]
    assert (sr.SpecificCharacterSet, sr.PatientName, sr.StudyDescription) == (character_set, "Test^Åéü", "Prostata ä")
    assert processor.pipeline.read_report(sr).review.reviewer == reviewer


def test_rejecting_everything_clears_a_study_but_never_a_part_that_was_not_seen(processor, analysis):
    def all_rejected(findings):
        keys = [item.key for item in processor.pipeline.review_items(findings)]
        return processor.pipeline.amend(findings, reviewed(*keys))

    assert processor.pipeline.describe(all_rejected(analysis))[0].endswith("remains after review.")
    incomplete = all_rejected(processor.process(study_of(phantom()[:-7]), ProcessingRequest([])).findings)
    assert (all_rejected(analysis).category, incomplete.lesions, incomplete.category) == (2, (), None)


def test_a_treated_gland_keeps_its_volume_and_psa_density_and_has_no_category(processor, analysis):
    findings = processor.pipeline.amend(analysis, Clinical(psa_ng_ml=8.8, treated=True))
    assert (findings.status, findings.category, findings.lesions) == ("not_analysed", None, None)
    assert findings.psa_density_ng_ml2 == pytest.approx(8.8 / analysis.gland.volume_ml, abs=5e-4)


@pytest.mark.parametrize(
    ("text", "value"), [(" 6,2 ", 6.2), ("6.2 ng/mL", 6.2), ("0,015", 0.015), ("1200", 1200), ("", None)]
)
def test_a_psa_is_read_as_people_type_it(text, value):
    assert parse_psa(text) == value


@pytest.mark.parametrize("text", ["1,200", "-1", "nan", "1e9", "6.2.1", "<0.1", "999999"])
def test_an_unclear_psa_is_refused(text):
    with pytest.raises(UsageError, match="PSA"):
        parse_psa(text)


def test_a_sites_template_is_used_but_never_for_a_refusal_and_a_fault_in_it_shows(processor, analysis, tmp_path):
    template, pipeline = tmp_path / "report.txt", processor.pipeline
    template.write_bytes("\ufeffVolumen {{ gland.volume_ml }} ml,\r\nHerde: {{ lesions | length }}".encode())
    assert report_text(pipeline, analysis, template) == f"Volumen {analysis.gland.volume_ml} ml,\nHerde: 2"
    assert report_text(pipeline, pipeline.amend(analysis, Clinical(treated=True)), template).startswith("NOT ANALYSED")
    template.write_text("{{ lesoins }}")
    assert report_text(pipeline, analysis, template).startswith(report_text(pipeline, analysis, None) + "\n(This is")
    template.write_text("\n{% if %}")
    with pytest.raises(UsageError, match="line 2"):
        read_template(template)


def readers_seg(path, masks, datasets=None):
    """As an editor writes it: with its own default code for each segment, and without empty frames."""
    sources = changed(series(datasets or phantom(), T2), PatientBirthDate="", StudyID="", AccessionNumber="")
    tissue = hd.sr.CodedConcept("85756007", "SCT", "Tissue")
    described = [hd.seg.SegmentDescription(n, label, tissue, tissue, "MANUAL") for n, label in enumerate(masks, 1)]
    array = np.stack(list(masks.values()), axis=-1).astype(bool)
    hd.seg.Segmentation(sources, array, "BINARY", described, generate_uid(), 1, generate_uid(), 1, *"abcd").save_as(
        path
    )
    return read_segmentation(path)


def test_an_unchanged_seg_gives_the_same_findings(processor, study, tmp_path):
    result = processor.process(study, ProcessingRequest(["seg"]))
    (tmp_path / "seg.dcm").write_bytes(result.objects[0].content)
    again = processor.process(study, ProcessingRequest(["seg"], corrected=read_segmentation(tmp_path / "seg.dcm")))
    assert processor.pipeline.compare(result.findings, again.findings) == []
    assert {one.SegmentAlgorithmType for one in objects_of(again)["seg"].SegmentSequence} == {"SEMIAUTOMATIC"}
    assert (
        objects_of(again)["seg"].SegmentSequence[3].SegmentedPropertyTypeCodeSequence[0].CodeValue == codes.LESION.value
    )


def test_measurements_follow_a_readers_outlines(processor, tmp_path):
    study = study_of(phantom())
    own = processor.process(study, ProcessingRequest([])).findings
    gland, box = own.mask_volumes["gland"].voxels > 0, np.zeros((22, 256, 256), bool)
    gland[:5], box[10:12, 135:145, 100:116] = False, True
    seg = readers_seg(tmp_path / "seg.dcm", {"prostate": gland, "Tumour A": box})
    findings = processor.process(study, ProcessingRequest(corrected=seg)).findings
    (lesion,), voxel_ml = findings.lesions, 3 * 0.625**2 / 1000
    assert (findings.corrected, findings.gland.volume_ml) == (True, pytest.approx(gland.sum() * voxel_ml, abs=0.01))
    assert (lesion.volume_ml, lesion.sextants[0].side) == (pytest.approx(320 * voxel_ml, abs=0.001), "right")
    assert findings.sextants["left_mid"].overruled


def test_a_seg_of_another_patient_or_with_an_unknown_segment_is_refused(processor, study, tmp_path):
    box = np.zeros((22, 256, 256), bool)
    box[10:12, 135:145, 100:116] = True
    for label, datasets, message in (
        ("Lesion", changed(phantom(), PatientID="2"), "another patient"),
        ("Segment_1", None, "Segment_1"),
    ):
        with pytest.raises(NodeError, match=message):
            processor.process(
                study, ProcessingRequest(corrected=readers_seg(tmp_path / "seg.dcm", {label: box}, datasets))
            )

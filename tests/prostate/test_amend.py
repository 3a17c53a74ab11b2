"""Clinical values, a reader's rejections, and the report text."""

import pytest

from dicomnode.clinical import Clinical
from dicomnode.errors import UsageError
from dicomnode.processing.processor import ProcessingRequest
from dicomnode.processing.report_text import read_template, report_text
from dicomnode_prostate.clinical import PSA
from dicomnode_prostate.structures import sextant_name
from tests.support.analyses import LEFT, PIPELINE, analysis_with, exam, report_of, two_lesion_analysis
from tests.support.studies import changed, objects_of, phantom, sr_group, sr_impression, sr_items, study_of

TREATED = Clinical(values={"treated": True})


@pytest.fixture
def analysis():
    return two_lesion_analysis()


def test_every_output_holds_only_the_accepted_lesion_under_its_old_number(processor, analysis):
    first, second = analysis.lesions
    request = ProcessingRequest(
        ["sr", "rtstruct", "probability_map"], report_of(rejected=("lesion_1",)), analysis=analysis
    )
    result = processor.process(exam().study, request)
    findings, objects = result.findings, objects_of(result)
    assert (findings.lesions, findings.category) == ((second,), second.category)
    assert all(findings.sextants[name].overruled and findings.sextants[name].category == 2 for name in first.sextants)
    assert [one.TrackingID for one in objects["seg"].SegmentSequence][3:] == ["Lesion 2"]
    assert [one.ROIName for one in objects["rtstruct"].StructureSetROISequence] == ["Prostate", "Lesion 2"]
    assert "probability_map" not in objects
    reported = PIPELINE.read_report(objects["sr"])
    assert (reported.as_json(), reported.review.reviewer) == (findings.as_json(), "reader")
    assert reported.review.rejected[0].startswith(f"Lesion 1: {first.sextants[0].words}")
    for changed_by_reader in (sr_impression(objects["sr"]), sr_group(objects["sr"], sextant_name(first.sextants[0]))):
        assert len(sr_items(changed_by_reader, "category after the reader's changes")) == 1
        assert sr_items(changed_by_reader, "Algorithm's estimate of") == []
    assert len(sr_items(sr_group(objects["sr"], "Lesion 2"), "Algorithm's estimate of")) == 1


@pytest.mark.parametrize(("reviewer", "character_set"), [("Prüfer", "ISO_IR 100"), ("読影医", "ISO_IR 192")])
def test_the_character_set_changes_only_for_a_reviewers_name_that_needs_it(processor, reviewer, character_set):
    latin = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Test^Åéü", "StudyDescription": "Prostata ä"}
    study = study_of(changed(phantom()[22:], **latin))
    sr = objects_of(processor.process(study, ProcessingRequest(["sr"], report_of(reviewer))))["sr"]
    assert (sr.SpecificCharacterSet, sr.PatientName, sr.StudyDescription) == (character_set, "Test^Åéü", "Prostata ä")
    assert PIPELINE.read_report(sr).review.reviewer == reviewer


def test_rejecting_everything_clears_a_study_but_never_a_part_that_was_not_seen():
    def all_rejected(**options):
        findings = analysis_with((LEFT, 5, 0.6), sextants={"right_base": 0.5}, **options)
        keys = tuple(item.key for item in PIPELINE.measure(findings, Clinical()).items)
        assert keys == ("lesion_1", "right_base")
        return PIPELINE.amend(findings, report_of(rejected=keys))

    assert PIPELINE.describe(all_rejected())[0].endswith("remains after review.")
    incomplete = all_rejected(unseen=["left_apex"])
    assert (all_rejected().category, incomplete.lesions, incomplete.category) == (2, (), None)


def test_a_treated_gland_keeps_its_volume_and_psa_density_and_has_no_category(analysis):
    stale = {"rejected": ("lesion_2",), "scores": {"lesion_1": {"category": "5"}}}
    findings = PIPELINE.amend(analysis, report_of(values={"psa_ng_ml": 8.8, "treated": True}, **stale))
    assert (findings.status, findings.category, findings.lesions) == ("not_analysed", None, None)
    assert findings.psa_density_ng_ml2 == pytest.approx(8.8 / analysis.gland.volume_ml, abs=5e-4)


def test_a_psa_in_the_history_is_offered_and_never_taken(processor):
    study = study_of(changed(phantom()[:22], AdditionalPatientHistory="Rising PSA 6,2 ng/ml"))
    result = processor.process(study, ProcessingRequest([]))
    assert PIPELINE.offered_values(PIPELINE.restore(PIPELINE.save(result.analysis)))["psa_ng_ml"].value == 6.2
    assert result.findings.psa_ng_ml is None


@pytest.mark.parametrize(
    ("text", "value"),
    [(" 6,2 ", 6.2), ("6.2 ng/mL", 6.2), ("4 \u03bcg/L", 4), ("0,015", 0.015), ("1200", 1200), ("", None)],
)
def test_a_psa_is_read_as_people_type_it(text, value):
    assert PSA.parse(text) == value


@pytest.mark.parametrize("text", ["1,200", "-1", "nan", "1e9", "6.2.1", "<0.1", "999999"])
def test_an_unclear_psa_is_refused(text):
    with pytest.raises(UsageError, match="PSA"):
        PSA.parse(text)


def test_a_sites_template_is_used_but_never_for_a_refusal_and_a_fault_in_it_shows(analysis, tmp_path):
    template = tmp_path / "report.txt"
    template.write_bytes("\ufeffVolumen {{ gland.volume_ml }} ml,\r\nHerde: {{ lesions | length }}".encode())
    assert report_text(PIPELINE, analysis, template) == f"Volumen {analysis.gland.volume_ml} ml,\nHerde: 2"
    assert report_text(PIPELINE, PIPELINE.amend(analysis, TREATED), template).startswith("NOT ANALYSED")
    template.write_text("{{ lesoins }}")
    assert report_text(PIPELINE, analysis, template).startswith(report_text(PIPELINE, analysis, None) + "\n(This is")
    template.write_text("\n{% if %}")
    with pytest.raises(UsageError, match="line 2"):
        read_template(template)

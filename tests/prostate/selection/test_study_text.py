import pytest

from dicomnode.choice import Cause, decide
from dicomnode.clinical import Offer
from dicomnode_prostate.selection.series import choose
from dicomnode_prostate.selection.study_text import has_endorectal_coil, read_history
from dicomnode_prostate.settings import AnalysisSettings
from tests.support.rewrites import item
from tests.support.studies import changed, phantom, small_phantom, study_of

SLICE = small_phantom()[:1]


@pytest.mark.parametrize("keyword", ["StudyDescription", "ProtocolName", "AdditionalPatientHistory", "PatientComments"])
def test_treatment_is_read_from_each_kind_of_text(keyword):
    expected = {
        "prostate_bed": "prostatectomy",
        "post^RT": "radiotherapy",
        "post HIFU": "ablation",
        "post biopsy": None,
    }
    read = {text: read_history(study_of(changed(SLICE, **{keyword: text})), ()).treatment for text in expected}
    assert read == expected


def test_the_history_counts_in_a_request_and_on_any_one_image():
    request = [item(ReasonForTheRequestedProcedure="s/p HIFU")]
    datasets = small_phantom()
    datasets[5:6] = changed(datasets[5:6], RequestAttributesSequence=request)
    assert read_history(study_of(datasets), ()).treatment == "ablation"


def test_a_site_can_add_its_own_words():
    settings = AnalysisSettings(treated_patterns=["nachsorge"], endorectal_patterns=["rektalspule"])
    study = study_of(changed(SLICE, StudyDescription="Prostata NACHSORGE mit Rektalspule"))
    assert (read_history(study, ()).treatment, has_endorectal_coil(study, ())) == (None, False)
    assert read_history(study, settings.treated_patterns).treatment
    assert has_endorectal_coil(study, settings.endorectal_patterns)


@pytest.mark.parametrize(
    ("text", "cause", "gland_is_outlined"),
    [("Prostate post HIFU", Cause.UNSUITABLE, True), ("Post prostatectomy", Cause.ORGAN_REMOVED, False)],
)
def test_a_treated_gland_gets_no_category(processor, text, cause, gland_is_outlined):
    study = study_of(changed(phantom(), StudyDescription=text))
    choice = decide(processor.pipeline, study)
    assert (choice.cause, choice.analysable, choice.has_all_images) == (cause, False, True)
    assert choice.summary.startswith("Refused: the study's text indicates")
    findings = processor.find(choice)
    assert (findings.status, findings.category, findings.gland is not None) == ("not_analysed", None, gland_is_outlined)
    assert "only untreated glands" in findings.reason


def test_an_unclear_phrase_a_coil_and_a_departure_from_pi_rads_reach_the_reader_of_an_analysed_study(processor):
    datasets = changed(phantom()[:44], ProtocolName="t2_tra_ERC") + changed(phantom()[44:], DiffusionBValue=1000)
    study = study_of(changed(datasets, AdditionalPatientHistory="Raised PSA 7,5. Ablation 2019."))
    findings = processor.find(decide(processor.pipeline, study))
    assert (findings.status, findings.psa_ng_ml) == ("analysed", None)
    assert "high b-value 1000 (at least 1400)" in findings.notes[-2]
    assert "endorectal coil" in findings.notes[-1]
    assert any('says "Ablation 2019"' in warning for warning in findings.warnings)
    assert not has_endorectal_coil(study_of(changed(SLICE, StudyDescription="Prostate without endorectal coil")), ())


def test_a_psa_in_the_history_is_offered():
    choice = choose(study_of(changed(small_phantom(), ReasonForStudy="Raised PSA 7,5 ng/ml")))
    assert choice.offers == {"psa_ng_ml": Offer(7.5, "PSA 7,5 ng/ml")}
    assert choose(study_of(small_phantom())).offers == {}


@pytest.mark.parametrize(
    ("spacing", "departs"), [([0.7, 0.4], False), ([0.4, 0.7], False), ([0.5, 0.5], True), ([0.8, 0.3], True)]
)
def test_the_t2s_pixels_are_checked_in_both_directions(spacing, departs):
    datasets = small_phantom()
    notes = choose(study_of(changed(datasets[:10], PixelSpacing=spacing) + datasets[10:])).notes
    assert any("T2 pixel size" in note for note in notes) == departs

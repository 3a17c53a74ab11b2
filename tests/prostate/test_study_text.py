import pytest

from dicomnode_prostate.selection.study_text import has_endorectal_coil, treatment
from dicomnode_prostate.settings import AnalysisSettings
from tests.support.studies import changed, phantom, study_of

SLICE = phantom()[:1]


@pytest.mark.parametrize(
    ("expected", "texts"),
    [
        (
            "prostatectomy",
            ["MRI PROSTATE POST PROSTATECTOMY", "s/p RALP", "prostate_bed", "Z.n. Prostatektomie", "post-RP"],
        ),
        ("radiotherapy", ["Prostate post RT", "after brachytherapy", "recurrence after EBRT", "Post radiation"]),
        ("ablation", ["post HIFU", "cryoablation follow-up", "Prostate focal therapy"]),
        (
            None,
            [
                "MR prostaat kanker detectie",
                "pre-prostatectomy staging",
                "prior to radical prostatectomy",
                "RT hip pain",
            ],
        ),
        (None, ["radiotherapy planning", "no prior radiation", "post contrast", "post biopsy", "HIFU candidate"]),
    ],
)
def test_treatment_is_read_from_the_text(expected, texts):
    for keyword in ("StudyDescription", "ProtocolName", "AdditionalPatientHistory"):
        assert [treatment(study_of(changed(SLICE, **{keyword: text})), ()) for text in texts] == [expected] * len(texts)


def test_a_site_can_add_its_own_words():
    settings = AnalysisSettings(treated_patterns=["nachsorge"], endorectal_patterns=["rektalspule"])
    study = study_of(changed(SLICE, StudyDescription="Prostata NACHSORGE mit Rektalspule"))
    assert (treatment(study, ()), has_endorectal_coil(study, ())) == (None, False)
    assert treatment(study, settings.treated_patterns)
    assert has_endorectal_coil(study, settings.endorectal_patterns)


@pytest.mark.parametrize(("text", "gland_is_outlined"), [("Prostate post HIFU", True), ("Post prostatectomy", False)])
def test_a_treated_gland_gets_no_category(processor, text, gland_is_outlined):
    findings = processor.process(study_of(changed(phantom(), StudyDescription=text))).findings
    assert (findings.status, findings.category, findings.gland is not None) == ("not_analysed", None, gland_is_outlined)
    assert "only untreated glands" in findings.reason


def test_a_coil_and_a_departure_from_pi_rads_are_only_notes(processor):
    datasets = changed(phantom()[:44], ProtocolName="t2_tra_ERC") + changed(phantom()[44:], DiffusionBValue=1000)
    findings = processor.process(study_of(datasets)).findings
    assert findings.status == "analysed"
    assert "high b-value 1000 (at least 1400)" in findings.notes[0]
    assert "endorectal coil" in findings.notes[1]
    assert not has_endorectal_coil(study_of(changed(SLICE, StudyDescription="Prostate without endorectal coil")), ())

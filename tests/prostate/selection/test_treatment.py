"""Referral phrases, model-written and model-labelled. The rules were written with most of them in view."""

import pytest

from dicomnode_prostate.selection.psa import psa_offer
from dicomnode_prostate.selection.treatment import Standing, mentions

DONE = {
    "prostatectomy": """
        MRI PROSTATE POST PROSTATECTOMY
        s/p RALP
        prostate bed
        Z.n. Prostatektomie
        Z. n. radikaler Prostatektomie 2017
        post-RP
        postprostatectomy PSA rise
        PSMA avid lesion in prostatectomy bed
        s/p cardiac ablation and radical prostatectomy
        prostatectomy without nerve sparing
        RP 2015, PSA rising
        Prostatectomy
        radical prostatectomy 2016, rising PSA
        PSA rise after radical prostatectomy
        No recurrence since prostatectomy
        no pain, prostatectomy 2015
        no ADT, prostatectomy in 2015
        no family history, s/p prostatectomy
        Father had prostate cancer. Patient s/p prostatectomy.
        father had prostatectomy, patient had prostatectomy in 2019
        prostatectomy 2015, no radiotherapy
        no radiotherapy but prior prostatectomy
        s/p prostatectomy radiotherapy planning
        prostatectomy 2015, salvage radiotherapy planned
        recurrence after prostatectomy?
        post prostatectomy ?recurrence
        prostatectomy - no recurrence so far
        h/o robotic assisted laparoscopic prostatectomy
        Hx of prostatectomy
        cystoprostatectomy 2012
        prostate removed 3 years ago
        status na prostatectomie
        Récidive après prostatectomie
        biochemical recurrence, prostatectomy 5 years ago
        Gleason 4+3 treated with prostatectomy
        cardiac ablation 2019, prostatectomy 2020
        follow-up for prostatectomy
        no treatment since prostatectomy
        PSA 0.4 ng/ml. Prostatectomy. No symptoms.
        incontinence post prostatectomy, for sling
        PSA not undetectable after RARP
    """,
    "radiotherapy": """
        Prostate post RT
        after brachytherapy
        cystitis due to radiotherapy
        referred for rising PSA and radiotherapy 2015
        postradiation changes
        knee surgery 2010 and EBRT 2016
        assess response to radiotherapy
        prior hip replacement and radiotherapy to the prostate
        recurrence after EBRT
        Post radiation
        radiotherapy 2018
        prior radiation therapy
        radiation to the prostate in 2014
        Prostate cancer treated with radiotherapy and hormones
        s/p XRT + ADT
        hormones and radiotherapy completed 2019
        no surgery, had radiotherapy in 2019
        declined prostatectomy, treated with brachytherapy
        Z.n. Bestrahlung der Prostata
        pelvic radiotherapy 2010
        rising PSA following external beam radiation
        pain after radiation therapy
        radiotherapy for prostate cancer
        LDR brachy 2011, PSA nadir 0.3
        lung cancer 2010, prostate radiotherapy 2015
        s/p seed implant
        rectal bleeding after radiotherapy for prostate cancer
        hip pain following radiotherapy
        previously irradiated prostate
    """,
    "ablation": """
        post HIFU
        cryoablation follow-up
        Prostate focal therapy
        s/p focal laser ablation
        ablation of the prostate 2021
        prostate post ablation
        HIFU 2020, PSA rising
        post IRE
        Patient has had HIFU to the right lobe
        prostate cancer, s/p ablation
        12 months after cryotherapy
        left hemiablation 2022
        no prostatectomy, s/p HIFU
    """,
}
NOT_DONE = """
    MR prostaat kanker detectie
    pre-prostatectomy staging
    prior to radical prostatectomy
    RT hip pain
    s/p rt nephrectomy
    radiotherapy planning
    no prior radiation
    post contrast
    post biopsy
    HIFU candidate
    no evidence of prior prostatectomy
    radiation (-)
    radiation oncologist requests MRI
    preprostatectomy MRI
    nerve sparing prostatectomy intended
    No TURP, no prostatectomy, no radiotherapy
    father had prostatectomy
    Father s/p prostatectomy at 60
    brother treated with radiotherapy for prostate cancer
    family history of prostatectomy
    FHx: prostatectomy (father)
    prostatectomy in father
    uncle had prostate cancer and a prostatectomy
    two brothers underwent prostatectomy and radiotherapy
    Vater Z.n. Prostatektomie
    wife had radiotherapy
    pain with radiation to the groin
    back pain, radiation down the left leg
    perineal pain without radiation
    flank pain with radiation
    occupational radiation exposure
    no radiotherapy or prostatectomy
    no prior surgery, radiation or ablation
    No history of prostatectomy, radiotherapy, or HIFU
    no radiation/prostatectomy
    denies prior radiation or prostatectomy
    neither prostatectomy nor radiotherapy
    never had radiotherapy
    has not had a prostatectomy
    hasn't undergone radiotherapy
    not treated with radiotherapy
    no fever, weight loss or radiotherapy
    without previous prostatectomy and radiotherapy
    Prostatectomy: no
    Prior radiotherapy: none
    radiotherapy naive
    declined prostatectomy
    prostatectomy declined
    prostatectomy not performed
    not a candidate for prostatectomy
    keine Bestrahlung oder Prostatektomie
    cardiac ablation 2019
    s/p ablation for atrial fibrillation
    AF ablation
    history of AF, s/p ablation
    AF s/p cryoablation
    renal cryoablation 2020
    radiofrequency ablation of liver lesion
    varicose vein ablation
    thyroid ablation
    androgen ablation
    radiotherapy for laryngeal cancer 2009
    head and neck radiation 2011
    lung cancer treated with SBRT
    Hodgkin lymphoma s/p chemo and radiation
    cryotherapy for skin lesion
    cryoglobulinaemia
    brachycephaly
    considering prostatectomy or radiotherapy
    considering surveillance, HIFU or prostatectomy
    staging before EBRT
    scheduled for RALP next month
    prostatectomy planned for March 2027
    prostatectomy vs radiotherapy
    staging for prostatectomy
    post biopsy, for prostatectomy
    will undergo brachytherapy
    wants to avoid prostatectomy
    awaiting robotic prostatectomy
    suitable for focal therapy?
    vor Prostatektomie
    prostatectomy or radiotherapy being considered
    PSA 6.2, pre RT
"""
UNCLEAR = """
    ?prior prostatectomy
    previous radiotherapy?
    possible radiotherapy in the past
    unclear if he had radiation
    ablation 2019
    opted for radiotherapy in 2015
    no clear account of prior radiotherapy
    prostatectomy frightens him
    raised PSA, ablation 2019
    radiotherapy for rectal cancer 2015
    radiotherapy for sarcoma
    simple prostatectomy 2010
    transurethral prostatectomy
    father had prostate cancer, s/p prostatectomy
    no surgery, radiation
    salvage radiotherapy planning
    worried about prostatectomy
    bladder tumour ablation
    osteoid osteoma ablation 2001
"""


def lines(block):
    return [line.strip() for line in block.strip().splitlines()]


def reading(text):
    found = mentions(text)
    done = [str(mention.treatment) for mention in found if mention.standing is Standing.DONE]
    return next(iter(done), "unclear" if any(mention.standing is Standing.UNCLEAR for mention in found) else None)


@pytest.mark.parametrize(
    ("expected", "block"), [*DONE.items(), (None, NOT_DONE), ("unclear", UNCLEAR)], ids=lambda x: str(x)[:13].strip()
)
def test_each_phrase_is_read_rightly_in_any_letter_case(expected, block):
    texts = [form for text in lines(block) for form in (text, text.upper())]
    assert {text: reading(text) for text in texts if reading(text) != expected} == {}


def test_an_unclear_phrase_is_quoted_as_written_and_cut_at_whole_words():
    (mention,) = mentions("Müde. He is a very pleasant retired gentleman who had Ablation 2019; PSA 4")
    assert mention.phrase == "...pleasant retired gentleman who had Ablation 2019"


@pytest.mark.parametrize(
    ("text", "value", "quote"),
    [
        ("Raised PSA 6.2", 6.2, "PSA 6.2"),
        ("PSA: 6,2 ng/ml, DRE normal", 6.2, "PSA: 6,2 ng/ml"),
        ("psa=11.", 11, "psa=11"),
        ("PSA7.1ug/L", 7.1, "PSA7.1ug/L"),
        ("PSA-Wert von 8,4 µg/l", 8.4, "PSA-Wert von 8,4 µg/l"),
        ("Elevated PSA (5.6)", 5.6, "PSA (5.6"),
        ("PSA rising from 4.1 to 6.8", 6.8, "PSA rising from 4.1 to 6.8"),
        ("PSA 4.1 -> 5 -> 7.3", 7.3, "PSA 4.1 -> 5 -> 7.3"),
        ("PSA 4.1 in 2022, now 9", 9, "PSA 4.1 in 2022, now 9"),
        ("PSA on 12/03/2024: 6.2", 6.2, "PSA on 12/03/2024: 6.2"),
        ("PSA March 2024 6.2", 6.2, "PSA March 2024 6.2"),
        ("PSA 6.2, previous PSA 4.1", 6.2, "PSA 6.2"),
        ("PSA 4.1 in 2020. Current PSA 7", 7, "PSA 7"),
        ("PSA 6.2, free PSA 0.8, PSA density 0.15", 6.2, "PSA 6.2"),
        ("father's PSA 40; PSA 3.3", 3.3, "PSA 3.3"),
    ],
)
def test_a_psa_is_offered_with_its_words(text, value, quote):
    offer = psa_offer([text])
    assert (offer.value, offer.quote.rstrip(")")) == (value, quote)


@pytest.mark.parametrize(
    "text",
    [
        "Raised PSA",
        "raised PSA, 67 year old",
        "Elevated PSA. 2 negative biopsies",
        "raised PSA, 3 biopsies",
        "PSA rising for 2 years",
        "PSA high, 3+4 on biopsy",
        "PSA density 0.2",
        "PSAD 0.2",
        "PSA <0.1",
        "PSA 4-10",
        "PSA 12%",
        "PSA 0.75 ng/ml/yr",
        "PSA 2019",
        "PSA 1,500",
        "PSA 4.1, PSA 6.3",
    ],
)
def test_what_is_not_clearly_the_psa_is_not_offered(text):
    assert psa_offer([text]) is None

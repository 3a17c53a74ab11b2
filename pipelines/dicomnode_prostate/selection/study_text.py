"""What a study's descriptions say: whether it is a prostate MRI, of a treated gland, or with an endorectal coil."""

import re
from collections.abc import Sequence

from pydicom.uid import MRImageStorage

from dicomnode.imaging.study import Study

NO_GLAND = "prostatectomy"
TREATED_REASON = "the study's text indicates {}, and the models know only untreated glands"

_PROSTATE = re.compile(r"prosta|pi-?rads|前立腺|前列腺|전립선|простат", re.IGNORECASE)
_MAY_HOLD_PROSTATE = re.compile(r"PELV|BECKEN|BASSIN|BLADDER")
_AFTER = r"\b(?:post|s/p|after|following|prior|previous|nach|na)[ -]?"
_TREATMENTS = {
    name: re.compile(pattern, re.IGNORECASE)
    for name, pattern in {
        NO_GLAND: rf"prostatectom|prostatektom|\b(?:rarp|ralp)\b"
        rf"|prostat(?:e|ic) (?:bed|fossa)|{_AFTER}(?:rp|rpe|rrp)\b",
        "radiotherapy": rf"radiother|radiation|irradiat|brachy|bestrahl|bestraling"
        rf"|\b(?:ebrt|sbrt|imrt|xrt)\b|{_AFTER}rt\b",
        "ablation": rf"ablat|\bhifu\b|cryo|nanoknife|electropor|focal therap|{_AFTER}(?:ire|tulsa)\b",
    }.items()
}
# A treatment that is still to come, or that is denied, leaves the gland untreated.
_NOT_YET_BEFORE = re.compile(
    r"\b(?:pre|before|prior to|no|without|vor|planned|planning(?: for| of)?|candidate for|scheduled for|considering)"
    r"[ -]?(?:(?:prior|previous|radical|robotic|focal|laser|history of) )*$",
    re.IGNORECASE,
)
_NOT_YET_AFTER = re.compile(r"\w*(?: therapy| treatment)?[ -]?(?:plan|sim\b|simulation|candidate)", re.IGNORECASE)
_ENDORECTAL = re.compile(r"endo[ -]?(?:rectal|coil|rektal)|\b(?:erc|e-?coil)\b", re.IGNORECASE)
_WITHOUT = re.compile(r"\b(?:no|non|without|w/o|ohne)[ -]?$", re.IGNORECASE)


def _texts(study: Study) -> set[str]:
    headers = (series.header for series in study.series)
    fields = (
        (h.body_part, h.study_description, h.protocol_name, h.series_description, h.clinical_text) for h in headers
    )
    return {text.replace("_", " ").replace("^", " ") for texts in fields for text in texts}


def why_not_prostate_mri(study: Study) -> str | None:
    # Enhanced and Legacy Converted MR have UIDs under that of MR Image Storage.
    headers = [one.header for one in study.series if f"{one.header.sop_class_uid}.".startswith(f"{MRImageStorage}.")]
    if not headers:
        return "the study holds no MR image"
    # A history of prostate cancer does not make a spine MRI one of the prostate.
    names = (
        text for h in headers for text in (h.body_part, h.study_description, h.protocol_name, h.series_description)
    )
    if any(_PROSTATE.search(text) for text in names):
        return None
    stated = {header.body_part for header in headers} - {""}
    if stated and not any(_MAY_HOLD_PROSTATE.search(part) for part in stated):
        return f"not a prostate MRI: the body part is {min(stated)[:16]}, and no description names the prostate"
    if all(header.patient_sex == "F" for header in headers):
        return "not a prostate MRI: the patient's sex is F, and no description names the prostate"
    return None


def treatment(study: Study, site_patterns: Sequence[re.Pattern[str]]) -> str | None:
    texts = _texts(study)
    for name, pattern in _TREATMENTS.items():
        for text in texts:
            for match in pattern.finditer(text):
                if not _NOT_YET_BEFORE.search(text[: match.start()][-60:]) and not _NOT_YET_AFTER.match(
                    text, match.end()
                ):
                    return name
    return (
        "treatment, by a rule of this site"
        if any(one.search(text) for one in site_patterns for text in texts)
        else None
    )


def has_endorectal_coil(study: Study, site_patterns: Sequence[re.Pattern[str]]) -> bool:
    texts = _texts(study) | {series.header.coil.replace("_", " ") for series in study.series}
    said = any(
        not _WITHOUT.search(text[: match.start()][-12:]) for text in texts for match in _ENDORECTAL.finditer(text)
    )
    return said or any(pattern.search(text) for pattern in site_patterns for text in texts)

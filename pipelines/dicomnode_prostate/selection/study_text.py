"""What a study's descriptions say: whether it is a prostate MRI, of a treated gland, or with an endorectal coil."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pydicom.uid import MRImageStorage

from dicomnode.imaging.header import Header
from dicomnode.imaging.study import Study
from dicomnode_prostate.selection.treatment import Standing, Treatment, mentions

TREATED_REASON = "the study's text indicates {}, and the models know only untreated glands"

_PROSTATE = re.compile(r"pr[oó]sta|pi-?rads|前立腺|前列腺|전립선|простат", re.IGNORECASE)
_MAY_HOLD_PROSTATE = re.compile(r"PELV|BECKEN|BASSIN|BLADDER")
_ENDORECTAL = re.compile(r"endo[ -]?(?:rectal|coil|rektal)|\b(?:erc|e-?coil)\b", re.IGNORECASE)
_WITHOUT = re.compile(r"\b(?:no|non|without|w/o|ohne)(?: an?)?[ -]?$", re.IGNORECASE)
_MAX_TEXTS = 256
_MAX_PHRASES_SHOWN = 2


class History(NamedTuple):
    """What the study's text says of earlier treatment."""

    treatment: Treatment | None
    warnings: tuple[str, ...] = ()
    """For the reader, where the text is unclear."""


def texts(study: Study) -> list[str]:
    """The different descriptions and histories of all its images."""
    headers = [instance.header for instance in study.instances]
    histories = {header.clinical_text for header in headers}
    names = {name for header in headers for name in _names(header)}
    distinct = [*sorted(histories), *sorted(names - histories)][:_MAX_TEXTS]
    return [text.replace("_", " ").replace("^", " ") for text in distinct if text]


def why_not_prostate_mri(study: Study) -> str | None:
    """None unless there is a clear sign that it is another examination."""
    # Enhanced and Legacy Converted MR have UIDs under that of MR Image Storage.
    headers = [series.header for series in study.series]
    headers = [header for header in headers if f"{header.sop_class_uid}.".startswith(f"{MRImageStorage}.")]
    if not headers:
        return "the study holds no MR image"
    # A history of prostate cancer does not make a spine MRI one of the prostate.
    if any(_PROSTATE.search(name) for header in headers for name in _names(header)):
        return None
    body_parts = {header.body_part for header in headers} - {""}
    if body_parts and not any(_MAY_HOLD_PROSTATE.search(part) for part in body_parts):
        return f"not a prostate MRI: the body part is {min(body_parts)[:16]}, and no description names the prostate"
    if all(header.patient_sex == "F" for header in headers):
        return "not a prostate MRI: the patient's sex is F, and no description names the prostate"
    return None


def read_history(study: Study, site_patterns: Sequence[re.Pattern[str]]) -> History:
    """Of several treatments, the one that leaves the least gland counts."""
    study_texts = texts(study)
    found = [mention for text in study_texts for mention in mentions(text)]
    done = {mention.treatment for mention in found if mention.standing is Standing.DONE}
    if any(pattern.search(text) for pattern in site_patterns for text in study_texts):
        done.add(Treatment.BY_SITE_RULE)
    if done:
        return History(next(treatment for treatment in Treatment if treatment in done))
    unclear = list(dict.fromkeys(mention.phrase for mention in found if mention.standing is Standing.UNCLEAR))
    if not unclear:
        return History(None)
    quoted = " and ".join(f'"{phrase}"' for phrase in unclear[:_MAX_PHRASES_SHOWN])
    return History(None, (f"The study's text says {quoted}. If this gland was treated, the results do not hold.",))


def has_endorectal_coil(study: Study, site_patterns: Sequence[re.Pattern[str]]) -> bool:
    """By the descriptions and the coil's name."""
    study_texts = texts(study) + [series.header.coil.replace("_", " ") for series in study.series]
    for text in study_texts:
        if any(not _WITHOUT.search(text[: match.start()][-16:]) for match in _ENDORECTAL.finditer(text)):
            return True
    return any(pattern.search(text) for pattern in site_patterns for text in study_texts)


def _names(header: Header) -> tuple[str, ...]:
    return header.body_part, header.study_description, header.protocol_name, header.series_description

"""The coded concepts of the SEG and the SR. Where DICOM has none, they come from a private scheme."""

from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from dicomnode.pipeline import Status
from dicomnode_prostate.anatomy.sectors import PARTS
from dicomnode_prostate.anatomy.sextants import SEXTANTS

PRIVATE_SCHEME = "99DICOMNODE"
ALGORITHM_NAME = "dicomnode prostate"


def _private(value: str, meaning: str) -> Code:
    return Code(value, PRIVATE_SCHEME, meaning)


REPORT_TITLE = Code("126001", "DCM", "Oncology Measurement Report")
PROCEDURE = Code("719178004", "SCT", "Multiparametric MRI of prostate")
ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
COMMENT = Code("121106", "DCM", "Comment")
EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
INDEX_LESION = Code("C110961", "NCIt", "Index lesion")
TRACKING_IDENTIFIER = Code("112039", "DCM", "Tracking Identifier")

ANATOMICAL_STRUCTURE = Code("91723000", "SCT", "Anatomical Structure")
ABNORMAL_STRUCTURE = Code("49755003", "SCT", "Morphologically Abnormal Structure")
PROSTATE = Code("41216001", "SCT", "Prostate")
LESION = Code("52988006", "SCT", "Lesion")
ZONES = {
    "peripheral": Code("279706003", "SCT", "Peripheral zone of the prostate"),
    "transition": Code("399384005", "SCT", "Transition zone of the prostate"),
}
SIDES = {"left": Code("7771000", "SCT", "Left"), "right": Code("24028007", "SCT", "Right")}
BILATERAL = Code("51440002", "SCT", "Bilateral")
LEVELS = {
    "apex": Code("43674008", "SCT", "Apical"),
    "mid": Code("C25569", "NCIt", "Middle"),
    "base": Code("57195005", "SCT", "Basal"),
}
PRESENCE = {
    True: Code("52101004", "SCT", "Present"),
    False: Code("272519000", "SCT", "Absent"),
    None: Code("373068000", "SCT", "Undetermined"),
}

_LIKELIHOODS = ("Very low", "Low", "Intermediate", "High", "Very high")


def _categories(first_id: int, not_assessable_id: int, suffix: str) -> dict[int | None, Code]:
    codes: dict[int | None, Code] = {
        number: Code(f"RID{first_id + number - 1}", "RADLEX", f"PI-RADS {number} - {words}{suffix}")
        for number, words in enumerate(_LIKELIHOODS, 1)
    }
    return codes | {None: Code(f"RID{not_assessable_id}", "RADLEX", f"PI-RADS X - Inadequate or absent{suffix}")}


STUDY_CATEGORIES = _categories(50289, 50322, "")
REGION_CATEGORIES = _categories(50296, 50323, " (lesion)")

VOLUME = Code("118565006", "SCT", "Volume")
LONG_AXIS = Code("103339001", "SCT", "Long axis")
ADC = Code("113041", "DCM", "Apparent Diffusion Coefficient")
MEAN = Code("373098007", "SCT", "Mean")
CAPSULE_CONTACT = Code("130558", "DCM", "Lesion capsular contact length")
DIAMETERS = {
    "width_mm": Code("103355008", "SCT", "Width"),
    "depth_mm": Code("131197000", "SCT", "Depth"),
    "length_mm": Code("410668003", "SCT", "Length"),
}
PSA = Code("2857-1", "LN", "Prostate Cancer Antigen")
PSA_DENSITY = Code("15325-4", "LN", "Prostate specific Antigen Density")

PSA_UNIT = Code("ng/mL", "UCUM", "ng/mL")
PSA_DENSITY_UNIT = Code("ng/mL/mL", "UCUM", "ng/mL/mL")
MILLILITRE = Code("cm3", "UCUM", "cubic centimeter")
MILLIMETRE = Code("mm", "UCUM", "millimeter")
PERCENT = Code("%", "UCUM", "percent")
ADC_UNIT = Code("um2/s", "UCUM", "um2/s")

STATUS = _private("STATUS", "Analysis status")
STATUSES = {
    Status.ANALYSED: _private("ANALYSED", "Analysed"),
    Status.NOT_ANALYSED: _private("NOT_ANALYSED", "NOT ANALYSED"),
}
IMPRESSION = _private("IMPRESSION", "Algorithm's impression")
IN_BRIEF = _private("IN_BRIEF", "In brief")
REASON = _private("REASON", "Why the study was not analysed")
NOTE = _private("NOTE", "Note on the images")
MODELS = _private("MODELS", "Model bundle version")
CATEGORY = _private("CATEGORY", "Algorithm's estimate of a PI-RADS-comparable category")
PROBABILITY = _private("P_SIGNIFICANT", "Probability of clinically significant cancer")
EXTENSION = _private("EPE", "Extraprostatic extension (unvalidated)")
SEXTANT = _private("SEXTANT", "Sextant")
ZONE = _private("ZONE", "Zone")
SECTOR = _private("SECTOR", "PI-RADS v2.1 sector")
KEY_IMAGE = _private("KEY_IMAGE", "Largest on T2")
REVIEWER = _private("REVIEWER", "Reviewed by")
REJECTED = _private("REJECTED", "Rejected by the reader")
OVERRULED = _private("OVERRULED", "Overruled by the reader")
CORRECTED = _private("CORRECTED", "Outlines corrected by a reader")
VOXEL_SCORE = _private("VOXEL_SCORE", "Uncalibrated probability of significant cancer")
CENTROID = tuple(_private(f"CENTROID_{axis}", f"Centroid {axis} (LPS)") for axis in "XYZ")
SERIES_USED = {
    "t2": _private("T2_SERIES", "T2 series used"),
    "adc": _private("ADC_SERIES", "ADC series used"),
    "high_b": _private("HIGH_B_SERIES", "High-b series used"),
}


def sextant_code(name: str) -> Code:
    return _private(name.upper(), name.replace("_", " ").capitalize())


# The tracking identifier of the group that says how the result was made.
METHOD = "Method"


def _sector_meaning(side: str, level: str, part: str) -> str:
    height = {"apex": "apical", "mid": "middle", "base": "basal"}[level]
    if part == "CZ":
        return f"Central zone of {side} half prostate"
    if part == "AS":
        return f"{side.capitalize()} {height} anterior fibromuscular stroma of prostate"
    where = {"a": "anterior", "p": "posterior", "pl": "posterolateral", "pm": "posteromedial"}[part[2:]]
    return f"{side.capitalize()} {where} {height} {'peripheral' if part[0] == 'P' else 'transition'} zone of prostate"


_BY_MEANING = {code.meaning: code for code in codes.cid6304.concepts.values()}
SECTORS = {
    f"{sextant}_{part}": _BY_MEANING[_sector_meaning(sextant.side, sextant.level, part)]
    for sextant in SEXTANTS
    for part in PARTS
    if part != "CZ" or sextant.level == "base"
}
"""The 38 of CID 6304 that lie in the gland. The seminal vesicles and the sphincter are not assessed."""

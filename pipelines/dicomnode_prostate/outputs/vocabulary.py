"""The coded concepts of the SEG and the SR. Where DICOM has none, they come from a private scheme."""

from pydicom.sr.coding import Code

from dicomnode.pipeline import Status

PRIVATE_SCHEME = "99DICOMNODE"
ALGORITHM_NAME = "dicomnode prostate"
DISCLAIMER = "Machine-made and not verified by a physician. For research, not for diagnosis."


def _private(value: str, meaning: str) -> Code:
    return Code(value, PRIVATE_SCHEME, meaning)


REPORT_TITLE = Code("126001", "DCM", "Oncology Measurement Report")
PROCEDURE = Code("719178004", "SCT", "Multiparametric MRI of prostate")
ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
COMMENT = Code("121106", "DCM", "Comment")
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
REASON = _private("REASON", "Why the study was not analysed")
NOTE = _private("NOTE", "Note on the images")
MODELS = _private("MODELS", "Model bundle version")
CATEGORY = _private("CATEGORY", "Algorithm's estimate of a PI-RADS-comparable category")
PROBABILITY = _private("P_SIGNIFICANT", "Probability of clinically significant cancer")
EXTENSION = _private("EPE", "Extraprostatic extension (unvalidated)")
SEXTANT = _private("SEXTANT", "Sextant")
ZONE = _private("ZONE", "Zone")
CENTROID = tuple(_private(f"CENTROID_{axis}", f"Centroid {axis} (LPS)") for axis in "XYZ")
SERIES_USED = {
    "t2": _private("T2_SERIES", "T2 series used"),
    "adc": _private("ADC_SERIES", "ADC series used"),
    "high_b": _private("HIGH_B_SERIES", "High-b series used"),
}


def sextant_code(name: str) -> Code:
    return _private(name.upper(), name.replace("_", " ").capitalize())


# Tracking identifiers. Each segment of the SEG shares its own with a group of the SR.
SUMMARY = "Summary"
GLAND = "Prostate"
ZONE_NAMES = {"peripheral": "Peripheral zone", "transition": "Transition zone"}
EXTENSION_NAME = "Extension (unvalidated)"


def lesion_name(number: int) -> str:
    return f"Lesion {number}"


def sextant_name(name: str) -> str:
    return f"Sextant {name.replace('_', ' ')}"

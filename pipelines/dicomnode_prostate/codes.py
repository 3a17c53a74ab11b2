"""The coded concepts of the SEG and the SR. Where DICOM has none, they come from a private scheme.

They are written out here, as loading pydicom's dictionary would slow down every start. A test checks them against it.
"""

from typing import NamedTuple

from dicomnode.pipeline import Status
from dicomnode_prostate.anatomy.sectors import sector_name
from dicomnode_prostate.anatomy.sextants import SEXTANTS, Sextant
from dicomnode_prostate.anatomy.zones import Zone

PRIVATE_SCHEME = "99DICOMNODE"
ALGORITHM_NAME = "dicomnode prostate"
METHOD = "Method"
"""The tracking identifier of the group that says how the result was made."""


class Code(NamedTuple):
    """A coded concept (PS3.3 8.8)."""

    value: str
    scheme_designator: str
    meaning: str


PRIVATE_CODES: list[Code] = []
"""Every code of the private scheme, for the conformance statement."""


def _private(value: str, meaning: str) -> Code:
    PRIVATE_CODES.append(Code(value, PRIVATE_SCHEME, meaning))
    return PRIVATE_CODES[-1]


# The frame of a TID 1500 report.
REPORT_TITLE = Code("126001", "DCM", "Oncology Measurement Report")
LANGUAGE = Code("121049", "DCM", "Language of Content Item and Descendants")
ENGLISH = Code("en-US", "RFC5646", "English (United States)")
OBSERVER_TYPE = Code("121005", "DCM", "Observer Type")
DEVICE = Code("121007", "DCM", "Device")
DEVICE_UID = Code("121012", "DCM", "Device Observer UID")
DEVICE_NAME = Code("121013", "DCM", "Device Observer Name")
DEVICE_MANUFACTURER = Code("121014", "DCM", "Device Observer Manufacturer")
PROCEDURE_REPORTED = Code("121058", "DCM", "Procedure reported")
PROCEDURE = Code("719178004", "SCT", "Multiparametric MRI of prostate")
EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
MEASUREMENTS = Code("126010", "DCM", "Imaging Measurements")
MEASUREMENT_GROUP = Code("125007", "DCM", "Measurement Group")
TRACKING_IDENTIFIER = Code("112039", "DCM", "Tracking Identifier")
TRACKING_UID = Code("112040", "DCM", "Tracking Unique Identifier")
FINDING = Code("121071", "DCM", "Finding")
FINDING_SITE = Code("363698007", "SCT", "Finding Site")
LATERALITY = Code("272741003", "SCT", "Laterality")
TOPOGRAPHICAL_MODIFIER = Code("106233006", "SCT", "Topographical modifier")
REFERENCED_SEGMENT = Code("121191", "DCM", "Referenced Segment")
SOURCE_SERIES = Code("121232", "DCM", "Source Series for Segmentation")
DERIVATION = Code("121401", "DCM", "Derivation")
ALGORITHM = Code("111001", "DCM", "Algorithm Name")
ALGORITHM_VERSION = Code("111003", "DCM", "Algorithm Version")
ALGORITHM_FAMILY = Code("111000", "DCM", "Algorithm Family")
ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
COMMENT = Code("121106", "DCM", "Comment")
SOURCE_IMAGE = Code("121322", "DCM", "Source image for image processing operation")
SEGMENTATION = Code("113076", "DCM", "Segmentation")

# Anatomy.
ANATOMICAL_STRUCTURE = Code("91723000", "SCT", "Anatomical Structure")
ABNORMAL_STRUCTURE = Code("49755003", "SCT", "Morphologically Abnormal Structure")
PROSTATE = Code("41216001", "SCT", "Prostate")
LESION = Code("52988006", "SCT", "Lesion")
INDEX_LESION = Code("C110961", "NCIt", "Index lesion")
ZONES: dict[Zone, Code] = {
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
SEXTANT_CODES = {sextant: _private(sextant.upper(), sextant.words.capitalize()) for sextant in SEXTANTS}
PRESENCE = {
    True: Code("52101004", "SCT", "Present"),
    False: Code("272519000", "SCT", "Absent"),
    None: Code("373068000", "SCT", "Undetermined"),
}
VESICLE_SIDES = {"none": PRESENCE[False], **SIDES, "bilateral": BILATERAL}


def _scale(first_id: int, sequence: str = "", suffix: str = "") -> dict[object, Code]:
    likelihoods = ("Very low", "Low", "Intermediate", "High", "Very high")
    return {
        number: Code(f"RID{first_id + number - 1}", "RADLEX", f"PI-RADS {number} - {sequence}{words}{suffix}")
        for number, words in enumerate(likelihoods, 1)
    }


# PI-RADS v2.1.
STUDY_CATEGORIES = _scale(50289) | {None: Code("RID50322", "RADLEX", "PI-RADS X - Inadequate or absent")}
REGION_CATEGORIES = _scale(50296, suffix=" (lesion)")
REGION_CATEGORIES[None] = Code("RID50323", "RADLEX", "PI-RADS X - Inadequate or absent (lesion)")
T2_SCORE = Code("130561", "DCM", "PI-RADS T2WI Lesion Assessment")
T2_SCORES = {"peripheral": _scale(50302, "T2WI PZ "), "transition": _scale(50308, "T2WI TZ ")}
DWI_SCORE = Code("130562", "DCM", "PI-RADS DWI Lesion Assessment")
DWI_SCORES = _scale(50314, "DWI ") | {"X": Code("RID50326", "RADLEX", "PI-RADS X - DWI Inadequate or absent")}
DCE_SCORE = Code("130563", "DCM", "PI-RADS DCE Lesion Assessment")
DCE_SCORES = {False: Code("RID50320", "RADLEX", "PI-RADS DCE -ve"), True: Code("RID50321", "RADLEX", "PI-RADS DCE +ve")}

# Measurements and their units.
VOLUME = Code("118565006", "SCT", "Volume")
ELLIPSOID_VOLUME = Code("121221", "DCM", "Volume of ellipsoid")
LONG_AXIS = Code("103339001", "SCT", "Long axis")
AXIAL_DIAMETER = _private("AXIAL_DIAMETER", "Longest diameter in an axial slice")
WIDTH = Code("103355008", "SCT", "Width")
DEPTH = Code("131197000", "SCT", "Depth")
LENGTH = Code("410668003", "SCT", "Length")
ADC = Code("113041", "DCM", "Apparent Diffusion Coefficient")
MEAN = Code("373098007", "SCT", "Mean")
LOW_ADC = _private("ADC_P10", "10th percentile of the ADC")
CAPSULE_CONTACT = Code("130558", "DCM", "Lesion capsular contact length")
SHARE_OUTSIDE = _private("OUTSIDE_GLAND", "Share outside the outline of the gland")
CENTROID = tuple(_private(f"CENTROID_{axis}", f"Centroid {axis} (LPS)") for axis in "XYZ")
PSA = Code("2857-1", "LN", "Prostate Cancer Antigen")
PSA_DENSITY = Code("15325-4", "LN", "Prostate specific Antigen Density")
RAISED_DENSITY = _private("PSAD_RAISED", "PSA density of 0.15 or more")

PSA_UNIT = Code("ng/mL", "UCUM", "ng/mL")
PSA_DENSITY_UNIT = Code("ng/mL/mL", "UCUM", "ng/mL/mL")
MILLILITRE = Code("cm3", "UCUM", "cubic centimeter")
MILLIMETRE = Code("mm", "UCUM", "millimeter")
PERCENT = Code("%", "UCUM", "percent")
ADC_UNIT = Code("um2/s", "UCUM", "um2/s")
NO_UNIT = Code("1", "UCUM", "no units")

# What the model says.
STATUS = _private("STATUS", "Analysis status")
STATUSES = {
    Status.ANALYSED: _private("ANALYSED", "Analysed"),
    Status.NOT_ANALYSED: _private("NOT_ANALYSED", "NOT ANALYSED"),
}
IMPRESSION = _private("IMPRESSION", "Algorithm's impression")
IN_BRIEF = _private("IN_BRIEF", "In brief")
CAUTION = _private("CAUTION", "Caution")
REASON = _private("REASON", "Why the study was not analysed")
NOTE = _private("NOTE", "Note on the images")
MODELS = _private("MODELS", "Model bundle version")
OUTSIDE_MODEL = _private("OUTSIDE_MODEL", "Imported model")
UNCALIBRATED = _private("UNCALIBRATED", "Uncalibrated scores")
THRESHOLDS = _private("THRESHOLDS", "Lowest probabilities of the estimates 2, 3 and 4")
CATEGORY = _private("CATEGORY", "Algorithm's estimate of a PI-RADS-comparable category")
UNCALIBRATED_CATEGORY = _private("RAW_CATEGORY", "Algorithm's uncalibrated estimate of a category")
PROBABILITY = _private("P_SIGNIFICANT", "Probability of clinically significant cancer")
EXTENSION = _private("EPE", "Extraprostatic extension (unvalidated)")
SEXTANT = _private("SEXTANT", "Sextant")
ZONE = _private("ZONE", "Zone")
SECTOR = _private("SECTOR", "PI-RADS v2.1 sector")
KEY_IMAGE = _private("KEY_IMAGE", "Largest on T2")
VOXEL_SCORE = _private("VOXEL_SCORE", "Algorithm's probability of significant cancer at a voxel")
SERIES_USED = {
    "t2": _private("T2_SERIES", "T2 series used"),
    "adc": _private("ADC_SERIES", "ADC series used"),
    "high_b": _private("HIGH_B_SERIES", "High-b series used"),
}

# What the reader says.
REVIEWER = _private("REVIEWER", "Reviewed by")
REVIEWED_IMPRESSION = _private("READ_IMPRESSION", "Impression after the reader's changes")
REJECTED = _private("REJECTED", "Rejected by the reader")
OVERRULED = _private("OVERRULED", "Overruled by the reader")
CORRECTED = _private("CORRECTED", "Outlines corrected by a reader")
ADDED = _private("ADDED", "Added by the reader")
OUTLINED = _private("OUTLINED", "Outlined by the reader")
REVIEWED_CATEGORY = _private("REVIEWED_CAT", "PI-RADS-comparable category after the reader's changes")
READERS_CATEGORY = _private("READER_CATEGORY", "Reader's PI-RADS v2.1 category")
READERS_ZONE = _private("READER_ZONE", "Zone by the reader")
READERS_EXTENSION = _private("READER_EPE", "Extraprostatic extension by the reader")
READERS_INDEX_LESION = _private("READER_INDEX", "Number of the index lesion that the reader chose")
VESICLE_INVASION = _private("READER_SVI", "Seminal vesicle invasion by the reader")
PI_QUAL = _private("PI_QUAL", "PI-QUAL score by the reader")
PRECISE = _private("PRECISE", "PRECISE score by the reader")

# What the model said before the reader changed it. They have no PI-RADS code, so no importer can mistake them.
FORMER_ESTIMATE = _private("AI_ESTIMATE", "Algorithm's estimate from 1 to 5, before the reader's changes")
FORMER_SIZE = _private("AI_SIZE", "Algorithm's size, before the reader's changes")
FORMER_VOLUME = _private("AI_VOLUME", "Algorithm's volume, before the reader's changes")
FORMER_EXTENSION = _private("AI_EPE", "Algorithm's EPE, before the reader's changes")

# The SNOMED CT codes of CID 6304, on the right and on the left.
_SECTOR_VALUES = {
    ("base", "PZa"): (716904003, 716905002),
    ("base", "PZpl"): (716906001, 716907005),
    ("base", "PZpm"): (836428004, 836427009),
    ("base", "TZa"): (716896009, 716897000),
    ("base", "TZp"): (716898005, 716899002),
    ("base", "AS"): (716892006, 716893001),
    ("base", "CZ"): (716900007, 716901006),
    ("mid", "PZa"): (716919002, 716920008),
    ("mid", "PZpl"): (716921007, 716922000),
    ("mid", "PZpm"): (716923005, 716924004),
    ("mid", "TZa"): (716913001, 716914007),
    ("mid", "TZp"): (716915008, 716916009),
    ("mid", "AS"): (716909008, 716910003),
    ("apex", "PZa"): (716936005, 716937001),
    ("apex", "PZpl"): (716938006, 716939003),
    ("apex", "PZpm"): (716940001, 716941002),
    ("apex", "TZa"): (716930004, 716931000),
    ("apex", "TZp"): (716932007, 716933002),
    ("apex", "AS"): (716926002, 716927006),
}


def _sector_meaning(side: str, level: str, part: str) -> str:
    height = LEVELS[level].meaning.lower()
    if part == "CZ":
        return f"Central zone of {side} half prostate"
    if part == "AS":
        return f"{side.capitalize()} {height} anterior fibromuscular stroma of prostate"
    where = {"a": "anterior", "p": "posterior", "pl": "posterolateral", "pm": "posteromedial"}[part[2:]]
    zone = "peripheral" if part.startswith("PZ") else "transition"
    return f"{side.capitalize()} {where} {height} {zone} zone of prostate"


SECTORS = {
    sector_name(Sextant.at(side, level), part): Code(str(value), "SCT", _sector_meaning(side, level, part))
    for (level, part), values in _SECTOR_VALUES.items()
    for side, value in zip(("right", "left"), values, strict=True)
}
"""The 38 of CID 6304 that lie in the gland. The seminal vesicles and the sphincter are not assessed."""

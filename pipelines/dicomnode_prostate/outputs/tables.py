"""The findings as the rows of a cohort's tables, and as the values of a report template."""

from dicomnode.review import Cell
from dicomnode_prostate import wording
from dicomnode_prostate.findings import Findings, Gland, Lesion, SextantFinding

Row = dict[str, Cell]

_CENTROID = ("centroid_x_mm", "centroid_y_mm", "centroid_z_mm")
_LESION_FIELDS = (
    "volume_ml",
    "size_mm",
    "longest_diameter_mm",
    "mean_adc_um2_s",
    "adc_10th_percentile_um2_s",
    "probability",
    "category",
    "sextants",
    "zone",
    "sectors",
    "series_number",
    "image_number",
    "capsule_contact_mm",
    "share_outside_gland",
    "epe",
)
_GLAND_COLUMNS = tuple(f"gland_{name}" for name in Gland.model_fields)
_PSA_FIELDS = ("psa_ng_ml", "psa_density_ng_ml2")

COLUMNS = {
    "studies": ("models", "category", "lesion_count", *_GLAND_COLUMNS, *_PSA_FIELDS, "notes"),
    "lesions": ("models", "lesion", "side", "level", *_LESION_FIELDS, *_CENTROID),
    "sextants": ("models", "sextant", *(name for name in SextantFinding.model_fields if name != "overruled")),
}


def rows(findings: Findings) -> dict[str, list[Row]]:
    """The rows of each table in COLUMNS."""
    models: Row = {"models": findings.models}
    sextants = (findings.sextants or {}).items()
    return {
        "studies": [models | _study_row(findings)],
        "lesions": [models | _lesion_row(lesion) for lesion in findings.lesions or ()],
        "sextants": [models | {"sextant": name.value} | sextant.model_dump() for name, sextant in sextants],
    }


def _study_row(findings: Findings) -> Row:
    notes = [*wording.cautions(findings), *findings.minor_notes, wording.outside_models_line(findings)]
    row: Row = findings.model_dump(include={"category", *_PSA_FIELDS})
    row["lesion_count"] = None if findings.lesions is None else len(findings.lesions)
    row["notes"] = " ".join(filter(None, notes))
    return row | {f"gland_{name}": value for name, value in findings.gland or ()}


def _lesion_row(lesion: Lesion) -> Row:
    row: Row = lesion.model_dump(include=set(_LESION_FIELDS))
    row |= {"lesion": lesion.number, "side": lesion.sextants[0].side, "level": lesion.sextants[0].level}
    row |= {"sextants": " ".join(lesion.sextants), "sectors": " ".join(lesion.sectors)}
    return row | dict(zip(_CENTROID, lesion.centroid_lps_mm, strict=True))


def sentences(findings: Findings) -> dict[str, str | list[str]]:
    """The ready-made text that a template can use.

    Cautions are part of `impression`, and imported models of `disclaimer`, so that no site's template lacks them.
    """
    return {
        "impression": " ".join([wording.impression(findings), *wording.cautions(findings)]),
        "gland_line": wording.gland_line(findings),
        "lesion_lines": [wording.lesion_line(lesion, findings) for lesion in findings.lesions or ()],
        "review_lines": wording.review_lines(findings),
        "limits": wording.LIMITS,
        "disclaimer": f"{wording.outside_models_line(findings)} {wording.disclaimer(findings)}".strip(),
    }

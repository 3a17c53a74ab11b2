"""The findings as the rows of a cohort's tables, and as the values of a report template."""

from typing import Any

from dicomnode_prostate import wording
from dicomnode_prostate.findings import Findings, Gland, Lesion, SextantFinding

_CENTROID = ("centroid_x_mm", "centroid_y_mm", "centroid_z_mm")
_AS_THEY_ARE = tuple(
    name for name in Lesion.model_fields if name not in ("number", "centroid_lps_mm", "reader", "estimate")
)

COLUMNS = {
    "studies": ("models", "category", "lesion_count", *(f"gland_{name}" for name in Gland.model_fields), "notes"),
    "lesions": ("models", "lesion", "side", "level", *_AS_THEY_ARE, *_CENTROID),
    "sextants": ("models", "sextant", *(name for name in SextantFinding.model_fields if name != "overruled")),
}


def rows(findings: Findings) -> dict[str, list[dict[str, Any]]]:
    models, lesions = {"models": findings.models}, findings.lesions
    gland = {f"gland_{name}": value for name, value in findings.gland or ()}
    study = {"category": findings.category, "lesion_count": None if lesions is None else len(lesions)}
    return {
        "studies": [models | study | gland | {"notes": " ".join(findings.notes)}],
        "lesions": [models | _lesion_row(lesion) for lesion in lesions or ()],
        "sextants": [models | {"sextant": name} | one.model_dump() for name, one in (findings.sextants or {}).items()],
    }


def _lesion_row(lesion: Lesion) -> dict[str, Any]:
    first = lesion.sextants[0]
    lists = {"sextants": " ".join(lesion.sextants), "sectors": " ".join(lesion.sectors)}
    centroid = dict(zip(_CENTROID, lesion.centroid_lps_mm, strict=True))
    return lesion.model_dump() | {"lesion": lesion.number, "side": first.side, "level": first.level} | lists | centroid


def sentences(findings: Findings) -> dict[str, Any]:
    return {
        "impression": wording.impression(findings),
        "gland_line": wording.gland_line(findings),
        "lesion_lines": [wording.lesion_line(lesion, findings) for lesion in findings.lesions or ()],
        "review_lines": wording.review_lines(findings),
        "limits": wording.LIMITS,
        "disclaimer": wording.disclaimer(findings),
    }

"""Findings with their maps as one .npz file, so that a review amends exactly what the reader saw."""

import io
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from dicomnode.clinical import Offer
from dicomnode.imaging.grid import Grid, Mask
from dicomnode.imaging.volume import Volume
from dicomnode_prostate.findings import Findings
from dicomnode_prostate.maps import ADC_WINDOW, Maps, ShownImage, upright
from dicomnode_prostate.measuring import measure_gland, measure_lesion

Arrays = Mapping[str, NDArray[Any]]

_OPTIONAL_MAPS = ("sextant_index", "suspicion")


class _ImageFacts(BaseModel):
    label: str
    window: tuple[float, float]
    series_number: int | None = None
    image_numbers: tuple[int | None, ...] = ()
    approximate: bool = False


class _Facts(BaseModel):
    """What is neither in `findings.json` nor an array. Release 0.1.0 did not write it."""

    images: dict[str, _ImageFacts]
    offers: Mapping[str, Offer]


def save(findings: Findings) -> bytes:
    """Writes an analysis."""
    arrays: dict[str, Any] = {"findings": findings.as_json().encode(), "calibration": findings.calibration_note or ""}
    images = findings.maps.images if findings.maps else {}
    described = {name: _ImageFacts.model_validate(image, from_attributes=True) for name, image in images.items()}
    arrays["facts"] = _Facts(images=described, offers=findings.offers).model_dump_json().encode()
    if findings.maps:
        arrays |= _arrays_of(findings.maps)
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def restore(saved: bytes) -> Findings:
    """Reads an analysis that this or any earlier release wrote."""
    with np.load(io.BytesIO(saved)) as file:
        arrays = dict(file)
    findings = Findings.model_validate_json(arrays["findings"].item())
    findings = findings.model_copy(update={"calibration_note": arrays["calibration"].item() or None})
    if "facts" not in arrays:
        return _from_release_0_1(findings, arrays)
    facts = _Facts.model_validate_json(arrays["facts"].item())
    images = {name: ShownImage(_image(arrays, name), **dict(image)) for name, image in facts.images.items()}
    maps = _maps_of(arrays, images) if "zones" in arrays else None
    return findings.model_copy(update={"maps": maps, "offers": facts.offers})


def _arrays_of(maps: Maps) -> dict[str, Any]:
    arrays: dict[str, Any] = {
        "zones": maps.zones.voxels,
        "zones_grid": _packed(maps.zones.grid),
        "t2_grid": _packed(maps.t2_grid),
        "lesion_count": len(maps.lesions),
        "lesions": np.packbits(np.array(maps.lesions, bool)),
        "lesion_extensions": np.packbits(np.array(maps.lesion_extensions, bool)),
    }
    arrays |= {name: getattr(maps, name) for name in _OPTIONAL_MAPS if getattr(maps, name) is not None}
    for name, image in maps.images.items():
        arrays[f"image_{name}"] = _compact(image.volume.voxels)
        arrays[f"grid_{name}"] = _packed(image.volume.grid)
    return arrays


def _compact(voxels: NDArray[Any]) -> NDArray[Any]:
    """Most scanners store whole numbers, which need half the room."""
    whole = np.clip(voxels, 0, np.iinfo(np.uint16).max).astype(np.uint16)
    return whole if np.array_equal(whole, voxels) else voxels


def _maps_of(arrays: Arrays, images: dict[str, ShownImage]) -> Maps:
    zones = Volume(arrays["zones"], _unpacked(arrays["zones_grid"]))
    shape = (int(arrays["lesion_count"]), *zones.grid.shape)
    extensions = _masks(arrays["lesion_extensions"], shape)
    return Maps(
        zones,
        _unpacked(arrays["t2_grid"]),
        lesions=tuple(_masks(arrays["lesions"], shape)),
        lesion_extensions=tuple(extensions),
        extension=np.asarray(extensions.any(axis=0)) if "sextant_index" in arrays else None,
        sextant_index=arrays.get("sextant_index"),
        suspicion=arrays.get("suspicion"),
        images=images,
    )


def _masks(bits: NDArray[np.uint8], shape: tuple[int, ...]) -> Mask:
    return np.unpackbits(bits, count=int(np.prod(shape))).reshape(shape).view(bool)


def _image(arrays: Arrays, name: str) -> Volume:
    return Volume(arrays[f"image_{name}"].astype(np.float32), _unpacked(arrays[f"grid_{name}"]))


def _packed(grid: Grid) -> NDArray[np.float64]:
    return np.vstack([grid.shape, grid.origin_lps_mm, grid.steps_lps_mm])


def _unpacked(rows: NDArray[np.float64]) -> Grid:
    slices, height, width = map(int, rows[0])
    return Grid((slices, height, width), rows[1], rows[2:])


def _from_release_0_1(findings: Findings, arrays: Arrays) -> Findings:
    """Keeps every value that was stored, and adds the measurements that came later."""
    if "zones" not in arrays:
        return findings
    images = {"t2": ShownImage(upright(_image(arrays, "t2")), "T2", (0, 255))}
    if "image_adc" in arrays:
        grey = upright(_image(arrays, "adc"))
        black, white = ADC_WINDOW
        adc = grey.with_voxels(np.round(black + (grey.voxels + 0.5) * (white - black) / 255))
        images["adc"] = ShownImage(adc, "ADC", ADC_WINDOW, approximate=True)
        images["high_b"] = ShownImage(upright(_image(arrays, "high_b")), "High b", (0, 255))
    if findings.lesions:
        images["t2"] = replace(images["t2"], series_number=findings.lesions[0].series_number)
    maps = _maps_of(arrays, images)
    update = {"maps": maps, "gland": measure_gland(maps.anatomy)}
    if findings.lesions:
        shapes = [measure_lesion(mask, maps.anatomy, None, images["t2"]) for mask in maps.lesions]
        update["lesions"] = tuple(
            lesion.model_copy(update=shape.model_dump(include={"size_mm", "share_outside_gland"}))
            for lesion, shape in zip(findings.lesions, shapes, strict=True)
        )
    return findings.model_copy(update=update)

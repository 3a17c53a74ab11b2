"""The b-values that a `.bval` or JSON file states for the image file beside it."""

import codecs
import json
import re
from pathlib import Path

from dicomnode.errors import UnusableImagesError
from dicomnode.imaging.limits import MAX_SIDECAR_BYTES

_IMAGE_SUFFIX = re.compile(r"\.(?:nii|nii\.gz|mha|mhd|nrrd)$", re.IGNORECASE)
_SUFFIXES = (".bval", ".BVAL", ".bvals", ".json", ".JSON")
# In small letters and without punctuation. The last two are DICOM's tag and Siemens' own.
_JSON_KEYS = ("diffusionbvalue", "bvalue", "bvalues", "bval", "bvals", "b", "00189087", "0019100c")
_NUMBER = re.compile(r"\d+\.?\d*(?:e[+-]?\d{1,2})?", re.IGNORECASE | re.ASCII)
_NAME_OR_UNIT = re.compile(r"\bb(?:[ _-]?val(?:ue)?s?)?\s*[=:]?|s/mm(?:\^?2|²)|[\"'\[\]]", re.IGNORECASE)
_HIGHEST_B = 100_000


def sidecars(image: Path) -> list[Path]:
    """The files beside an image that may state its b-values, in order of precedence."""
    stem = _IMAGE_SUFFIX.sub("", image.name)
    candidates = (image.with_name(stem + suffix) for suffix in _SUFFIXES)
    return [path for path in candidates if path.is_file()]


def read_b_values(image: Path, volume_count: int) -> list[float] | None:
    """One for each volume in the image, or None if no sidecar states any. Raises UnusableImagesError."""
    for path in sidecars(image):
        kind = f"the {path.suffix.lower()} file beside the diffusion image"
        try:
            text = _read_text(path)
            b_values = _numbers(_from_json(text) if path.suffix.lower() == ".json" else text, volume_count)
        except (ValueError, RecursionError) as error:
            raise UnusableImagesError(f"{kind} cannot be read as b-values") from error
        except OSError as error:
            raise UnusableImagesError(f"{kind} cannot be read ({error.strerror})") from error
        if len(set(b_values)) == 1 and volume_count == 1:
            return b_values[:1]
        if len(b_values) == volume_count:
            return b_values
        if b_values:
            raise UnusableImagesError(f"{kind} has {len(b_values)} b-values, and the image has {volume_count}")
    return None


def _read_text(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(MAX_SIDECAR_BYTES + 1)
    if len(content) > MAX_SIDECAR_BYTES:
        raise ValueError("it is too large")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("latin-1")


def _from_json(text: str) -> str:
    content = json.loads(text) if text.strip() else {}
    if not isinstance(content, dict):
        raise ValueError("it holds no object")
    by_key = {re.sub(r"[\W_]", "", key).lower(): value for key, value in content.items() if value is not None}
    return next((str(by_key[key]) for key in _JSON_KEYS if key in by_key), "")


def _numbers(text: str, expected_count: int) -> list[float]:
    """A comma separates values, unless only a decimal comma gives one value for each volume."""
    text = _NAME_OR_UNIT.sub(" ", text)
    words = re.findall(r"[^\s,;]+", text)
    with_decimal_commas = [word.replace(",", ".") for word in re.findall(r"[^\s;]+", text)]
    if len(words) != expected_count == len(with_decimal_commas) and not re.search(r",\d{3}", text):
        words = with_decimal_commas
    if not all(_NUMBER.fullmatch(word) and float(word) < _HIGHEST_B for word in words):
        raise ValueError("it holds something other than b-values")
    return [float(word) for word in words]

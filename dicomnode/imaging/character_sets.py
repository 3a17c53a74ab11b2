"""Specific Character Set as writers really spell it, and text that does not follow it (PS3.3 C.12.1.1.2)."""

import codecs
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

from pydicom import charset
from pydicom.valuerep import TEXT_VR_DELIMS

UTF_8 = "ISO_IR 192"
LATIN_1 = "ISO_IR 100"

_ESCAPE = b"\x1b"
_ASCII_TERMS = ("", "ISO_IR 6", "ISO 2022 IR 6")
_NUMBERED_TERM = re.compile(r"(?:ISO)?(2022)?IR(\d+)")
_TERM_OF_CODEC = {
    codecs.lookup(codec).name: term
    for term, codec in charset.python_encoding.items()
    if term not in _ASCII_TERMS and "2022" not in term
}


@dataclass(frozen=True)
class CharacterSet:
    """How an object's text is encoded."""

    terms: tuple[str, ...] = ()
    """Defined terms, with their spelling put right. None at all means ASCII."""
    is_unknown: bool = False
    """Whether the object names a character set that DICOM does not have."""

    @cached_property
    def _codecs(self) -> list[str]:
        return charset.convert_encodings(list(self.terms))

    @property
    def _starts_in_ascii(self) -> bool:
        return not self.terms or self.terms[0] in _ASCII_TERMS

    def decode(self, raw: bytes) -> str:
        """Text that breaks the character set is read as UTF-8 or Latin-1, so that different bytes stay different."""
        text = self.decode_strictly(raw)
        if text is not None:
            return text
        try:
            return raw.decode("utf-8")
        except UnicodeDecodeError:
            return raw.decode("latin-1")

    def decode_strictly(self, raw: bytes) -> str | None:
        """None if the bytes are no text in this character set."""
        if _ESCAPE in raw and len(self.terms) > 1:
            text = charset.decode_bytes(raw, self._codecs, TEXT_VR_DELIMS)
            return None if "\N{REPLACEMENT CHARACTER}" in text else text
        try:
            return raw.decode("ascii" if self._starts_in_ascii else self._codecs[0])
        except UnicodeDecodeError:
            return None

    def can_write(self, text: str) -> bool:
        """Whether one of its repertoires holds all of the text."""
        if text.isascii():
            return True
        beyond_ascii = (
            codec for term, codec in zip(self.terms, self._codecs, strict=False) if term not in _ASCII_TERMS
        )
        return any(text.encode(codec, "replace").decode(codec) == text for codec in beyond_ascii)


@lru_cache(maxsize=64)
def read_character_set(raw: bytes) -> CharacterSet:
    """From the value of Specific Character Set."""
    stated = [term.strip("\0 ").upper() for term in raw.decode("latin-1").split("\\")]
    terms = [_defined_term(term, with_extensions=len(stated) > 1) for term in stated]
    known = tuple(term for term in terms if term is not None)
    if len(known) < len(terms):
        return CharacterSet(is_unknown=True)
    # UTF-8 and the Chinese sets allow no other beside them.
    alone = [term for term in known if term in charset.STAND_ALONE_ENCODINGS]
    if alone:
        return CharacterSet((alone[0],))
    return CharacterSet(() if known in (("",), ("ISO_IR 6",)) else known)


def _defined_term(stated: str, with_extensions: bool) -> str | None:
    numbered = _NUMBERED_TERM.fullmatch(re.sub(r"[\W_]", "", stated))
    if numbered:
        spellings = [f"ISO_IR {numbered[2]}", f"ISO 2022 IR {numbered[2]}"]
        if with_extensions or numbered[1]:
            spellings.reverse()
        return next((term for term in spellings if term in charset.python_encoding), None)
    if stated in ("", "GB18030", "GBK"):
        return stated
    try:
        return _TERM_OF_CODEC.get(codecs.lookup(stated).name)
    except (LookupError, ValueError):
        return None

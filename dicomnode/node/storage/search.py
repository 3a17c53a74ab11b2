"""The spelling in which names and numbers are searched."""

import unicodedata

_APOSTROPHES = "'`\u00b4\u02b9\u02bb\u02bc\u2018\u2019\u201b\u2032"
# Unicode does not split these letters into a base and an accent.
_PLAIN_LETTERS = {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe", "þ": "th"}
_WITHOUT_APOSTROPHES = str.maketrans("", "", _APOSTROPHES)
_PLAIN = str.maketrans({**_PLAIN_LETTERS, "^": " ", ",": " ", "\0": " "})


def searchable(text: str) -> str:
    """Without accents, letter case, apostrophes, and the marks that part a name."""
    split = unicodedata.normalize("NFKD", text.translate(_WITHOUT_APOSTROPHES)).casefold()
    letters = "".join(character for character in split if not unicodedata.combining(character))
    return letters.translate(_WITHOUT_APOSTROPHES).translate(_PLAIN)

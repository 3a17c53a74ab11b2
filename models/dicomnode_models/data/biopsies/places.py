"""Where in the gland a biopsy was taken, from the words of a cell or a heading."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from dicomnode_prostate.anatomy.sextants import SEXTANTS, Sextant

SIDES = {"left": ("l", "lt", "left"), "right": ("r", "rt", "right")}
LEVELS = {"apex": ("apex", "apical"), "mid": ("mid", "middle", "midgland"), "base": ("base", "basal")}
TARGET_WORDS = frozenset({"target", "targets", "targeted", "targetted", "lesion", "fusion", "roi", "index", "tbx"})
ZONE_WORDS = frozenset(
    {"anterior", "ant", "posterior", "post", "lateral", "lat", "medial", "med", "paramedian", "midline", "central"}
    | {"anterolateral", "anteromedial", "posterolateral", "posteromedial", "peripheral", "transition", "transitional"}
    | {"pz", "tz", "cz", "afs", "afms", "pzpl", "pzpm", "pza", "tza", "tzp", "horn", "zone", "sector", "sv"}
    | {"seminal", "vesicle"}
)
WHOLE_WORDS = frozenset({"lobe", "side", "gland", "prostate", "systematic", "random", "template", "sbx", "bilateral"})
SIDE_AND_LEVEL_WORDS = frozenset(word for words in (*SIDES.values(), *LEVELS.values()) for word in words)
PLACE_WORDS = SIDE_AND_LEVEL_WORDS | TARGET_WORDS | ZONE_WORDS | WHOLE_WORDS

_LEVEL_OF_INITIAL = {"a": "apex", "m": "mid", "b": "base"}
# LB and BL name a sextant. MR does not: it is the modality.
_INITIALS = re.compile(r"(?P<side>[lr]) ?l?(?P<level>[amb])|(?!m ?r)(?P<first>[amb]) ?(?P<last>[lr])")


@dataclass(frozen=True)
class Place:
    """The sides and levels that were named. Where none was, the biopsy may come from any."""

    sides: frozenset[str] = frozenset()
    levels: frozenset[str] = frozenset()
    targeted: bool = False
    in_a_zone: bool = False
    """Only a part of the named side was sampled, such as its front."""

    @property
    def sextants(self) -> tuple[Sextant, ...]:
        """Those in which it may lie."""
        return tuple(
            sextant
            for sextant in SEXTANTS
            if sextant.side in (self.sides or SIDES) and sextant.level in (self.levels or LEVELS)
        )

    @property
    def sextant(self) -> Sextant | None:
        """The one that it names, if it names exactly one."""
        return self.sextants[0] if len(self.sextants) == 1 else None

    @property
    def is_whole_side(self) -> bool:
        return bool(self.sides) and not (self.levels or self.targeted or self.in_a_zone)


def words_of(text: str) -> list[str]:
    """Lower-case words and numbers. `LeftApex2` has three."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\b[LR])(?=[A-Z][a-z]{2})", " ", text)
    return re.findall(r"[^\W\d_]+|\d+|[%#]", spaced.casefold())


def spelt_out(words: list[str]) -> list[str]:
    """With `lb` and `leftbase` as `left` and `base`. In a longer text, a lone A or M could be anterior or medial."""
    letters = " ".join(word for word in words if not word.isdigit())
    initials = _INITIALS.fullmatch(re.sub(r"\b(l|r)(?:eft|ight|t)\b", r"\1", letters))
    if initials:
        return [initials["side"] or initials["last"], _LEVEL_OF_INITIAL[initials["level"] or initials["first"]]]
    return [part for word in words for part in _unglued(word)]


def _unglued(word: str) -> list[str]:
    for cut in range(1, len(word)):
        parts = [word[:cut], word[cut:]]
        if word not in PLACE_WORDS and set(parts) <= SIDE_AND_LEVEL_WORDS:
            return parts
    return [word]


def place_of(words: Iterable[str]) -> Place:
    """The place that words from `spelt_out` name."""
    present = set(words)
    return Place(
        sides=frozenset(side for side, spellings in SIDES.items() if present.intersection(spellings)),
        levels=frozenset(level for level, spellings in LEVELS.items() if present.intersection(spellings)),
        targeted=bool(present & (TARGET_WORDS | {"mr", "mri"})) and not present & {"non", "not"},
        in_a_zone=any(word not in SIDE_AND_LEVEL_WORDS | WHOLE_WORDS for word in present),
    )


def parse_sextant(text: str) -> Sextant | None:
    """`Left apex`, `R-mid lateral` and `LB` all name one. Two sides or two levels name none."""
    return place_of(spelt_out(words_of(text))).sextant

"""Finds treatments of the prostate in a referral's text, and tells those that were done from all others.

Each mention is judged by the words around it in its sentence: whose it is, of what organ, and whether it is past,
denied or still to come. What these rules cannot settle is unclear, and goes to the reader.
"""

import re
import unicodedata
from enum import Enum, StrEnum, auto
from functools import lru_cache
from typing import NamedTuple

from dicomnode_prostate.selection import vocabulary as words


class Treatment(StrEnum):
    """From the one that leaves the least of the gland."""

    PROSTATECTOMY = "prostatectomy"
    RADIOTHERAPY = "radiotherapy"
    ABLATION = "ablation"
    BY_SITE_RULE = "treatment, by a rule of this site"


class Standing(Enum):
    """Whether this patient's prostate has had a treatment."""

    DONE = auto()
    NOT_DONE = auto()
    UNCLEAR = auto()


class Mention(NamedTuple):
    """A treatment that a text names."""

    treatment: Treatment
    standing: Standing
    phrase: str
    """The words around it, as they were written."""


class _Cue(Enum):
    """The kind of word that governs a mention. Where two match at one place, the first counts."""

    TO_COME = words.TO_COME
    AFTER = words.AFTER
    EARLIER = words.EARLIER
    DENIED = words.DENIED
    DOUBTED = words.DOUBTED + r"|\?(?=[a-z]|$)"


_TERMS = {
    Treatment.PROSTATECTOMY: (words.PROSTATECTOMY, words.PROSTATECTOMY_INITIALS),
    Treatment.RADIOTHERAPY: (words.RADIOTHERAPY, words.RADIOTHERAPY_INITIALS),
    Treatment.ABLATION: (words.ABLATION, words.ABLATION_INITIALS),
}
_ANY_TERM = "|".join(pattern for patterns in _TERMS.values() for pattern in patterns)
_ANY_CUE = "|".join(f"(?P<{cue.name}>{cue.value})" for cue in _Cue)
# A full stop ends no sentence within a number, or after an abbreviation such as "Z.n." or "vs.".
_FULL_STOP = r"(?:(?<=[a-z]{2})|(?<=[\d)]))(?<!\bst)(?<!\bvs)(?<!\bhx)(?<!prev)\.(?!\d)"
_SENTENCE_END = re.compile(rf"[;|\r\n\\!]|{_FULL_STOP}|{words.CHANGE_OF_SUBJECT}")
_CLAUSE_END = re.compile(r",(?!\d)| - ")
_REACH = 160
_QUOTE_REACH = 40
_MAX_MENTIONS = 32


def folded(text: str) -> str:
    """In small letters and without accents, letter for letter, so that places in it are places in the text."""
    if text.isascii():
        return text.lower()
    text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return "".join(unicodedata.normalize("NFD", letter.lower())[0] for letter in text)


@lru_cache(maxsize=512)
def mentions(text: str) -> tuple[Mention, ...]:
    """Every treatment that a text names, whoever had it and whether or not it was done."""
    plain = folded(text)
    found = []
    for treatment, (term, initials) in _TERMS.items():
        for match in list(re.finditer(f"{term}|(?P<initials>{initials})", plain))[:_MAX_MENTIONS]:
            before = _SENTENCE_END.split(plain[max(match.start() - _REACH, 0) : match.start()])[-1]
            after = _SENTENCE_END.split(plain[match.end() - 2 : match.end() + _REACH])[0][2:]
            standing = _Context(before, match[0], after).standing(treatment, is_initials=bool(match["initials"]))
            found.append(Mention(treatment, standing, _quote(text, match, len(before), len(after))))
    return tuple(found)


class _Context:
    """One mention, with the words before and after it in its sentence."""

    def __init__(self, before: str, term: str, after: str) -> None:
        # "Preradiotherapy" and "postprostatectomy" carry their cue with them.
        glued = re.match("pre|post", term)
        if glued:
            before += f"{glued[0]} "
        self._before = before
        self._after = after
        self._clause_before = _CLAUSE_END.split(before)[-1]
        self._clause_after = _CLAUSE_END.split(after)[0]
        self._is_vague = re.fullmatch(words.VAGUE_TERM, term) is not None
        self._is_dated = re.search(words.OF_THE_PAST, f"{self._clause_before} {self._clause_after}") is not None
        self._cue, self._since_cue = self._governing_cue(before)

    def standing(self, treatment: Treatment, is_initials: bool) -> Standing:
        """A mention counts as done only if it is past, the patient's own, and of the prostate."""
        if is_initials and not self._initials_are_treatment():
            return Standing.NOT_DONE
        answers = {self._when(), self._whose(), self._of_what(treatment)}
        if Standing.NOT_DONE in answers:
            return Standing.NOT_DONE
        return Standing.UNCLEAR if Standing.UNCLEAR in answers else Standing.DONE

    @property
    def _has_past_cue(self) -> bool:
        return self._cue in (_Cue.AFTER, _Cue.EARLIER)

    def _governing_cue(self, before: str) -> tuple[_Cue | None, str]:
        """The cue that governs the end of a text, and the words between the two."""
        cues = list(re.finditer(_ANY_CUE, before))
        if not cues:
            return None, ""
        last = cues[-1]
        cue = _Cue[str(last.lastgroup)]
        gap = before[last.end() :]
        if not _is_filler(gap) and not _ends_list(cue, gap):
            return None, ""
        # "No prior" and "never had" are governed by their first word, but "no treatment since" is not.
        outer, outer_gap = self._governing_cue(before[: last.start()])
        can_be_taken_back = cue is not _Cue.AFTER or not outer_gap.strip() or re.match(words.HAD, last[0])
        if outer in (_Cue.DENIED, _Cue.DOUBTED) and can_be_taken_back and not _CLAUSE_END.search(outer_gap):
            return outer, gap
        reaches = cue is _Cue.DENIED or not _CLAUSE_END.search(gap) or re.search(r"\bor\b", gap + self._after)
        return (cue, gap) if reaches else (None, "")

    def _initials_are_treatment(self) -> bool:
        """As in "post RT" and "RP 2015", and not in "s/p rt nephrectomy"."""
        next_word = "".join(self._clause_after.split()[:1])
        if not _is_filler(next_word) and not re.match(f"{words.OF_THE_PAST}|rising", next_word):
            return False
        return self._has_past_cue or re.match(r" (?:in )?(?:19|20)\d\d", self._after) is not None

    def _when(self) -> Standing:
        following = _without_filler(self._clause_after)
        if re.match(words.ANSWERED_NO, self._after.partition(",")[0]):
            return Standing.NOT_DONE
        if self._cue is _Cue.AFTER:
            return Standing.DONE
        if re.match(words.DENIED_AFTER, following):
            return Standing.NOT_DONE
        if self._cue is _Cue.TO_COME or re.match(words.TO_COME_AFTER, following):
            # Salvage treatment follows an earlier one, and an earlier plan may since have been carried out.
            is_earlier_plan = self._cue is _Cue.EARLIER or (self._cue is _Cue.TO_COME and self._is_dated)
            may_be_treated = is_earlier_plan or "salvage" in self._clause_before
            return Standing.UNCLEAR if may_be_treated else Standing.NOT_DONE
        if self._cue is _Cue.DENIED:
            return self._denied_in_list()
        if self._cue is _Cue.DOUBTED or re.match(rf"\?(?! ?[a-z])|{words.DOUBTED}\s*$", following):
            return Standing.UNCLEAR
        if re.search(words.DENIED, self._clause_before):
            return Standing.UNCLEAR
        stands_alone = _is_filler(self._clause_before + re.split(words.DENIED, self._clause_after)[0])
        is_past = self._cue is _Cue.EARLIER or self._is_dated
        return Standing.DONE if is_past or stands_alone else Standing.UNCLEAR

    def _denied_in_list(self) -> Standing:
        """A denial reaches over commas only in a list that ends with "or" or "and"."""
        if not _CLAUSE_END.search(self._since_cue):
            return Standing.NOT_DONE
        if self._is_dated:
            return Standing.DONE
        whole_list = self._since_cue + re.split(_ANY_CUE, self._after)[0]
        return Standing.NOT_DONE if re.search(words.CONJUNCTION, whole_list) else Standing.UNCLEAR

    def _whose(self) -> Standing:
        if re.match(words.OF_A_RELATIVE, self._clause_after):
            return Standing.NOT_DONE
        relatives = list(re.finditer(words.RELATIVE, self._before))
        if not relatives:
            return Standing.DONE
        since_relative = self._before[relatives[-1].end() :]
        if re.search(words.THE_PATIENT, since_relative):
            return Standing.DONE
        if not _CLAUSE_END.search(since_relative):
            return Standing.NOT_DONE
        cue_of_relative, _ = self._governing_cue(self._before[: relatives[-1].start()])
        return Standing.DONE if cue_of_relative is _Cue.DENIED else Standing.UNCLEAR

    def _of_what(self, treatment: Treatment) -> Standing:
        if treatment is Treatment.PROSTATECTOMY:
            leaves_gland = re.search(rf"{words.LEAVES_GLAND}\W*(?:[a-z]+\W*)?$", self._clause_before)
            return Standing.UNCLEAR if leaves_gland else Standing.DONE
        if self._has_another_sense(treatment):
            return Standing.NOT_DONE
        # What "and" or "with" adds is another matter, as in "radiotherapy and hip surgery".
        modifiers = re.split(f"{words.ADDITION}|{words.AFTER}", self._clause_before)[-1]
        target = re.split(words.ADDITION, self._clause_after)[0]
        # As in "lung cancer treated with chemotherapy and radiation".
        condition = "".join(re.split(words.AFTER, self._clause_before)[:-1])
        organs = _organs(target) + _organs(f"{condition} {modifiers}")[::-1]
        if organs:
            return organs[0]
        if re.match(r"\W*(?:\d+\W*)?(?:for|of|to)\b", target) and not _is_filler(target):
            return Standing.UNCLEAR
        if treatment is Treatment.RADIOTHERAPY:
            return Standing.DONE
        # Many organs are ablated, so the word alone says little.
        if self._is_vague and not re.search("focal|laser", modifiers):
            organs = _organs(self._before)
            return organs[-1] if organs and self._has_past_cue else Standing.UNCLEAR
        return Standing.DONE if _is_filler(re.sub(_ANY_CUE, " ", modifiers)) else Standing.UNCLEAR

    def _has_another_sense(self, treatment: Treatment) -> bool:
        """Radiotherapy is a department too, pain radiates, and "androgen ablation" is treatment with hormones."""
        if re.match(rf"(?: therapy)?\W*{words.SERVICE}", self._after):
            return True
        if not self._is_vague:
            return False
        if treatment is Treatment.ABLATION:
            return re.search(rf"{words.HORMONES}\W*$", self._before) is not None
        if re.match(words.SPREADS_TO, self._after):
            return True
        is_therapy = self._has_past_cue or re.match(" (?:therapy|treatment)", self._after)
        return not is_therapy and re.search(words.PAIN, self._clause_before) is not None


def _ends_list(cue: _Cue, gap: str) -> bool:
    """A cue reaches over any words to the last item of its list: "no fever or ...", "prior hip surgery and ..."."""
    if cue in (_Cue.TO_COME, _Cue.DOUBTED):
        return False
    *items, last_item = re.split(r"\bn?or\b" if cue is _Cue.DENIED else r"\band\b", gap)
    return bool(items) and _is_filler(last_item)


def _organs(text: str) -> list[Standing]:
    """What each organ that is named would mean for a treatment of it. An organ that only hurts does not count."""
    other_organ = rf"{words.OTHER_ORGAN}(?! {words.PAIN})"
    pattern = f"(?P<DONE>{words.PROSTATE})|(?P<UNCLEAR>{words.NEAR_THE_GLAND})|(?P<NOT_DONE>{other_organ})"
    return [Standing[str(organ.lastgroup)] for organ in re.finditer(pattern, text)]


def _without_filler(text: str) -> str:
    text = re.sub(f"{_ANY_TERM}|{words.FILLER}|{words.PROSTATE}|{words.CONJUNCTION}", " ", text)
    return re.sub(r"^[^a-z?]+", "", text)


def _is_filler(text: str) -> bool:
    return not re.search("[a-z]", _without_filler(text))


def _quote(text: str, match: re.Match[str], before: int, after: int) -> str:
    """The mention with its sentence, cut at whole words where that is long."""
    start = text[match.start() - min(before, _QUOTE_REACH) : match.start()]
    end = text[match.end() : match.end() + min(after, _QUOTE_REACH)]
    if before > _QUOTE_REACH:
        start = "..." + start.partition(" ")[2]
    if after > _QUOTE_REACH:
        end = end.rpartition(" ")[0] + "..."
    return " ".join((start + text[match.start() : match.end()] + end).split())

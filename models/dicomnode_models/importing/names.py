"""Tells from their names which images a model takes, and what its classes show."""

import re
from collections.abc import Sequence
from typing import TypeVar

from dicomnode.errors import UsageError
from dicomnode_models.importing.role import Role
from dicomnode_models.importing.source import ImportOptions
from dicomnode_prostate.outside_plan import Channel, Label

Meaning = TypeVar("Meaning", Channel, Label)

# The first match wins. PI-CAI calls the ADC "CT", so that nnU-Net normalises it over the whole data set.
_CHANNEL_NAMES = {
    Channel.ADC: r"\badc\b|apparent|^ct$",
    Channel.HIGH_B: r"\bhbv\b|\bhigh ?b|\bdwi\b(?! (b )?\d{1,3}\b)|\bb \d{4}\b|\bbval|diffusion",
    Channel.T2: r"\bt 2\b",
}
_NAMES_OF_ANY_IMAGE = r"^(|mri?|image|magnitude|zscore|nonorm|nonct|rescale to 0 1)$"
_LABEL_NAMES = {
    Label.BACKGROUND: r"background|^bg$|seminal|vesicle|^svs?$|bladder|rectum|neurovascular|^nvb$|^other$",
    Label.LESION: r"lesion|tumou?r|cancer|carcinoma|\b(cs)?pca\b|isup|gleason|grade|pi ?rads",
    Label.TRANSITION: r"transition|central|\b(tz|cz|cg|afs|afms)\b|fibromuscular|urethra|\bnon (pz|peripheral)",
    Label.PERIPHERAL: r"peripheral|\bpz\b",
    Label.GLAND: r"prostate|gland|\bwg\b",
}
_GLAND_LABELS = {Label.GLAND, Label.PERIPHERAL, Label.TRANSITION}


def _words(name: str) -> str:
    return " ".join(re.findall(r"[a-z]+|\d+", name.lower()))


def _meaning(name: str, patterns: dict[Meaning, str]) -> Meaning | None:
    return next((meaning for meaning, pattern in patterns.items() if re.search(pattern, _words(name))), None)


def _meanings(names: Sequence[str], patterns: dict[Meaning, str]) -> list[Meaning]:
    """Of those names that are understood."""
    meanings = [_meaning(name, patterns) for name in names]
    return [meaning for meaning in meanings if meaning is not None]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"'{name}'" for name in names) if any(names) else "no names"


def channels_of(names: Sequence[str], options: ImportOptions) -> tuple[Channel, ...]:
    """The image that each input channel takes. A name is empty where the model gives none."""
    if options.channels and len(options.channels) != len(names):
        raise UsageError(f"--channels names {len(options.channels)} images, but the model takes {len(names)}")
    names = options.channels or names
    if len(names) == 1 and re.match(_NAMES_OF_ANY_IMAGE, _words(names[0])):
        return (Channel.T2,)
    channels = _meanings(names, _CHANNEL_NAMES)
    is_of_real_ct = "ct" in map(_words, names) and Channel.T2 not in channels
    if len(set(channels)) < len(names) or is_of_real_ct:
        raise UsageError(
            f"cannot tell which images the model takes; its {len(names)} channels have {_listed(names)}. "
            "The node has t2, adc and high_b. Name the channels in order, as in --channels t2,adc,high_b"
        )
    return tuple(channels)


def labels_of(names: Sequence[str], channels: Sequence[Channel], options: ImportOptions) -> tuple[Label, ...]:
    """What each class shows, the background left out. A name is empty where the model gives none."""
    given = options.labels
    if len(given) == len(names) + 1 and _meaning(given[0], _LABEL_NAMES) is Label.BACKGROUND:
        given = given[1:]
    if given and len(given) != len(names):
        raise UsageError(f"--labels names {len(given)} classes, but the model has {len(names)} besides the background")
    labels = _meanings(given or names, _LABEL_NAMES)
    if len(labels) == len(names):
        return tuple(labels)
    if len(names) == 1 and not given:
        if options.role is Role.LESIONS or (options.role is None and Channel.HIGH_B in channels):
            return (Label.LESION,)
        if options.role is Role.GLAND or list(channels) == [Channel.T2]:
            return (Label.GLAND,)
    raise UsageError(
        f"cannot tell what the model's classes show; besides the background it has {len(names)}, with "
        f"{_listed(given or names)}. Name each, in order, as gland, peripheral, transition, lesion or other, "
        "as in --labels peripheral,transition"
    )


def role_of(labels: Sequence[Label], options: ImportOptions) -> Role:
    """Whether the model outlines the gland or finds lesions."""
    possible = []
    if _GLAND_LABELS.intersection(labels):
        possible.append(Role.GLAND)
    if Label.LESION in labels:
        possible.append(Role.LESIONS)
    if options.role in possible:
        return Role(options.role)
    if options.role or not possible:
        raise UsageError(
            f"the model has no class for {options.role or 'gland or lesions'}; its classes are {', '.join(labels)}"
        )
    if len(possible) > 1:
        raise UsageError("the model shows both the gland and lesions; choose with --as gland or --as lesions")
    return possible[0]

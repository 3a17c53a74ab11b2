"""The model cards and the licence note of a bundle, written from its own record."""

import shutil
from collections.abc import Collection
from importlib.resources import files
from pathlib import Path

from dicomnode_models.data.layouts import COLLECTION, SITE, UCSF
from dicomnode_models.evaluation.text import SECTIONS, as_rows
from dicomnode_models.recipes import ALL_FOLDS, UCNetRecipe
from dicomnode_models.record import TrainingRecord
from dicomnode_prostate.plan import Plan
from dicomnode_prostate.settings import RULES

SECTIONS_OF = {
    "locator": (),
    "gland": ("outlines",),
    "ucnet": ("slices", "findings", "exams", "sextants"),
    "epenet": ("extension",),
}
"""The sections of `evaluate` that stand on each network's card."""

_CREDITS = {
    "PI-CAI": "PI-CAI (Saha et al. 2024, doi:10.1016/S1470-2045(24)00220-1), CC BY-NC 4.0",
    "Prostate158": "Prostate158 (Adams et al. 2022), public data, terms not verified",
    "PROMISE12": "PROMISE12 (Litjens et al. 2014, doi:10.1016/j.media.2013.12.002), terms not verified",
    UCSF: "UCSF-ProstateMR (doi:10.58078/C2MW2X), under the terms on which it was granted",
    SITE: "A site's own studies and biopsies",
}
_NEVER_SEEN = {
    "gland": "Glands after surgery, radiotherapy or ablation, and 3D T2 images. Only 8 whole fields of view had zones, "
    "and a person drew only 2 of those.",
    "ucnet": "Diffusion from any scanner but Siemens, an endorectal coil, a treated gland, a sextant biopsy, "
    "and contrast images. It saw only 3 real cancers in 3D. Its probabilities were calibrated on slices that a "
    "radiologist had found suspicious, and not on whole exams.",
    "epenet": "A single label of extension, or any histology. It saw only 3 real cancers with a real ADC map.",
}
_INPUTS = {
    "contrast": "The high-b image loses its noise floor and any strong coil gradient, and is converted to b=1400. "
    "It, the ADC and the T2 are each divided by their median in the gland, which leaves out any very large cancer. "
    "The gland and zone masks are channels too.",
    "physical": "The ADC keeps its units, the T2 is divided by its median in the gland, and the high-b image is "
    "converted to b=1400 and given as two contrasts.",
    "paper": "Each image is scaled by the paper's equation 1, and then gets a z-score over the gland.",
}


def write_cards(folder: Path, plan: Plan, record: TrainingRecord, trained: Collection[str], base: Path) -> None:
    """A network that was not trained keeps the card that it has in the base bundle."""
    for name in ("gland", "ucnet", "epenet"):
        card = f"{name}.md"
        is_trained = name in trained or (name == "gland" and "locator" in trained)
        if is_trained or not (base / card).exists():
            (folder / card).write_text(_card(name, plan, record), encoding="utf-8")
        else:
            shutil.copy(base / card, folder)
    (folder / "LICENSE.md").write_text(_licence(record), encoding="utf-8")


def _text(name: str) -> str:
    return (files("dicomnode_models") / "card_texts" / f"{name}.md").read_text(encoding="utf-8").strip()


def _card(name: str, plan: Plan, record: TrainingRecord) -> str:
    recipe = record.config.recipe(name)
    sources = record.sources[name]
    description = _text(name).format(
        recipe=recipe,
        plan=plan,
        c=plan.ucnet.lesion_calibration,
        thresholds=", ".join(f"{100 * threshold:g}%" for threshold in plan.category_thresholds[:3]),
        rule=RULES["depth"],
        **_ucnet_sentences(record.config.ucnet),
    )
    method = _text("method").format(
        folds=", ".join(str(fold) for fold in recipe.members if fold != "all") or "none",
        other_folds="" if set(ALL_FOLDS) <= set(recipe.members) else " Patients of other folds are not counted.",
        served=f"The node averages {len(plan.serving(name))} of the {len(plan.members[name])} members.",
    )
    parts = [description, "## Data", "\n".join(_credit(name, source) for source in sources), "## Figures", method]
    if len(sources) > 1:
        parts.append("It was fine-tuned, so these hold only if the earlier data shares no patient with the last.")
    parts += [_table(key, record) for key in SECTIONS_OF[name] if key in record.figures] or ["The data gave none."]
    never_seen = _NEVER_SEEN[name] if sources == [COLLECTION] else "Any scanner or patient that the data above lacks."
    return "\n\n".join([*parts, "## What it has never seen", never_seen]) + "\n"


def _ucnet_sentences(recipe: UCNetRecipe) -> dict[str, str]:
    learned = "the U-Net, with its lesion head and its grade head."
    if recipe.scales_mm:
        widths = ", ".join(f"{mm:g}" for mm in recipe.scales_mm)
        learned += (
            f" Beside it runs a scale space: a learned mix of the input channels, blurred by {widths} mm."
            " With few cancers to learn from, the scale space does most of the work."
        )
    lessons = []
    if recipe.exams_a_step:
        lessons.append(f"Whole exams teach the losses of the paper's experiment {recipe.experiment}.")
    if recipe.slices_a_step:
        lessons.append("Single slices teach a loss of our own, in which each cancer weighs the same whatever its size.")
    if not recipe.exams_a_step:
        lessons.append("The paper's losses were not used for these weights, and RegionNet is neither trained nor read.")
    sextants = "A sextant has the probability of its most probable candidate."
    if recipe.plan.sextant_calibration:
        sextants = "RegionNet, which is learned, gives each sextant its probability."
    return {
        "learned": learned,
        "input": _INPUTS[recipe.plan.normalisation],
        "supervision": " ".join(lessons),
        "sextants": sextants,
    }


def _credit(network: str, source: str) -> str:
    if source == COLLECTION:
        return _text(f"collection-{network}")
    credit = _CREDITS.get(source, f"Data supplied by whoever trained it, as {source}")
    return f"- {credit}."


def _table(key: str, record: TrainingRecord) -> str:
    rows = [(SECTIONS[key], "Value", "95% interval", "Count"), ("---",) * 4, *as_rows(record.figures[key])]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _licence(record: TrainingRecord) -> str:
    sources = {source for listed in record.sources.values() for source in listed}
    terms = "The terms of these weights are those of the data that they learned from."
    if sources & {COLLECTION, "PI-CAI"}:
        terms = (
            "These weights learned from PI-CAI's labels, so they are for **non-commercial use only**, under\n"
            "[CC BY-NC 4.0](https://creativecommons.org/licenses/by-nc/4.0/)."
        )
    return (
        f"# Terms of this model bundle\n\n{terms}\n\n"
        "The code's Apache-2.0 licence does not cover them. The cards beside this file credit the data.\n"
        "They are for research, not diagnosis, and come with no warranty.\n"
    )

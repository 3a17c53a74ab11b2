"""The model cards and the licence note of a bundle, written from its own record."""

from importlib.resources import files
from pathlib import Path

from dicomnode_models.data.layouts import COLLECTION, SITE
from dicomnode_models.evaluation.text import SECTIONS, as_rows
from dicomnode_models.record import TrainingRecord
from dicomnode_prostate.plan import Plan
from dicomnode_prostate.settings import RULES

SECTIONS_OF = {
    "locator": (),
    "gland": ("outlines",),
    "ucnet": ("slices", "findings", "exams", "sextants"),
    "epenet": ("extension",),
}

_CREDITS = {
    "PI-CAI": "PI-CAI (Saha et al. 2024, doi:10.1016/S1470-2045(24)00220-1), CC BY-NC 4.0",
    "Prostate158": "Prostate158 (Adams et al. 2022), public data, terms not verified",
    "PROMISE12": "PROMISE12 (Litjens et al. 2014, doi:10.1016/j.media.2013.12.002), terms not verified",
    SITE: "A site's own studies and biopsies",
}
_NEVER_SEEN = {
    "gland": "Glands after surgery, radiotherapy or ablation; 3D T2. Only 8 whole fields of view had zones, "
    "and only 2 of those were drawn by a person.",
    "ucnet": "Diffusion from any scanner but Siemens; an endorectal coil; treated glands; a sextant biopsy; contrast "
    "images. Only 3 real cancers were seen in 3D with diffusion, so outlining is learned mostly from simulation.",
    "epenet": "A single label of extension, or any histology. Real cancers with a real ADC map number 3.",
}


def _text(name: str) -> str:
    return (files("dicomnode_models") / "card_texts" / f"{name}.md").read_text(encoding="utf-8").strip()


def write_cards(folder: Path, plan: Plan, record: TrainingRecord) -> None:
    thresholds = ", ".join(f"{100 * threshold:g}%" for threshold in plan.category_thresholds)
    facts = {"plan": plan, "c": plan.ucnet.lesion_calibration, "thresholds": thresholds, "rule": RULES["depth"]}
    for name in ("gland", "ucnet", "epenet"):
        recipe, sources = getattr(record.config, name), record.sources[name]
        parts = [_text(name).format(recipe=recipe, **facts), "## Data"]
        parts.append("\n".join(_credit(name, source) for source in sources))
        folds = ", ".join(str(fold) for fold in recipe.members if fold != "all") or "none"
        parts += ["## Figures", _text("method").format(folds=folds)]
        if len(sources) > 1:
            parts.append("It was fine-tuned, so these hold only if the earlier data shares no patient with the last.")
        parts += [_table(key, record) for key in SECTIONS_OF[name] if key in record.figures] or ["The data gave none."]
        never_seen = (
            _NEVER_SEEN[name] if sources == [COLLECTION] else "Any scanner or patient that the data above lacks."
        )
        parts += ["## What it has never seen", never_seen]
        (folder / f"{name}.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    (folder / "LICENSE.md").write_text(_licence(record), encoding="utf-8")


def _credit(network: str, source: str) -> str:
    if source == COLLECTION:
        return _text("collection-gland" if network == "gland" else "collection-lesions")
    return f"- {_CREDITS.get(source, f'Data supplied by whoever trained it, as {source}')}."


def _table(key: str, record: TrainingRecord) -> str:
    rows = [(SECTIONS[key], "Value", "95% interval", "Count"), ("---",) * 4, *as_rows(record.figures[key])]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _licence(record: TrainingRecord) -> str:
    sources = {source for listed in record.sources.values() for source in listed}
    terms = (
        "These weights learned from PI-CAI's labels, so they are for **non-commercial use only**, under\n"
        "[CC BY-NC 4.0](https://creativecommons.org/licenses/by-nc/4.0/)."
        if sources & {COLLECTION, "PI-CAI"}
        else "The terms of these weights are those of the data that they learned from."
    )
    return (
        f"# Terms of this model bundle\n\n{terms}\n\nThe code's Apache-2.0 licence does not cover them. "
        "The cards beside "
        "this file credit the data.\nThey are for research, not diagnosis, and come with no warranty.\n"
    )

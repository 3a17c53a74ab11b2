"""The model cards and the licence note of a bundle, written from its own record."""

from pathlib import Path

from dicomnode_models.data.layouts import COLLECTION, SITE
from dicomnode_models.evaluation.text import SECTIONS, as_rows
from dicomnode_models.record import TrainingRecord
from dicomnode_prostate.analysis.extension import RULES
from dicomnode_prostate.plan import Plan

SECTIONS_OF = {
    "locator": (),
    "gland": ("outlines",),
    "ucnet": ("findings", "exams", "sextants"),
    "epenet": ("extension",),
}

_PICAI = "PI-CAI (Saha et al. 2024, doi:10.1016/S1470-2045(24)00220-1), CC BY-NC 4.0"
_PROSTATEX = "ProstateX (Litjens et al. 2017, doi:10.7937/K9TCIA.2017.MURS5CL), CC BY 3.0"
_PROMISE12 = (
    "PROMISE12 (Litjens et al. 2014, doi:10.1016/j.media.2013.12.002), public challenge data, terms not verified"
)
_PROSTATE158 = "Prostate158 (Adams et al. 2022), public data, terms not verified"
_CREDITS = {
    "PI-CAI": _PICAI,
    "Prostate158": _PROSTATE158,
    "PROMISE12": _PROMISE12,
    SITE: "A site's own studies and biopsies",
}
_COLLECTION_FOR_LESIONS = [
    f"{_PROSTATEX}: 7 whole exams, T2 crops of 57 men, single slices through 240 findings of 156 men, and lesion ADCs from 249 crops.",
    f"{_PICAI}: 1 whole exam, the lesion outlines and grades of the ProstateX exams, and 457 label maps without images.",
    "Simulation: the T2 crops get simulated diffusion, the label maps simulated images, and all get painted lesions, "
    "with real shapes and with contrasts measured on the training folds' findings. The tissue model is written by hand.",
]
_COLLECTION = {
    "gland": [
        f"{_PROSTATEX}: T2 images of 64 men, 57 of them central crops.",
        f"{_PICAI}: 1 exam, and the gland and zone masks of these exams, which published AI models made.",
        f"{_PROMISE12}: 46 exams with experts' glands. These copies store no spacing, so it was assumed.",
        f"{_PROSTATE158}: 2 exams with a radiologist's zones.",
    ],
    "ucnet": _COLLECTION_FOR_LESIONS,
    "epenet": _COLLECTION_FOR_LESIONS,
}
_NEVER_SEEN = {
    "gland": "Glands after surgery, radiotherapy or ablation; hip prostheses as a group; 3D T2; whole fields of view "
    "with zones from more than a handful of men.",
    "ucnet": "Diffusion from any scanner but Siemens; an endorectal coil; treated glands; a sextant biopsy; contrast "
    "images. Only 3 real cancers were seen in 3D with diffusion, so outlining is learned mostly from simulation.",
    "epenet": "A single label of extension, or any histology. Real cancers with a real ADC map number 3.",
}

_GLAND = """\
Two 3D residual U-Nets read the axial T2. The locator finds the gland in the whole field of view at {locator_mm} mm. The
segmenter outlines the gland and its peripheral zone at {pixel_mm} mm, on the T2's own slices. Both papers assume such a
mask, and neither gives a model for it.

- **Learned:** both networks.
- **Not learned:** keeping the largest component, filling holes, and calling the rest of the gland transition zone, which
  so includes the central zone and the anterior stroma."""

_UCNET = """\
After Rajagopal et al., "Mixed Supervision of Histopathology Improves Prostate Cancer Classification from MRI".
Experiment {recipe.experiment}, K = {plan.classes}, widths {recipe.widths}, {plan.window.pixel_mm} mm in plane.

- **Learned:** the U-Net, whose lesion head outlines lesions and whose grade head fills the regional histograms; RegionNet's
  thresholds, which give each sextant its probability (shifted from training's even odds to the findings' real ones); and the three numbers of the calibration.
- **Not learned: the contrast term.** A lesion's probability is sigmoid({c.slope:.2f} x network logit + {c.contrast_slope:.2f} x
  contrast {c.intercept:+.2f}). Both come from the brightest high-b spot within 4.5 mm of the lesion's peak, in that one slice.
  The contrast compares the spot with nearby tissue. The figures give the term alone and the network alone.
- **Not learned: the categories.** A probability gets the PI-RADS category whose published cancer rate is nearest (2, 4, 20,
  52 and 89%; Oerther et al., Prostate Cancer Prostatic Dis 2022;25:256). So 2, 3, 4 and 5 begin at {thresholds}. A sextant's
  own score can give it category 3 at most; only a lesion in it gives 4 or 5.
- {note}

## Departures from the paper

- 3D convolutions are factored into one in plane and one across slices, on the T2's own slices and not at 2.24 mm. The
  window grows with the gland.
- Normalisation is "{plan.normalisation}". "physical" keeps ADC in its units, divides T2 by its gland median, and gives high-b,
  converted to b=1400, as two contrasts against unrestricted tissue. "paper" is equation 1 with a z-score.
- Equations 5 to 8 get their missing minus sign, and Dice its factor 2. Equation 7 penalises mass above the biopsied grade,
  as the text intends. The lesion head's tanh is mapped to 0-1.
- Equation 8 also asks that the bins above the biopsy be absent, and is taken on the log of the histogram over RegionNet's
  threshold. As printed, a large bias satisfies it. Sextant probabilities are the sigmoid of that logit.
- Lesions are scored by their calibrated histogram and not by RegionNet, and without T2.
- Single slices through findings are added as supervision, and simulation is "{recipe.simulation}"."""

_EPENET = """\
After Moroianu et al., Cancers 2022, 14, 2821. Form: {recipe.architecture}, widths {recipe.widths}, {recipe.window.pixel_mm} mm
in plane. **Its output is unvalidated**: no weight and no threshold here was fitted to a label of extension.

- **Learned:** a network that gives the probability of cancer from three adjacent slices of T2 and ADC, and the landmarks
  of the Nyul standardisation.
- **Not learned:** Algorithm 1, which turns that map into extension. It takes the 26-connected components above alpha
  within 9.3 mm of the gland, and keeps those that cross the capsule and touch it for long enough.

## Departures from the paper

- The paper's rule flags 72% of men without extension. The default here needs alpha {rule.alpha}, {rule.contact_mm:g} mm of contact,
  a depth of over {rule.depth_mm:g} mm past the capsule, and a reported lesion. `extension_rule = "paper"` restores the paper's.
- Contact is the longest unbroken stretch of a traced outline in one slice, in millimetres. A length equal to the threshold
  counts, as in the paper's text.
- Without registered histology there is no CorrNet branch. With it, CorrNet projects a fixed bank of Gaussian filters,
  not VGG features.
- The indolent class holds every marked lesion that is not significant. Class balance is {recipe.class_balance} (the paper's is 1),
  and simulation is "{recipe.simulation}". The window grows with the gland."""

_METHOD = """\
Real patients, out of fold: each is judged by the member that never saw him, with a calibration fitted on other men.
The members leave out folds {folds} of 0 to 4; patients of other folds are not counted. The node averages all members.
Intervals are 95%: Wilson's for shares, else from 1,000 resamplings of patients. To repeat it:
`dicomnode evaluate DATA --out-of-fold`. docs/models.md defines each measure, and says how many variants were tried."""


def write_cards(folder: Path, plan: Plan, record: TrainingRecord) -> None:
    config = record.config
    bodies = {
        "gland": (
            "Gland and zone segmenter",
            _GLAND.format(locator_mm=plan.locator.pixel_mm, pixel_mm=plan.gland.pixel_mm),
        ),
        "ucnet": (
            "UCNet",
            _UCNET.format(
                recipe=config.ucnet,
                plan=plan.ucnet,
                c=plan.ucnet.lesion_calibration,
                thresholds=", ".join(f"{100 * threshold:g}%" for threshold in plan.category_thresholds),
                note=plan.calibration_note,
            ),
        ),
        "epenet": ("EPENet", _EPENET.format(recipe=config.epenet, rule=RULES["depth"])),
    }
    for name, (title, body) in bodies.items():
        sources = record.sources[name]
        parts = [f"# {title}", "For research, not diagnosis.", body, "## Data", _bullets(_credits(name, sources))]
        parts += ["## Figures", _METHOD.format(folds=", ".join(map(str, getattr(config, name).members)))]
        if len(sources) > 1:
            parts.append("It was fine-tuned, so these hold only if the earlier data shares no patient with the last.")
        parts += [_table(key, record) for key in SECTIONS_OF[name] if key in record.figures] or ["The data gave none."]
        never_seen = (
            _NEVER_SEEN[name] if sources == [COLLECTION] else "Whatever the data above lacks. Its owner knows best."
        )
        parts += ["## What it has never seen", never_seen]
        (folder / f"{name}.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    (folder / "LICENSE.md").write_text(_licence(record), encoding="utf-8")


def _credits(network: str, sources: list[str]) -> list[str]:
    def of(source: str) -> list[str]:
        return (
            _COLLECTION[network]
            if source == COLLECTION
            else [_CREDITS.get(source, f"The trainer's own data ({source})") + "."]
        )

    return [line for source in sources for line in of(source)]


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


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
        f"# Terms of this model bundle\n\n{terms}\n\nThe code's Apache-2.0 licence does not cover them. The cards beside "
        "this file credit the data.\nThey are for research, not diagnosis, and come with no warranty.\n"
    )

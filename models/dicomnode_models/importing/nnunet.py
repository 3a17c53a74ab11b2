"""What the two versions of nnU-Net have in common."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import AliasChoices, BaseModel, Field

from dicomnode.errors import NodeError, UsageError
from dicomnode_models.importing.source import ImportOptions
from dicomnode_prostate.outside_plan import Channel, Rescale, Spacing

# The mean ADC of a prostate is near 1,000 in the node's unit. Other units are a thousand or a million times larger.
_LOWEST_MEAN_ADC = 10.0
_ADC_UNIT_FACTORS = (1.0, 1e3, 1e6)


class Intensities(BaseModel):
    """One channel's statistics over the labelled voxels of the training set."""

    mean: float
    deviation: float = Field(validation_alias=AliasChoices("std", "sd"))
    percentile_00_5: float
    percentile_99_5: float

    def as_ct_normalisation(self, channel: int, foreground_only: bool = False) -> Rescale:
        """nnU-Net's normalisation for images with physical units."""
        return Rescale(
            channels=(channel,),
            lowest=self.percentile_00_5,
            highest=self.percentile_99_5,
            subtract=self.mean,
            divide=max(self.deviation, 1e-8),
            foreground_only=foreground_only,
        )


def to_training_units(channels: Sequence[Channel], intensities: dict[int, Intensities]) -> list[Rescale]:
    """A step that puts the ADC into the unit that the model was trained on, where that is not the node's."""
    if Channel.ADC not in channels or channels.index(Channel.ADC) not in intensities:
        return []
    index = channels.index(Channel.ADC)
    factor = next((factor for factor in _ADC_UNIT_FACTORS if intensities[index].mean * factor >= _LOWEST_MEAN_ADC), 1)
    return [Rescale(channels=(index,), divide=factor)] if factor > 1 else []


def array_axes(orientation: str, transpose_forward: Sequence[int]) -> str:
    """nnU-Net reads a file as (z, y, x), and then transposes it."""
    return "".join(orientation[::-1][axis] for axis in transpose_forward)


def target_spacing(spacing_mm: Sequence[float], patch_size: Sequence[int]) -> Spacing:
    """A 2D model keeps the image's own slices."""
    if len(patch_size) == 2:
        return None, spacing_mm[-2], spacing_mm[-1]
    return spacing_mm[-3], spacing_mm[-2], spacing_mm[-1]


def find_checkpoints(folder: Path, usual_names: Sequence[str], options: ImportOptions) -> dict[str, Path]:
    """The checkpoint of each fold, by the fold's folder. As in nnU-Net, `fold_all` is not mixed with the others."""
    names = [options.checkpoint] if options.checkpoint else usual_names
    for name in names:
        found = {path.parent.name: path for path in sorted(folder.glob(f"fold_*/{name}"))}
        if found:
            break
    else:
        raise NodeError(f"{folder} has no trained fold: no fold_* folder holds {' or '.join(names)}")
    folds = [f"fold_{fold.removeprefix('fold_')}" for fold in options.folds]
    folds = folds or [fold for fold in found if fold != "fold_all"] or ["fold_all"]
    for fold in folds:
        if fold not in found:
            raise UsageError(f"--fold: {folder / fold / name} is missing")
    return {fold: found[fold] for fold in folds}


def is_from_pi_cai(channel_names: Sequence[str]) -> bool:
    """Whether the channels have the names that PI-CAI's `picai_prep` gives them."""
    return list(channel_names) in (["T2W", "CT", "HBV"], ["T2W", "ADC", "HBV"])


def diffusion_order(channel_names: Sequence[str]) -> Literal[1, 3]:
    """`picai_prep` puts diffusion on the T2's voxels by a cubic spline. Most other tools do it linearly."""
    return 3 if is_from_pi_cai(channel_names) else 1

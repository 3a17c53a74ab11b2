"""From a recipe to its network."""

from torch import nn

from dicomnode_models.networks.corrnet import CorrNet
from dicomnode_models.networks.epenet import CorrSigNIA, UNetEPE
from dicomnode_models.networks.ucnet import UCNet
from dicomnode_models.networks.unet import ResidualUNet
from dicomnode_models.recipes import EPENetRecipe, GlandRecipe, UCNetRecipe

_CORRNET_DIMENSIONS = 5


def build_network(recipe: GlandRecipe | UCNetRecipe | EPENetRecipe) -> nn.Module:
    if isinstance(recipe, GlandRecipe):
        # Its outputs are the logits of gland, and of peripheral zone given gland.
        return ResidualUNet(1, 2, recipe.widths, recipe.reaches)
    if isinstance(recipe, UCNetRecipe):
        return UCNet(recipe.plan, recipe.widths)
    if recipe.architecture == "unet":
        return UNetEPE(recipe.widths)
    return CorrSigNIA(recipe.widths, CorrNet(_CORRNET_DIMENSIONS) if recipe.architecture == "three-branch" else None)

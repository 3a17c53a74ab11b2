"""From a recipe to its network."""

from torch import nn

from dicomnode_models.networks.corrnet import CorrNet
from dicomnode_models.networks.epenet import CorrSigNIA, UNetEPE
from dicomnode_models.networks.ucnet import UCNet
from dicomnode_models.networks.unet import ResidualUNet, StridedUNet
from dicomnode_models.recipes import AnyRecipe, EPENetRecipe, GlandRecipe, UCNetRecipe

_CORRNET_DIMENSIONS = 5


def build_gland_network(recipe: GlandRecipe) -> ResidualUNet:
    """Its outputs are the logits of gland, and of peripheral zone given gland."""
    architecture = StridedUNet if recipe.strided else ResidualUNet
    return architecture(1, 2, recipe.widths, recipe.reaches)


def build_ucnet(recipe: UCNetRecipe) -> UCNet:
    return UCNet(recipe.plan, recipe.widths, recipe.scales_mm)


def build_epenet(recipe: EPENetRecipe) -> CorrSigNIA | UNetEPE:
    if recipe.architecture == "unet":
        return UNetEPE(recipe.widths)
    corrnet = CorrNet(_CORRNET_DIMENSIONS) if recipe.architecture == "three-branch" else None
    return CorrSigNIA(recipe.widths, corrnet)


def build_network(recipe: AnyRecipe) -> nn.Module:
    """The network of any recipe, with fresh weights."""
    if isinstance(recipe, GlandRecipe):
        return build_gland_network(recipe)
    if isinstance(recipe, UCNetRecipe):
        return build_ucnet(recipe)
    return build_epenet(recipe)

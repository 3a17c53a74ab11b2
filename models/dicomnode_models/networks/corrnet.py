"""CorrNet: a projection of MRI features that correlates with registered histology. Using it needs MRI alone."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_SCALES_PIXELS = (0.7, 1.4, 2.8)
_RADIUS = 6
_CORRELATION_WEIGHT = 2.0
FEATURES_PER_IMAGE = 4 * len(_SCALES_PIXELS)


def _filter_bank() -> Tensor:
    """A Gaussian, its two first derivatives and its Laplacian, at each scale."""
    places = torch.arange(-_RADIUS, _RADIUS + 1.0)
    filters = []
    for sigma in _SCALES_PIXELS:
        down, across = torch.meshgrid(places / sigma, places / sigma, indexing="ij")
        bell = torch.exp(-(down**2 + across**2) / 2)
        bell = bell / bell.sum()
        filters += [bell, bell * down, bell * across, bell * (down**2 + across**2 - 2)]
    return torch.stack(filters)[:, None]


def correlation(first: Tensor, second: Tensor) -> Tensor:
    """Pearson's r of each column of two (samples, columns) matrices."""
    return functional.cosine_similarity(first - first.mean(0), second - second.mean(0), dim=0)


class CorrNet(nn.Module):
    """Two linear projections of fixed filters, one of MRI and one of histology, with a shared decoder."""

    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.bank = nn.Buffer(_filter_bank(), persistent=False)
        self.from_mri = nn.Linear(2 * FEATURES_PER_IMAGE, dimensions)
        self.from_histology = nn.Linear(3 * FEATURES_PER_IMAGE, dimensions, bias=False)
        self.decoder = nn.Linear(dimensions, 5 * FEATURES_PER_IMAGE)

    def features(self, images: Tensor) -> Tensor:
        """(slices, images, rows, columns) to (slices, rows, columns, features)."""
        count = images.shape[1]
        return functional.conv2d(images, self.bank.repeat(count, 1, 1, 1), padding=_RADIUS, groups=count).movedim(1, -1)

    def forward(self, mri: Tensor) -> Tensor:
        projected: Tensor = self.from_mri(self.features(mri))
        return projected.movedim(-1, 1)

    def loss(self, mri_features: Tensor, histology_features: Tensor) -> Tensor:
        """Both views are rebuilt from either and from both, and their two projections correlate."""
        from_mri = self.from_mri(mri_features)
        from_histology = self.from_histology(histology_features)
        both = torch.cat([mri_features, histology_features], dim=1)
        hidden = (from_mri + from_histology, from_mri, from_histology + self.from_mri.bias)
        rebuilt = torch.stack([functional.mse_loss(self.decoder(code).float(), both) for code in hidden]).sum()
        return rebuilt - _CORRELATION_WEIGHT * correlation(from_mri.float(), from_histology.float()).mean()

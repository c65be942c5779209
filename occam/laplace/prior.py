"""The Gaussian prior on a model's weights, which are held in one flat vector of length p."""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from occam.laplace.lockstep import upload

INTERCEPT_PRECISION = 0.1
"""It is wide enough for any balance of classes, and the same for every candidate."""

Weights = Float[Tensor, " p"]
WeightVectors = Float[Tensor, "k p"]


@dataclass(frozen=True, eq=False)
class GaussianPrior:
    """w ~ N(mean, D^-1), where D is diagonal and has one precision for each group of weights."""

    precisions: Float[Tensor, " groups"]
    sizes: tuple[int, ...] | None = None
    """How many consecutive weights each group has. By default each weight is a group."""
    fixed: Bool[Tensor, " groups"] | None = None
    """The groups, such as intercepts, that keep their precision when the prior is scaled."""
    mean: Weights | None = None
    """It is zero by default."""

    def diagonal(self, like: Tensor) -> Weights:
        """Return the precision of every weight, in the dtype and on the device of `like`."""
        precisions = upload(self.precisions, like)
        if self.sizes is None:
            return precisions
        pairs = zip(precisions, self.sizes, strict=True)
        return torch.cat([precision.expand(size) for precision, size in pairs])

    def departure(self, weights: Weights) -> Weights:
        """Return the weights less the prior's mean."""
        return weights if self.mean is None else weights - self.mean

    def scaled(self, strength: float) -> "GaussianPrior":
        """Return the prior with every precision that is not `fixed` multiplied by `strength`."""
        precisions = strength * self.precisions
        if self.fixed is not None:
            precisions = torch.where(self.fixed, self.precisions, precisions)
        return replace(self, precisions=precisions)

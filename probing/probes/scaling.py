"""The centring and scaling of raw vectors, all from one pass over them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from occam.laplace.matmul import large_empty
from probing.kernels import Floats
from probing.spec import Scale

_CHUNK_ELEMENTS = 2**16  # in float64 these stay in the processor's cache
_STORED_ELEMENTS, _CARD_ELEMENTS = 2**15, 2**24


@dataclass(frozen=True, eq=False)
class Moments:
    """The range, the mean and the variance of each dimension of some vectors."""

    low: Floats
    high: Floats
    mean: Floats
    size: float
    variance: Floats
    """In units of `size` squared, so that it neither overflows nor vanishes."""

    @classmethod
    def of(cls, vectors: NDArray[Any]) -> Self:
        """Return the moments. A constant dimension has a variance of exactly zero."""
        low, high = vectors.min(0).astype(np.float64), vectors.max(0).astype(np.float64)
        origin = vectors[0].astype(np.float64)
        size = float(max((high - origin).max(), (origin - low).max())) or 1.0
        total, squares = np.zeros(len(origin)), np.zeros(len(origin))
        for rows in _chunks(vectors):
            x = vectors[rows].astype(np.float64)
            x -= origin
            if vectors.dtype.itemsize > 4:  # the square of a float32 always fits a float64
                x /= size
            total += x.sum(0)
            squares += np.einsum("nd,nd->d", x, x)
        unit = 1.0 if vectors.dtype.itemsize > 4 else size
        mean = total / unit / len(vectors)
        variance = np.maximum(squares / unit**2 / len(vectors) - mean**2, 0)
        return cls(low, high, origin + size * mean, size, variance)

    @property
    def varies(self) -> bool:
        """Whether any two rows differ."""
        return bool((self.low < self.high).any())

    @property
    def variance_ratio(self) -> float:
        """The variance of the widest dimension over that of a typical one."""
        return self.variance.max() / self._typical if self.variance.any() else 1.0

    @property
    def imbalance(self) -> float:
        """The same, or the mean squared mean over that variance, if that is more."""
        if not self.variance.any():
            return 1.0
        return max(self.variance_ratio, np.square(self.mean / self.size).mean() / self._typical)

    @property
    def largest(self) -> float:
        """The size of the largest entry."""
        return float(max(self.high.max(), -self.low.min()))

    def under(self, scaling: "VectorScaling") -> "Moments":
        """Return the moments of the scaled vectors."""
        low, high, mean = scaling(np.stack([self.low, self.high, self.mean]))
        most = float(scaling.factor.max()) or 1.0
        variance = self.variance * (scaling.factor / most) ** 2
        return Moments(low, high, mean, self.size * most, variance)

    @property
    def _typical(self) -> float:
        """The median variance of the dimensions that vary."""
        return float(np.quantile(self.variance[self.variance > 0], 0.5, method="lower"))


@dataclass(frozen=True, eq=False)
class VectorScaling:
    """(vectors - centre) * factor, with an entry of each for every dimension."""

    centre: Floats
    factor: Floats

    @classmethod
    def learn(cls, moments: Moments, scale: Scale) -> Self:
        """Return the scaling that centres, and divides by one number for a mean squared norm of 1.

        The evidence then ignores shift, scale and rotation. `per-dimension` standardises each
        dimension first. Under any scale, rows that are all equal become zeros: they say nothing.
        """
        variance = moments.variance
        zeros, ones = np.zeros(len(variance)), np.ones(len(variance))
        if not moments.varies:
            return cls(zeros, zeros)
        if scale == "none":
            return cls(zeros, ones)
        factor = np.where(variance > 0, variance, 1) ** -0.5 if scale == "per-dimension" else ones
        return cls(moments.mean, factor / np.sqrt(variance @ factor**2) / moments.size)

    def __call__(self, vectors: NDArray[Any]) -> Floats:
        """Return the vectors scaled, in float64."""
        x: Floats = vectors - self.centre
        x *= self.factor
        return x

    def stored(self, vectors: NDArray[Any], dtype: torch.dtype, device: torch.device) -> Tensor:
        """Return the same on a device, laid out for a fit: with the longer side contiguous.

        A card does the arithmetic itself, which would take the host longer than the card's fit.
        """
        count, width = vectors.shape
        found = large_empty(torch.empty(sorted(vectors.shape), dtype=dtype, device=device))
        found = found.T if count > width else found
        centre, factor = (torch.tensor(it, device=device) for it in (self.centre, self.factor))
        exact = np.float32 if np.can_cast(vectors.dtype, np.float32) else np.float64
        for rows in _chunks(vectors, _STORED_ELEMENTS if found.is_cpu else _CARD_ELEMENTS):
            part = torch.from_numpy(np.require(vectors[rows], exact, ("C", "W", "E"))).to(device)
            found[rows] = part.to(torch.float64, copy=True).sub_(centre).mul_(factor)
        return found

    def times(self, share: float) -> "VectorScaling":
        """Return the scaling whose results are `share` times as large."""
        return VectorScaling(self.centre, share * self.factor)


def _chunks(vectors: NDArray[Any], elements: int = _CHUNK_ELEMENTS) -> list[slice]:
    size = max(1, elements // vectors.shape[1])
    return [slice(start, start + size) for start in range(0, len(vectors), size)]

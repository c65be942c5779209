"""Putting representations on one footing before a probe reads them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from probing.spec import Scale


def normalise(vectors: NDArray[Any], scale: Scale) -> NDArray[np.float64]:
    """Centre, and divide by one number so that the mean squared norm is 1.

    Evidence then ignores shift, scale and rotation. `per-dimension` standardises each dimension
    first. Under any scale, rows that are all equal become zeros: they say nothing of the labels.
    """
    x = vectors.astype(np.float64)
    varies = x.min(0) < x.max(0)
    if not varies.any():
        return np.zeros_like(x)
    if scale == "none":
        return x
    x -= x[0].copy()  # makes a constant dimension exactly zero, which its mean would not
    x /= np.abs(x).max()  # so that squares neither overflow nor vanish
    x -= x.mean(0)
    if scale == "per-dimension":
        spread = x.std(0)
        x /= np.where(spread > 0, spread, 1)
    x *= np.sqrt(len(x)) / np.linalg.norm(x)
    return x


def imbalance(x: Tensor) -> float:
    """The variance of the largest dimension, or the squared mean, over a typical dimension's."""
    mean = x.mean(0)
    variances = (x - mean).square_().mean(0)
    if not variances.any():
        return 1.0
    largest = max(float(variances.max()), float(mean.square().mean()))
    return largest / float(variances[variances > 0].median())

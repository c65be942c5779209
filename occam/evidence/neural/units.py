"""What both kinds of network share: the GELU unit, and the update of a prior's scale."""

import math

import torch
from torch import Tensor


def gelu(summed: Tensor) -> tuple[Tensor, Tensor]:
    """z Phi(z), and its derivative."""
    below = torch.special.ndtr(summed)
    return summed * below, below + summed * _bell(summed)


def gelu_bend(summed: Tensor) -> Tensor:
    """The second derivative."""
    return (2 - summed.square()) * _bell(summed)


def tuned_variance(variance: Tensor, length: Tensor, effective: Tensor, typical: float) -> Tensor:
    """MacKay's update of prior variances, under the hyperprior of `ard.scales.Scales`.

    `length` is a group's squared distance from the prior's centre, and `effective` its number of
    well-determined weights. With t = scale / typical, the log hyperprior has the slope
    2 - 3 t^2 / (1 + t^2) in the log scale, and the evidence length / variance - effective.
    """
    return (length + 2 * variance) / (effective + 3 * variance / (variance + typical**2))


def _bell(summed: Tensor) -> Tensor:
    return torch.exp(-0.5 * summed.square()) / math.sqrt(math.tau)

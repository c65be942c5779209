"""A cheap test of where a non-linear probe is worth its cost.

The one-hot labels are regressed on a representation by two Gaussian processes, with a linear and
with a radial kernel. Their evidences are in closed form, and the radial one sees structure that
no linear probe does. The figures choose layers; they are never reported as evidence.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from occam.evidence.search import Trial, maximise
from probing.probes import ProbeTask, build_problem

PICKS = 3
_MAX_EXAMPLES = 1500  # a Cholesky factor of this size takes a few hundredths of a second
_LOG_NOISE_RANGE = (math.log(1e-2), math.log(1e3))


@dataclass(frozen=True)
class Screening:
    linear: float
    radial: float


def screen(task: ProbeTask) -> Screening:
    scale = "global" if task.scale == "none" else task.scale  # the radial kernel's width is fixed
    problem = build_problem(replace(task, scale=scale))
    order = np.random.default_rng(task.seed).permutation(len(problem.y))[:_MAX_EXAMPLES]
    rows = torch.tensor(order, device=problem.x.device)
    x, y = problem.x[rows].float(), problem.y[rows]
    targets = (y[:, None] if y.is_floating_point() else torch.nn.functional.one_hot(y)).float()
    targets -= targets.mean(0)
    gram = x @ x.T
    squared_distances = gram.diagonal() + gram.diagonal()[:, None] - 2 * gram
    return Screening(_evidence(gram, targets), _evidence((-squared_distances).exp(), targets))


def pick(linear_evidence: Sequence[float], screenings: Sequence[Screening]) -> list[int]:
    """The best layer for a linear probe, the one that gains most by bending, then the best bent."""
    indices = range(len(screenings))
    best_linear = max(indices, key=lambda index: linear_evidence[index])
    most_gain = max(indices, key=lambda index: screenings[index].radial - screenings[index].linear)
    best_radial = sorted(indices, key=lambda index: -screenings[index].radial)
    return sorted(list(dict.fromkeys([best_linear, most_gain, *best_radial]))[:PICKS])


def _evidence(kernel: Float[Tensor, "n n"], targets: Float[Tensor, "n c"]) -> float:
    """Per target and up to a constant, at the best noise, with the overall scale profiled out."""
    count = len(kernel)

    def at(log_noise: float) -> Trial:
        covariance = kernel.clone()
        covariance.diagonal().add_(math.exp(log_noise))
        factor = torch.linalg.cholesky(covariance)
        misfit = float(torch.linalg.solve_triangular(factor, targets, upper=False).square().sum())
        return Trial(-count / 2 * math.log(misfit + 1e-12) - float(factor.diagonal().log().sum()))

    return maximise(at, *_LOG_NOISE_RANGE, step=2.3, tolerance=1.0).value

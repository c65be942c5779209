"""The evidence of a lookup table: each group has its own class probabilities.

Under a symmetric Dirichlet prior this has a closed form. The same model as a one-hot Laplace
probe comes out far too low, since most groups hold too few examples for a Gaussian posterior.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from occam.evidence.search import Trial, maximise

Codes = NDArray[np.int64]

_LOG_RANGE = math.log(1e6)  # of the concentration, on either side of 1


@dataclass(frozen=True)
class Lookup:
    log_evidence: float
    fit: float
    """At the posterior mean, which is the mode of the logits."""
    concentration: float
    """Prior count of each class."""
    converged: bool
    at_edge: bool


def fit_lookup(groups: Codes, labels: Codes) -> Lookup:
    """Tune the concentration. Groups and labels are numbered from 0."""
    classes = int(labels.max()) + 1
    cells = np.unique(groups * classes + labels, return_counts=True)[1]
    totals = np.bincount(groups)

    def log_evidence(log_concentration: float) -> Trial:
        a = math.exp(log_concentration)
        gained = (gammaln(cells + a) - gammaln(a)).sum()
        return Trial(float(gained - (gammaln(totals + classes * a) - gammaln(classes * a)).sum()))

    best = maximise(log_evidence, -_LOG_RANGE, _LOG_RANGE, step=0.5, tolerance=2e-3)
    concentration = math.exp(best.position)
    everything = np.ones(len(labels), dtype=bool)
    fit = float(_log_predictive(groups, labels, everything, concentration).sum())
    at_edge = abs(best.position) >= _LOG_RANGE
    return Lookup(best.value, max(fit, best.value), concentration, best.converged, at_edge)


def held_out_lookup(
    groups: Codes, labels: Codes, folds: Codes, concentration: float
) -> NDArray[np.float64]:
    """Each example's log probability given the other folds."""
    scores = np.empty(len(labels))
    for fold in np.unique(folds):
        seen = folds != fold
        scores[~seen] = _log_predictive(groups, labels, seen, concentration)[~seen]
    return scores


def _log_predictive(
    groups: Codes, labels: Codes, seen: NDArray[np.bool_], concentration: float
) -> NDArray[np.float64]:
    classes = int(labels.max()) + 1
    cells = np.unique(groups * classes + labels, return_inverse=True)[1]
    alike, total = np.bincount(cells, seen)[cells], np.bincount(groups, seen)[groups]
    return np.log((alike + concentration) / (total + classes * concentration), dtype=np.float64)

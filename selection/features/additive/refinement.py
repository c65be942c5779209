"""Finer curves for the selected columns of a wide table.

While every column has a curve, each can afford only a few cosines. Once most are dropped, the rest
can afford more. A finer curve has the same prior, cut off later, so its evidence stays comparable
with that of the other columns. It is built only where the residuals follow the new cosines.
"""

import numpy as np

from occam.subsets.block_design import CHUNK_ROWS, Array, Subset
from selection.features.additive.term_space import TermSpace
from selection.features.additive.terms import MainTerm, SmoothCurve, waves_for

SIGNALS = np.array([1.0, 4.0, 16.0, 64.0])[
    :, None
]  # squared z-scores that a missed cosine may have
WORTH_A_FIT = 3.0  # nats. The screen decides only what is offered; the evidence does the smoothing


def finer_terms(space: TermSpace, subset: Subset, residuals: Array) -> dict[int, MainTerm]:
    """Return a finer term for each curve of `subset` that needs one, by its place."""
    problem, features = space.problem, space.problem.features
    curves = {
        at: part
        for at in sorted(subset)
        if at < len(space.mains) and isinstance(part := space.mains[at].parts[0], SmoothCurve)
    }
    waves, found = waves_for(problem.n, len(curves), problem.target.unordered_classes), {}
    for at, coarse in curves.items():
        if coarse.waves < (fine := min(waves, 2 * len(coarse.knots))):
            ranks = coarse.rank(values := space.data[features[at].name])
            orders = np.arange(coarse.waves + 2, fine + 2, dtype=np.float64)
            if _missed(np.where(np.isnan(values), np.nan, ranks), residuals, orders) > WORTH_A_FIT:
                found[at] = MainTerm.fit(features[at], waves)
    return found


def _missed(ranks: Array, residuals: Array, orders: Array) -> float:
    """Return the best log Bayes factor for the first few of the cosines of these `orders`.

    One with the z-score z and the prior signal s adds (z^2 s / (1 + s) - log(1 + s)) / 2.
    """
    scores = np.zeros((len(orders), len(residuals)))
    for start in range(0, len(ranks), CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        angles = np.outer(np.pi * orders, ranks[rows]).astype(np.float32)  # far quicker cosines
        scores += np.nan_to_num(np.cos(angles), copy=False) @ residuals[:, rows].T
    variances = np.maximum((residuals**2).sum(axis=1) / 2, np.finfo(float).tiny)
    squares = (scores**2 / variances).sum(axis=1)
    each = squares * SIGNALS / (1 + SIGNALS) - len(residuals) * np.log1p(SIGNALS)
    return float(each.cumsum(axis=1).max() / 2)

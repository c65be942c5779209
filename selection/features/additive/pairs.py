"""Screening all pairs of features against a model's residuals, main effects or none."""

import numpy as np

from occam import limits
from occam.evidence.ard import Design, Gaussian
from occam.evidence.ard.design import Indices, Subset
from selection.features.additive.space import Space
from selection.features.additive.terms import Main, Pair, block_of, factor_of
from selection.features.family import Array

ROUNDS = 2  # a strong pair hides weaker ones until it is fitted
SPARE_PAIRS = 4  # put on trial in each round, beyond the number that may be kept
SCREEN_WAVES = 1
SCREEN_SIGNAL = 30.0  # the squared z-score of the interactions that the screen is tuned to


def with_pairs(space: Space, smooth: bool) -> Space:
    """`space` with the pairs that pay their way, and a few runners-up if there is room."""
    features = space.problem.features
    coarse = [factor_of(feature, smooth, SCREEN_WAVES) for feature in features]
    untried = np.triu(np.ones((len(features), len(features)), np.bool_), 1)
    best = space.climb()
    for _ in range(ROUNDS):
        scores = _screen(space, best, coarse)[untried]
        places = np.argsort(-scores)[: space.problem.interactions + SPARE_PAIRS]
        found = np.transpose(np.nonzero(untried))[places]
        untried[found[:, 0], found[:, 1]] = False
        factors = {at: factor_of(features[at], smooth) for at in np.unique(found)}
        pairs = [Pair.fit(factors[first], factors[second], space.data) for first, second in found]
        space = Space(space.problem, space.mains, [*space.pairs, *pairs], best)
        before, best = best, space.climb()
        if best == before or not untried.any():
            break
    return _shortlisted(space, best)


def _shortlisted(space: Space, best: Subset) -> Space:
    """No more pairs than may be kept, so that none is doubted merely for want of a place."""
    count = len(space.mains)
    kept = [at for at in sorted(best) if at >= count]
    rest = [at for at in range(count, len(space.terms)) if at not in best]
    room = min(space.problem.interactions - len(kept), SPARE_PAIRS)
    runners_up = [rest[place] for place in np.argsort(-space.subsets.scan(best, rest))[:room]]
    pairs = [space.pairs[at - count] for at in (*kept, *runners_up)]
    start = best.difference(kept).union(range(count, count + len(kept)))
    return Space(space.problem, space.mains, pairs, start)


def _screen(space: Space, best: Subset, factors: list[Main]) -> Array:
    """For each pair, a log Bayes factor from the score tests of its products, as if independent."""
    blocks = [block_of(factor, space.data) for factor in factors]
    design = Design(blocks, space.problem.n, held_bytes=0)
    limits.dense_matrix().check(4 * 8 * design.width**2, "The screen of --interactions")
    shares = np.concatenate([block.shapes.mean(axis=0) / _total(block.shapes) for block in blocks])
    signal = SCREEN_SIGNAL * np.outer(shares, shares)
    evidence = np.zeros_like(signal)
    for residual in _residuals(space, best):
        score, variance = np.zeros_like(signal), np.full_like(signal, np.finfo(float).tiny)
        for rows, columns in design.chunks(range(len(blocks))):
            weighted = columns[1:] * residual[rows]
            score += weighted @ columns[1:].T
            variance += weighted**2 @ (columns[1:] ** 2).T
        evidence += score**2 / variance * signal / (1 + signal) - np.log1p(signal)
    starts: Indices = np.array([span[0] - 1 for span in design.spans])
    return np.add.reduceat(np.add.reduceat(evidence, starts, axis=0), starts, axis=1) / 2


def _total(shapes: Array) -> float:
    return float(shapes.mean(axis=0).sum())


def _residuals(space: Space, best: Subset) -> Array:
    """The gradient of each row's log density: outputs x rows."""
    likelihood, mode = space.subsets.likelihood, space.subsets.mode(best)
    parts = []
    for rows, columns in space.subsets.design.chunks(mode.blocks):
        latent = mode.weights.reshape(len(columns), -1).T @ columns
        if isinstance(likelihood, Gaussian):
            parts.append(likelihood.standard[rows] - latent)
        else:
            parts.append(likelihood.density_and_slope(latent, rows)[1])
    return np.concatenate(parts, axis=1)

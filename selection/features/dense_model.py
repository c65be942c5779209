"""The dense model, in which every column matters a little, and its weight in predictions.

The prior over subsets expects a few columns to do all the work. Where many share it, as measures of
one organ or the genes of one pathway do, no subset predicts as well as all columns under one prior.
So that model is fitted too: a pooled term and, if it pays, one joint term over all columns. Nothing
in it is searched for, so its evidence has only two scales to pay for.

Neither model is true, and Bayes' rule would give all the weight to whichever is less wrong.
Stacking (Yao and others, 2018) finds the mixture that predicts left-out rows best. But those rows
helped to choose the best subset, and would flatter it. So they only say how the two models differ
from row to row, and the evidence, which has paid for the search, says how they differ in sum.
"""

import math
from dataclasses import dataclass

import numpy as np

from occam import limits
from occam.subsets.block_design import Array, Subset
from selection.features.additive.joint_term import (
    CENTRING_ROWS,
    Axis,
    JointInput,
    JointTerm,
    axis_of,
)
from selection.features.additive.pooled_term import PooledTerm
from selection.features.additive.predictor import AdditiveModel
from selection.features.additive.term_space import TermSpace

WORK = 1.2e9  # rows x weights^2 of either term
MOST_WEIGHTS = 500  # of either term, so that their covariance takes at most 8 MB
LEAST_COMPONENTS = 50  # a table too long for so many leaves little doubt about its columns
STORED_LOADINGS = 2**20  # they are text
KNOTS = 33  # of a number's axis, of which a wide table stores thousands
JOINT_COLUMNS = 64  # in more dimensions, a smooth function is all but a sum of lines
LANDMARKS, LEAST_LANDMARKS = 256, 48
WORTHWHILE = 0.5  # nats that the mixture must gain, or it would ask for every column in vain
BEATEN = 2.0  # standard errors behind, at which it would only insure against a few stray rows
MOST_SHARE = 0.9  # the subsets keep the rest, for the rows on which the dense model goes wrong
SHARES = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class DenseModel:
    """The model of all columns, weighed against the subsets."""

    model: AdditiveModel
    log_bayes_factor: float
    """Against all subsets together."""
    share: float
    """Its weight in the average."""


def dense_model(space: TermSpace, top: Subset, to_all: float) -> DenseModel | None:
    """Return the dense model, unless it is beaten, adds next to nothing or costs too much.

    `top` is the most probable subset, and `to_all` turns its log evidence into that of them all.
    """
    if (terms := _terms(space)) is None:
        return None
    offered, at = space.with_pairs([*space.pairs, *terms], frozenset()), len(space.terms)
    subsets = offered.subsets
    subsets.fit_from(space.subsets.fit(top).settings)
    subsets.retune(top)
    subset: Subset = frozenset({at})
    if len(terms) > 1 and subsets.scan(subset, [at + 1])[0] > 0:
        subsets.fit(subset | {at + 1}, subset)
        subset |= {at + 1}
    gain = subsets.fit(subset).log_evidence - subsets.fit(top).log_evidence - to_all
    gains = subsets.leave_one_out(subset) - subsets.leave_one_out(top)
    share, worth = stacking(gains, gain)
    is_beaten = gain < -BEATEN * float(gains.std()) * math.sqrt(len(gains))
    if is_beaten or worth <= (WORTHWHILE if top else 0.0):
        return None
    return DenseModel(offered.model(subset), gain, min(share, MOST_SHARE))


def stacking(gains: Array, total: float) -> tuple[float, float]:
    """Return the weight w that maximises the sum of log(w exp(d) + 1 - w), and that sum.

    The d are one model's `gains` in log density over another, by row, shifted to sum to `total`.
    """
    gains = gains + (total - gains.sum()) / len(gains)
    with np.errstate(divide="ignore"):
        scores = [np.logaddexp(np.log(it) + gains, np.log1p(-it)).sum() for it in SHARES]
    return float(SHARES[np.argmax(scores)]), float(max(scores))


def _terms(space: TermSpace) -> list[PooledTerm | JointTerm] | None:
    """Return the pooled term and any joint one, as large as the budgets allow."""
    problem, count = space.problem, len(space.mains)
    room = math.sqrt(limits.dense_matrix().value / 8) / 2 - 1
    weights = min(MOST_WEIGHTS, math.sqrt(problem.effort * WORK / problem.n), room)
    most = min(int(weights) // space.subsets.likelihood.outputs, STORED_LOADINGS // max(count, 1))
    if count < 2 or problem.max_features or most < min(count, problem.n, LEAST_COMPONENTS):
        return None
    axes = [axis_of(each, KNOTS) for each in problem.features]
    pooled = PooledTerm.fit(axes, space.data, most)
    if not problem.interactions or count > JOINT_COLUMNS or most < LEAST_LANDMARKS:
        return [pooled]
    return [pooled, _joint_term(space, axes, min(most, LANDMARKS, problem.n))]


def _joint_term(space: TermSpace, axes: list[Axis], rank: int) -> JointTerm:
    """Return the joint term of all columns, in which two typical rows are one length scale apart.

    Its landmarks are drawn from a normal distribution like the rows', so no row is stored.
    """
    rows = slice(None, None, 1 + space.problem.n // CENTRING_ROWS)
    placed = [it.coordinates(space.data[it.feature][rows]) for it in axes]
    points = np.vstack(placed)
    values, vectors = np.linalg.eigh(np.cov(points))
    root = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
    draws = root @ np.random.default_rng(space.problem.seed).normal(size=(len(points), rank))
    landmarks = np.split(draws + points.mean(axis=1)[:, None], np.cumsum([*map(len, placed)])[:-1])
    length = math.sqrt(2 * len(axes))
    inputs = [
        JointInput(axis=axis, length=length, log_occam=0.0, landmarks=at.tolist())
        for axis, at in zip(axes, landmarks, strict=True)
    ]
    return JointTerm.fit(inputs, space.data)

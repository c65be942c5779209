"""The choice among readings of one target: as a quantity, as ordered classes or as plain ones.

Each reading gets its own columns and its own noise model, without pairs. Its evidence is the
probability of the recorded values, so a normal density counts over the width of each value's cell.
Whether weights are the rows' precisions is decided in the same way.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import gammaln

from occam import progress
from occam.subsets.block_design import Indices
from selection.dataset.records import Target
from selection.features.additive.term_space import TermSpace, main_terms
from selection.features.noise.noise_choice import choose_noise
from selection.features.noise.noise_fit import PART_PENALTY
from selection.features.problem import FeatureProblem, task_of, threads_for
from selection.features.result import TaskCandidate

MAX_ROWS = 3000  # a sample of so many tells the readings apart wherever they differ much
# No real rating has exactly proportional odds, so with enough rows plain classes always lead, at
# the price of a curve for every class. Numbers keep their order while it yields this share of the
# evidence that plain classes draw from the columns.
ORDER_SHARE = 0.8
COMMON_SHARES = 0.0, 0.05, 0.2, 0.5  # of the variance, that no weight reduces


def choose_task(
    problem: FeatureProblem, rivals: Sequence[Target], smooth: bool
) -> tuple[Target, list[TaskCandidate]]:
    """Return the best reading of the target, and all that were compared, the best first.

    The problem's own target is the usual reading, and each of `rivals` pays to depart from it.
    """
    targets = [problem.target, *rivals]
    rows = np.union1d(_sample(problem), np.unique(problem.target.values, return_index=True)[1])
    found = [_candidate(problem, it, rows, smooth, it is problem.target) for it in targets]
    totals = np.array([each.log_evidence + each.log_prior for each in found])
    order = np.argsort(-totals, kind="stable").tolist()
    leader = targets[order[0]]
    if leader.amounts and leader.unordered_classes:
        gain = totals.max() - _evidence_of_shares(leader.on(rows))
        # Without a column the two readings as classes are one model, and differ only in priors.
        needed = max((1 - ORDER_SHARE) * gain, PART_PENALTY)
        if not found[order[0]].features or totals.max() - totals[order[1]] < needed:
            order = [*order[1:], order[0]]
    gaps = (totals[order[0]] - totals).tolist()
    return targets[order[0]], [found[at].model_copy(update={"gap": gaps[at]}) for at in order]


def choose_precisions(problem: FeatureProblem, smooth: bool) -> tuple[Target, float, float] | None:
    """Return the target with its weights w as precisions, or None if even noise is as good.

    A row's variance is a share s of the mean variance, plus a part in proportion to 1 / w, as in a
    meta-analysis with random effects. The target comes with s, and with the nats that it wins by.
    """
    inverse, rows = 1 / problem.target.row_weights, _sample(problem)

    def reading(share: float) -> Target:
        return problem.target.with_precisions(1 / (share + (1 - share) * inverse / inverse.mean()))

    @cache
    def log_posterior(share: float) -> float:
        found = _candidate(problem, reading(share), rows, smooth)
        return found.log_evidence + found.log_prior

    if log_posterior(COMMON_SHARES[-1]) < log_posterior(1):  # so survey weights cost two fits
        return None
    best = max(COMMON_SHARES, key=log_posterior)
    gain = log_posterior(best) - math.log(len(COMMON_SHARES)) - log_posterior(1)
    return (reading(best), best, gain) if gain > PART_PENALTY else None


def _evidence_of_shares(target: Target) -> float:
    """Return the log evidence of classes without any column, under a flat prior on their shares."""
    counts = np.bincount(target.values, target.row_weights)
    size = len(counts)
    return float(gammaln(size) + gammaln(counts + 1).sum() - gammaln(counts.sum() + size))


def _sample(problem: FeatureProblem) -> Indices:
    """Return at most MAX_ROWS rows, in their order."""
    if problem.n <= MAX_ROWS:
        return np.arange(problem.n)
    return np.sort(np.random.default_rng(problem.seed).choice(problem.n, MAX_ROWS, replace=False))


def _candidate(
    whole: FeatureProblem, reading: Target, rows: Indices, smooth: bool, is_usual: bool = True
) -> TaskCandidate:
    """Return the evidence of some rows under one reading of the target."""
    problem = replace(
        whole.on(rows),
        target=reading.on(rows),
        interactions=0,
        groupings=tuple(replace(it, codes=it.codes[rows]) for it in whole.groupings),
        orderings=whole.orderings if len(rows) == whole.n else (),
    )
    with progress.reporting(progress.silent), threads_for(problem):
        chosen = choose_noise(TermSpace(problem, main_terms(problem, smooth)), lambda it: it)[1]
    best, target, cells = chosen.compared[0], problem.target, 0.0
    if best.distribution == "normal":
        count = problem.n if target.weights is None else target.weights.sum()
        cells = count * math.log(np.diff(np.unique(target.values)).min())
    return TaskCandidate(
        task=task_of(target, chosen.problem.noise or problem.plain_noise),
        rows=problem.n,
        log_evidence=best.log_evidence + cells,
        log_prior=best.log_prior - (0.0 if is_usual else PART_PENALTY),
        features=best.features,
    )

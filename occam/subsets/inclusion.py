"""Variable selection: the best subset, and how sure each block's place in it is.

`select_subset` searches and then samples. Its result gives inclusion probabilities and Bayes
factors.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from occam.subsets.block_design import Array, Subset
from occam.subsets.subset_evidence import SubsetScorer
from occam.subsets.subset_sampler import Draws, sample_subsets
from occam.subsets.subset_search import SubsetPosterior, SubsetPrior, stepwise_search

LEADING = 32  # subsets whose probabilities follow from their evidence, and not from their visits
NEGLIGIBLE = 1e-12  # visits that `best` keeps, however improbable a caller's choice of it is


@dataclass(frozen=True)
class BayesFactor:
    """The difference between two log evidences, split into fit and Occam term, in nats."""

    delta_fit: float
    delta_occam: float

    @property
    def log(self) -> float:
        """The log Bayes factor."""
        return self.delta_fit + self.delta_occam


@dataclass(frozen=True)
class SubsetSelection:
    """The most probable subset, with the posterior and the draws from it."""

    posterior: SubsetPosterior
    best: Subset
    draws: Draws

    @cached_property
    def probable_subsets(self) -> list[tuple[Subset, float]]:
        """The posterior as fitted subsets with probabilities that sum to 1, the largest first.

        The leading subsets, `best` among them, divide the draws that fell on any of them by their
        evidence and prior. Each other subset has its share of the draws, so that it also stands for
        the many like it that the chains did not reach.
        """
        visits, (leading, logs) = self._visits, self._leading
        total = visits.total()
        shares = np.exp(logs - np.logaddexp.reduce(logs)) * sum(visits[it] for it in leading)
        counts = {**visits, **dict(zip(leading, shares.tolist(), strict=True))}
        counts[self.best] = max(counts[self.best], NEGLIGIBLE)
        chances = ((subset, count / total) for subset, count in counts.items() if count > 0)
        return sorted(chances, key=lambda each: -each[1])

    @property
    def log_evidence(self) -> float:
        """The log of the mean evidence over the prior on subsets.

        It is the leading subsets' part of that mean, over their share of the draws.
        """
        visits, (leading, logs) = self._visits, self._leading
        share = max(sum(visits[each] for each in leading), 1) / visits.total()
        return float(np.logaddexp.reduce(logs) - np.log(share))

    @cached_property
    def _visits(self) -> Counter[Subset]:
        drawn = (frozenset(np.flatnonzero(each).tolist()) for each in self.draws.members)
        return Counter([*drawn, self.best])

    @cached_property
    def _leading(self) -> tuple[list[Subset], Array]:
        leading = self.posterior.ranked()[:LEADING]
        return leading, np.array([self.posterior.log_posterior(each, each) for each in leading])

    def bayes_factor(self, blocks: Subset) -> BayesFactor:
        """Return the Bayes factor for `blocks` together, given the rest of the best subset.

        The models with and without them are both refitted.
        """
        fit = self.posterior.subsets.fit
        larger, smaller = fit(self.best | blocks, self.best), fit(self.best - blocks, self.best)
        return BayesFactor(larger.fit - smaller.fit, larger.occam - smaller.occam)


def select_subset(
    subsets: SubsetScorer,
    prior: SubsetPrior,
    forced: Subset = frozenset(),
    seed: int = 0,
    effort: float = 1.0,
    start: Subset = frozenset(),
    advance: Callable[[float], None] = lambda share: None,
) -> SubsetSelection:
    """Return the most probable subset, searching from `start`, and draws from the posterior.

    Every subset holds the blocks of `forced`. `effort` multiplies the sampler's budget. `advance`
    is told of progress, in shares that sum to at most 1.
    """
    posterior = SubsetPosterior.over_all(subsets, prior, forced)
    subsets.fit(forced)
    draws = sample_subsets(
        posterior, stepwise_search(posterior, forced | start), seed, effort, advance
    )
    while True:  # the chains may have passed a better subset, and its neighbours may be better yet
        best = stepwise_search(posterior, posterior.ranked()[0])
        for at in posterior.outside(best):
            subsets.fit(best | {at}, best)
        if posterior.ranked()[0] == best:
            return SubsetSelection(posterior, best, draws)

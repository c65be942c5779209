"""Search and sampling together: the best subset, and how sure each block's place in it is."""

from collections.abc import Callable
from dataclasses import dataclass

from occam.evidence.ard.design import Subset
from occam.evidence.ard.evidences import Evidence, Evidences
from occam.evidence.ard.sampler import Draws, sample
from occam.evidence.ard.search import Landscape, climb
from occam.evidence.ard.sparsity import SubsetPrior


@dataclass(frozen=True)
class BayesFactor:
    """The difference between two evidences, in nats."""

    delta_fit: float
    delta_occam: float

    @classmethod
    def between(cls, larger: Evidence, smaller: Evidence) -> "BayesFactor":
        return cls(larger.fit - smaller.fit, larger.occam - smaller.occam)

    @property
    def log(self) -> float:
        return self.delta_fit + self.delta_occam


@dataclass(frozen=True)
class Exploration:
    landscape: Landscape
    best: Subset
    draws: Draws

    def bayes_factor(self, blocks: Subset) -> BayesFactor:
        """For `blocks` together, given the rest of the best subset. Both models are refitted."""
        fit = self.landscape.subsets.fit
        return BayesFactor.between(
            fit(self.best | blocks, self.best), fit(self.best - blocks, self.best)
        )


def explore(
    subsets: Evidences,
    prior: SubsetPrior,
    forced: Subset = frozenset(),
    seed: int = 0,
    effort: float = 1.0,
    start: Subset = frozenset(),
    advance: Callable[[float], None] = lambda share: None,
) -> Exploration:
    """Search from `start`, then sample.

    `effort` multiplies the sampler's budget. `advance` gets shares that sum to at most 1.
    """
    free = [at for at in range(len(subsets.design.blocks)) if at not in forced]
    landscape = Landscape(subsets, prior, forced, free)
    subsets.fit(forced)
    draws = sample(landscape, climb(landscape, forced | start), seed, effort, advance)
    while True:  # the chains may have passed a better subset, and its neighbours may be better yet
        best = climb(landscape, landscape.ranked()[0])
        for at in landscape.outside(best):
            subsets.fit(best | {at}, best)
        if landscape.ranked()[0] == best:
            return Exploration(landscape, best, draws)

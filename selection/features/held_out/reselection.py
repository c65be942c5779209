"""A selection repeated quickly on some of the rows, so that the others can judge it.

Every term must pay its full price on those rows alone, the price of the search included. What makes
it quick is that the noise model stays as it is, that the search sets out from the terms which are
beyond doubt, and that a long table leaves out the terms which came nowhere near being selected.
A pair or a joint term is offered as all rows shaped it, and is not screened for again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from occam.subsets.block_design import Subset
from occam.subsets.block_priors import BlockPrior
from occam.subsets.inclusion import SubsetSelection
from occam.subsets.subset_evidence import Weights
from occam.subsets.subset_sampler import sample_subsets
from occam.subsets.subset_search import SubsetPosterior, SubsetPrior, greedy_search
from selection.features.additive.averaged_model import AveragedModel
from selection.features.additive.term_space import TermPrior, TermSpace
from selection.features.additive.terms import MainTerm, Term
from selection.features.averaging import averaged_model
from selection.features.families import SubsetPredictor
from selection.features.problem import FeatureProblem

# A term is beyond doubt if no other could stand in for it, and noise could not earn as many nats in
# any of a million columns.
SURE_PROBABILITY, SURE_NATS = 0.99, 20.0
# Noise that gets into a fold's model costs it a few rows' worth of squared error. That shows only
# in a table with fewer rows than these, or with fewer for each column.
LONG_ROWS, LONG_ROWS_A_COLUMN = 500, 10
CONTENDER, RUNNERS_UP = 0.1, 3  # a long table offers the terms this probable, and a few more
# The folds average over subsets, as a saved model does, in a table this wide whose best subset has
# this many terms wrong in expectation, and no fewer than it is sure of. Elsewhere that gains under
# a standard error, and is slow.
WIDE_ROWS_A_COLUMN, LEAST_DOUBT = 5, 1.0
SAMPLED, EFFORT = 100, 0.02  # a fold's chains have twice so many terms, and this share of the work


def sure_blocks(found: SubsetSelection) -> Subset:
    """Return the selected blocks that any four fifths of the rows would select too."""
    likely = (at for at in found.best if found.draws.probabilities[at] >= SURE_PROBABILITY)
    sure = (at for at in likely if found.bayes_factor(frozenset({at})).log >= SURE_NATS)
    return found.posterior.forced.union(sure)


def contenders(found: SubsetSelection) -> Subset:
    """Return the selected blocks, and those that some of the rows might select."""
    chances = np.asarray(found.draws.probabilities)
    others = [at for at in np.argsort(-chances, kind="stable").tolist() if at not in found.best]
    return found.best.union(others[: RUNNERS_UP + int(np.sum(chances[others] >= CONTENDER))])


def renumbered(prior: SubsetPrior, offered: Sequence[int]) -> Callable[[Subset], float]:
    """Return `prior` for subsets of the blocks `offered`, which are numbered from 0."""
    return lambda subset: prior(frozenset(offered[at] for at in subset))


@dataclass(frozen=True)
class TermReselection:
    """The `Reselector` of the families that add up terms."""

    terms: Sequence[Term]
    """All terms, the main term of each feature first."""
    offered: Sequence[int]
    """The terms that are searched, ascending."""
    start: dict[int, BlockPrior]
    """The terms beyond doubt, with the priors from which their tuning sets out."""
    weights: Weights
    """Their weights, from which the search for a fold's own sets out."""
    averages: bool
    """Whether the subset is in such doubt that predictions gain by averaging over its rivals."""
    enough: int = 10_000

    @classmethod
    def of(cls, space: TermSpace, found: SubsetSelection) -> Self:
        """Return how to repeat the search that ended in `found`."""
        problem, offered = space.problem, list(range(len(space.terms)))
        if problem.n >= max(LONG_ROWS, LONG_ROWS_A_COLUMN * len(problem.features)):
            close = contenders(found)
            names = space.features(close)
            mains = (at for at, each in enumerate(problem.features) if each.name in names)
            offered = sorted(close.union(mains))
        settings = space.subsets.fit(found.best).settings
        start, chances = {at: settings[at] for at in sure_blocks(found)}, found.draws.probabilities
        weights = space.subsets.weights_of(found.best, frozenset(start))
        is_wide = problem.n < WIDE_ROWS_A_COLUMN * len(problem.features)
        is_open = np.minimum(chances, 1 - chances).sum() >= max(LEAST_DOUBT, len(start))
        return cls(space.terms, offered, start, weights, bool(is_wide and is_open))

    def __call__(self, problem: FeatureProblem) -> SubsetPredictor:
        """Return the model that the rows of `problem` select."""
        features = tuple(problem.features[at] for at in self.offered if at < len(problem.features))
        terms = [self.terms[at] for at in self.offered]
        mains = [each for each in terms if isinstance(each, MainTerm)]
        shared = [each for each in terms if not isinstance(each, MainTerm)]
        space = TermSpace(replace(problem, features=features), mains, shared)
        prior = renumbered(TermPrior(problem, self.terms), self.offered)
        start = {self.offered.index(at): setting for at, setting in self.start.items()}
        space.subsets.fit_from(start, self.weights)
        best = greedy_search(space.subsets, prior, space.forced, sure := frozenset(start))
        if not self.averages:
            return space.model(best)
        posterior = _near(SubsetPosterior.over_all(space.subsets, prior, sure), best)
        effort = EFFORT * problem.effort
        draws = sample_subsets(posterior, best, problem.seed, effort, lambda share: None)
        found = SubsetSelection(posterior, best, draws)
        return averaged_model(space, found, AveragedModel, smooth=False)[0]


def _near(posterior: SubsetPosterior, best: Subset) -> SubsetPosterior:
    """Return the posterior over the blocks that promise most, beside `best` or in its place."""
    outside = posterior.outside(best)
    orders = [np.argsort(-posterior.additions(it, outside)) for it in (posterior.forced, best)]
    near = {outside[place] for order in orders for place in order[:SAMPLED]}
    return replace(posterior, free=sorted(near | (best - posterior.forced)))

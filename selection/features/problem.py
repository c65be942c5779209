"""What a family is asked to solve, and the chosen noise model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from threadpoolctl import ThreadpoolController

from occam.hyperprior import Hyperprior
from occam.subsets.block_design import Indices
from occam.subsets.noise_models import NoiseModel, marginal_widths
from occam.subsets.noise_tuning import Anchor
from occam.subsets.observations import Observations
from occam.subsets.row_threads import row_threads
from occam.subsets.subset_search import LearnedShare, Uniform
from occam.subsets.survival_times import FollowUp
from selection.dataset.records import Feature, GroupColumn, Ordering, Target
from selection.dataset.spec import Task
from selection.features.result import JointMap, NoiseCandidate

THREADED_ROWS = 50_000  # with fewer, the matrices are so small that threads only get in the way


@dataclass(frozen=True)
class FeatureProblem:
    """A target, the features that may explain it, and the options of the search.

    None of the features is excluded.
    """

    features: tuple[Feature, ...]
    target: Target
    max_features: int | None = None
    """The most features that a subset may have; never below the number that are forced."""
    interactions: int = 0
    """The most pairs that a subset may have."""
    seed: int = 0
    device: str = "auto"
    effort: float = 1.0
    """Multiplies the budget of a sampler."""
    hyperprior: Hyperprior | None = None
    """The prior on each block's precision, in place of the family's own."""
    uniform: bool = False
    """Whether all subsets of columns are equally likely beforehand, and not the sparse ones."""
    fdr: float | None = None
    """The largest expected share of false findings. None selects the most probable subset."""
    groupings: tuple[GroupColumn, ...] = ()
    """The columns that may get a random intercept."""
    orderings: tuple[Ordering, ...] = ()
    """The orders along which the noise may be correlated."""
    noise_parts: frozenset[str] | None = None
    """What `--noise` fixes. None lets the evidence choose."""
    may_count: bool = False
    """Whether a regression's target may be taken as counts."""
    predicts: bool = False
    """Whether a model for new rows is wanted, which takes further fits."""
    noise: NoiseModel | None = None
    """The noise model, once it is chosen. The rows that it sets aside are then gone."""
    anchor: Anchor | None = None
    """What is known about the parameters of `noise`."""

    @property
    def n(self) -> int:
        """The number of rows."""
        return len(self.target.values)

    @cached_property
    def plain_noise(self) -> NoiseModel:
        """The noise model of independent rows, under the usual distribution of the task."""
        target = self.target
        if target.task == "survival":
            times = target.values.astype(np.float64)
            return NoiseModel("weibull", follow_up=FollowUp.of(times, target.events))
        if target.task == "ordinal":
            counts = np.bincount(target.values, target.row_weights, len(target.classes))
            return NoiseModel("ordinal", values=marginal_widths(counts.astype(np.float64)))
        if target.classes:
            return NoiseModel("categorical")
        return NoiseModel("poisson" if self.target.task == "poisson" else "normal")

    def observations(self, scaling: tuple[float, float] | None = None) -> Observations:
        """Return the target under the noise model."""
        return self.target.under(self.noise or self.plain_noise, scaling)

    def on(self, rows: Indices) -> "FeatureProblem":
        """Return the problem of these rows, under the same noise model and with no rival to it."""
        return replace(
            self,
            features=tuple(each.on(rows) for each in self.features),
            target=self.target.on(rows),
            groupings=(),
            orderings=(),
            noise=self.noise and self.noise.on(rows),
            anchor=self.anchor and self.anchor.on(rows),
        )

    def size_prior(self) -> LearnedShare | Uniform:
        """Return the prior over subsets of the features that are not forced."""
        forced = sum(feature.forced for feature in self.features)
        room = self.max_features and self.max_features - forced
        return (Uniform if self.uniform else LearnedShare)(len(self.features) - forced, room)


@dataclass(frozen=True)
class Relevance:
    """The evidence for a feature or a pair.

    Its log Bayes factor, given the other selected ones, is `delta_fit` + `delta_occam`.
    """

    probability: float
    """The posterior probability that it is in the model."""
    delta_fit: float
    delta_occam: float
    covered_by: str | None = None
    """If it is not selected: a selected feature that is correlated with it, and does its work."""
    matters_alone: bool = False
    """Whether it explains the target when no other feature is in the model."""


@dataclass(frozen=True)
class JointEvidence:
    """The evidence for the joint term of the best subset, and what it looks like."""

    together: Relevance
    inside: Mapping[str, Relevance]
    """The evidence for each column's place in the term."""
    length_scales: Mapping[str, float]
    """That of each column, the one with the most evidence first."""
    rank: int
    map: JointMap


@dataclass(frozen=True)
class ChosenNoise:
    """The outcome of the choice among noise models."""

    problem: FeatureProblem
    """The problem under the chosen noise model, without the rows that it sets aside."""
    rows: Indices
    """Where its rows lie among those of the problem that was posed."""
    compared: Sequence[NoiseCandidate]
    """The noise models that were compared, the chosen one first."""
    gains: Mapping[str, Relevance]
    """What a random effect gains, for each column that has one and each large category."""


def task_of(target: Target, noise: NoiseModel) -> Task:
    """Return the task that a target turns out to have under this noise model."""
    return "poisson" if noise.is_of_counts else target.task


@contextmanager
def threads_for(problem: FeatureProblem) -> Iterator[None]:
    """Keep BLAS on one thread while the context lasts, unless the table is long.

    A long table of classes has that many threads for its chunks instead; see `row_threads`.
    """
    blas, is_long = _thread_pools().select(user_api="blas"), problem.n >= THREADED_ROWS
    if is_long and not problem.target.unordered_classes:
        yield
        return
    count = min((each["num_threads"] for each in blas.info()), default=1) if is_long else 1
    with blas.limit(limits=1), row_threads(count):
        yield


@cache
def _thread_pools() -> ThreadpoolController:
    """Return the libraries that run threads. Finding them is slow, and those of BLAS stay."""
    return ThreadpoolController()

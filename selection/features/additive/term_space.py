"""The terms on offer for one problem, set up for `occam.subsets` to search.

Block j of the design is the main term of feature j, and the pairs follow. A joint term, and any
rivals to it, are listed with the pairs, after them.
"""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property

from occam import limits
from occam.subsets.block_design import HELD_BYTES, Array, Block, BlockDesign, Subset
from occam.subsets.glm_likelihoods import Likelihood
from occam.subsets.noise_models import NoiseModel
from occam.subsets.noise_tuning import Anchor, NoiseTuningFitter
from occam.subsets.subset_search import BetaBinomial, SubsetPosterior, greedy_search
from selection.dataset.records import cells
from selection.features.additive.joint_term import JointTerm
from selection.features.additive.predictor import AdditiveDescription, AdditiveModel
from selection.features.additive.subset_parameters import AdditiveParameters
from selection.features.additive.terms import MainTerm, SharedTerm, Term, block_of, waves_for
from selection.features.discoveries import ColumnSelection, search_subsets
from selection.features.fitted_noise import FittedNoise, Scaling
from selection.features.problem import FeatureProblem, task_of


def pair_prior(problem: FeatureProblem) -> BetaBinomial:
    """Return the prior on sets of pairs. Every possible pair counts, which pays for the screen."""
    return BetaBinomial(math.comb(len(problem.features), 2), problem.interactions)


class TermPrior:
    """The prior over subsets of terms: one each for the main terms, the pairs and a joint term."""

    def __init__(self, problem: FeatureProblem, terms: Sequence[Term]) -> None:
        self._terms, self._mains = terms, len(problem.features)
        self._forced = frozenset(at for at, each in enumerate(problem.features) if each.forced)
        self._most = problem.max_features
        self._main_prior = problem.size_prior()
        self._pair_prior = pair_prior(problem)
        self._joint_prior = BetaBinomial(len(problem.features))
        self._joints = {
            at: self.of_joint(len(it.inputs))
            for at, it in enumerate(terms)
            if isinstance(it, JointTerm)
        }

    def of_joint(self, columns: int) -> float:
        """Return the log odds of a joint term of so many given columns, against none.

        Every set of columns counts, which pays for the search among them.
        """
        return self._joint_prior.of_size(columns) - self._joint_prior.of_size(0)

    def __call__(self, subset: Subset) -> float:
        """Return the log probability of `subset`: minus infinity where it is not allowed."""
        joints = subset.intersection(self._joints)
        if not self._forced <= subset or len(joints) > 1:
            return -math.inf
        pairs = sum(at >= self._mains for at in subset)
        if pairs and self._most:
            columns = {name for at in subset for name in self._terms[at].features}
            if len(columns) > self._most:
                return -math.inf
        mains = len(subset) - pairs - len(self._forced)
        total = self._main_prior.of_size(mains) + self._pair_prior.of_size(pairs - len(joints))
        return total + self._joints[min(joints)] if joints else total


def likelihood_of(problem: FeatureProblem) -> Likelihood:
    """Return the likelihood of the problem's target, at the parameters of its noise model."""
    observations = problem.observations()
    return observations.at(observations.point)[0]


def main_waves(problem: FeatureProblem, smooth: bool) -> int:
    """Return the number of cosines in each number's curve: 0 unless the terms are `smooth`."""
    curves = sum(feature.values is not None for feature in problem.features)
    return waves_for(problem.n, curves, problem.target.unordered_classes) if smooth else 0


def main_terms(problem: FeatureProblem, smooth: bool) -> list[MainTerm]:
    """Return the main term of each feature."""
    waves = main_waves(problem, smooth)
    return [MainTerm.fit(feature, waves) for feature in problem.features]


class TermSpace:
    """The terms of a problem, with their design, their prior and the fits of their subsets."""

    def __init__(
        self,
        problem: FeatureProblem,
        mains: Sequence[MainTerm],
        pairs: Sequence[SharedTerm] = (),
        start: Subset = frozenset(),
        design: BlockDesign | None = None,
    ) -> None:
        """Build the design of the terms, unless `design` has it. Searches begin at `start`."""
        self.problem, self.mains, self.pairs, self.start = problem, mains, pairs, start
        self.terms: list[Term] = [*mains, *pairs]
        self.data = {feature.name: cells(feature) for feature in problem.features}
        self.forced = frozenset(at for at, each in enumerate(problem.features) if each.forced)
        self.prior = TermPrior(problem, self.terms)
        self.design = design or self._design([block_of(term, self.data) for term in self.terms])

    @cached_property
    def subsets(self) -> NoiseTuningFitter:
        """The fitter of any subset of the terms, under the problem's noise model."""
        return self._subsets(self.design)

    def only(self, subset: Subset, more: Sequence[Term] = ()) -> NoiseTuningFitter:
        """Return a fitter of these terms alone and then of any `more`, numbered from 0."""
        blocks = [self.design.block(at) for at in sorted(subset)]
        design = self._design([*blocks, *(block_of(it, self.data) for it in more)])
        return self._subsets(design, self._fitted)

    def from_subset(self, start: Subset) -> "TermSpace":
        """Return this space with another start. The two share their fits."""
        other = copy(self)
        other.start, other.subsets = start, self.subsets
        return other

    def with_noise(self, noise: NoiseModel, anchor: Anchor | None, start: Subset) -> "TermSpace":
        """Return the space of the same terms and rows under another noise model."""
        problem = replace(self.problem, noise=noise, anchor=anchor)
        return TermSpace(problem, self.mains, self.pairs, start, self.design)

    def with_pairs(self, pairs: Sequence[SharedTerm], start: Subset) -> "TermSpace":
        """Return the space of the same main terms and noise, with these pairs on offer."""
        built = {id(term): at for at, term in enumerate(self.terms)}
        terms: list[Term] = [*self.mains, *pairs]
        blocks = [
            self.design.block(built[id(term)]) if id(term) in built else block_of(term, self.data)
            for term in terms
        ]
        space = TermSpace(self.problem, self.mains, pairs, start, self._design(blocks))
        if self._fitted:
            space.subsets = space._subsets(space.design, self._fitted)
        same = [built.get(id(terms[at])) for at in sorted(start)]
        known = frozenset(at for at in same if at is not None)
        if self._fitted and same == sorted(known) and known in self.subsets.fits:
            settings = dict(
                zip(sorted(start), self.subsets.fit(known).settings.values(), strict=True)
            )
            space.subsets.fit_from(settings, self.subsets.mode(known))
        return space

    def with_mains(self, changed: Mapping[int, MainTerm]) -> "TermSpace":
        """Return the space in which the main terms at these places are others."""
        mains = [changed.get(at, term) for at, term in enumerate(self.mains)]
        blocks = [
            block_of(changed[at], self.data) if at in changed else self.design.block(at)
            for at in range(len(self.terms))
        ]
        return TermSpace(self.problem, mains, self.pairs, self.start, self._design(blocks))

    def residuals(self, subset: Subset) -> Array:
        """Return the gradient of the log-likelihood in each latent value, as outputs x rows."""
        return self.subsets.solver.expansion(self.subsets.mode(subset)).slope

    def features(self, subset: Subset) -> frozenset[str]:
        """Return the names of the features in the terms of `subset`."""
        return frozenset(name for at in subset for name in self.terms[at].features)

    def strongest_first(self, subset: Subset) -> list[int]:
        """Return the places of the features in `subset`, by the support for their terms."""
        supports = self.subsets.fit(subset).supports
        place = {each.name: at for at, each in enumerate(self.problem.features)}
        terms = (self.terms[at] for at in sorted(subset, key=lambda at: -supports[at]))
        return list(dict.fromkeys(place[name] for term in terms for name in term.features))

    def posterior(self) -> SubsetPosterior:
        """Return the posterior over subsets of these terms."""
        return SubsetPosterior.over_all(self.subsets, self.prior, self.forced)

    def greedy_subset(self) -> Subset:
        """Return a good subset quickly, by a greedy search from `start`."""
        return greedy_search(self.subsets, self.prior, self.forced, self.start)

    def search(self) -> ColumnSelection:
        """Return the best subset and draws from the posterior, with the noise tuned for each."""
        self.subsets.retune(self.forced | self.start)
        shared = [each.features for each in self.pairs]
        return search_subsets(self.problem, self.subsets, self.prior, self.start, shared)

    def model(self, subset: Subset) -> AdditiveModel:
        """Return the model that predicts new rows from the terms of `subset`.

        A series along the file's rows takes up part of what the columns say about the target, and a
        new row has no place in that order. So that part is handed back to the terms.
        """
        model, solution = self.effects_model(subset), self.subsets.solution(subset)
        if solution.noise.series is None or solution.noise.series.name is not None:
            return model
        weights, explained = self.subsets.marginal_weights(subset)
        scaling = Scaling.of(solution.likelihood, solution.mode.noise)
        expansion = solution.solver.expansion(solution.mode)
        noise = FittedNoise.of(solution.noise, expansion, scaling, self.problem.target, explained)
        description = model.description.model_copy(update={"noise": noise})
        return replace(model, description=description, weights=scaling.unit * weights)

    def effects_model(self, subset: Subset) -> AdditiveModel:
        """Return the posterior of the terms of `subset`, net of all random effects."""
        solution, settings = self.subsets.solution(subset), self.subsets.fit(subset).settings
        mode, scaling = solution.mode, Scaling.of(solution.likelihood, solution.mode.noise)
        noise = scaling.noise * scaling.unit**2
        variances = self.subsets.scales.variances * (noise or 1.0)
        lines = ((name, self._main_of[name].line) for name in sorted(self.features(subset)))
        description = AdditiveDescription(
            task=task_of(self.problem.target, solution.noise),
            outputs=solution.likelihood.outputs,
            centre=scaling.centre,
            noise_variance=noise,
            terms=[self.terms[at] for at in settings],
            term_variances=[variances[scale] for _, scale in settings.values()],
            noise=FittedNoise.of(
                solution.noise, solution.solver.expansion(mode), scaling, self.problem.target
            ),
            lines={name: line for name, line in lines if line and line.ends},
        )
        covariance = (noise or 1.0) * mode.precision.covariance
        return AdditiveModel(description, scaling.unit * mode.weights, covariance)

    def parameters(self, subset: Subset) -> AdditiveParameters:
        """Return what the criteria need to rebuild a subset's posterior."""
        return AdditiveParameters.of(self.terms, self.subsets, subset)

    @property
    def _fitted(self) -> NoiseTuningFitter | None:
        """`subsets`, if it has been needed yet."""
        return vars(self).get("subsets")

    @cached_property
    def _main_of(self) -> dict[str, MainTerm]:
        return {term.feature: term for term in self.mains}

    @cached_property
    def _most_bytes(self) -> int:
        return limits.dense_matrix().value

    def _design(self, blocks: Sequence[Block]) -> BlockDesign:
        return BlockDesign(blocks, self.problem.n, min(HELD_BYTES, self._most_bytes))

    def _subsets(
        self, design: BlockDesign, like: NoiseTuningFitter | None = None
    ) -> NoiseTuningFitter:
        problem, most = self.problem, self._most_bytes
        return NoiseTuningFitter(
            design, problem.observations(), problem.hyperprior, most, problem.anchor, like
        )

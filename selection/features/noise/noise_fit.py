"""One noise model fitted with one subset of terms, on a footing on which any two compare.

Every evidence is of all rows, in the target's own units. A transformed target pays its Jacobian. A
row that is set aside as a gross error pays a broad density for its value. Where the target is
coarse, a normal density is integrated over each value's cell.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtri

from occam.subsets.block_design import Array, Indices, Subset
from occam.subsets.block_priors import BlockPrior
from occam.subsets.censored_likelihood import CensoredResponse
from occam.subsets.glm_likelihoods import GaussianResponse, PoissonResponse
from occam.subsets.noise_models import NoiseModel, TargetTransform, normal_scores
from occam.subsets.noise_tuning import NoiseTuningFitter, TunedNoise, first_anchor
from occam.subsets.posterior_mode import Expansion, PosteriorMode, latent_variance
from selection.dataset.records import Target
from selection.features.additive.term_space import TermSpace
from selection.features.fitted_noise import Scaling

BULK = 0.75  # the quantile of the absolute residuals that measures their deviation
BROAD = 3.0  # the half-width of the gross errors' Cauchy density, in deviations of the target
CLEAN_ROWS = 30.0  # the share of gross errors is Beta(1, this) a priori
COARSE = 0.2  # of the noise's deviation: a target recorded more finely counts as continuous
COARSE_SHARE = 0.02  # of the rows, whose cells must be wider than that

PART_PENALTY = 3.0  # nats of log prior for each part beyond the plain model: odds of 1 to 20
MAX_ROUNDS = 6  # of fitting the terms and tuning the noise in turn
SETTLED, SETTLED_A_ROW = 1.0, 0.01  # nats by which the last round may have moved the evidence
SEARCHED_A_ROW = 0.002  # the same, for a search of the subset and for a close rival
UNMOVED, UNMOVED_A_ROW = 0.1, 5e-5  # and so few that the terms' products are not worth renewing
STALE = 0.1  # the deviation by which the rows' normal scores may lag behind the fit
FIRST_PRIOR = 0, 10  # the straightest shape, and a middling scale


Flags = NDArray[np.bool_]
"""A mark for each row."""


@dataclass(frozen=True, eq=False)
class NoiseFit:
    """A noise model at its best parameters for one subset, with some rows set aside."""

    whole: TermSpace
    """The terms over all rows."""
    noise: NoiseModel
    """The noise model over all rows, at its best parameters."""
    aside: Flags
    """The rows that are taken as gross errors."""
    space: TermSpace
    """The terms over the other rows, under the noise model. Its `start` is the subset."""
    subsets: NoiseTuningFitter
    """The fitter from before the parameters' last move. Its design may lack the other terms."""
    blocks: Subset
    """The subset, as `subsets` numbers it."""
    tuned: TunedNoise

    @property
    def subset(self) -> Subset:
        """The terms in the model."""
        return self.space.start

    @property
    def settings(self) -> dict[int, BlockPrior]:
        """The prior of each term."""
        found = self.subsets.fit(self.blocks).settings.values()
        return dict(zip(sorted(self.subset), found, strict=True))

    @cached_property
    def rows(self) -> Indices:
        """The rows that are not set aside."""
        return np.flatnonzero(~self.aside)

    @cached_property
    def fit_and_occam(self) -> tuple[float, float]:
        """The two terms of the log evidence of all rows."""
        density, odds = outlier_evidence(self.whole.problem.target, self.aside)
        return self.tuned.fit + density + self._rounding, self.tuned.occam + odds

    @cached_property
    def mode(self) -> PosteriorMode:
        """The posterior of the weights."""
        return self.subsets.mode(self.blocks)

    @cached_property
    def expansion(self) -> Expansion:
        """The latent values, slopes and curvatures of the rows that are not set aside."""
        return self.subsets.solver.expansion(self.mode)

    @cached_property
    def means(self) -> Array:
        """The sum of the terms in every row."""
        means = np.empty(len(self.aside))
        means[self.rows] = self.expansion.terms[0]
        means[self.aside] = self.mode.weights @ self._columns_aside
        return means

    @property
    def target(self) -> Array:
        """The target of all rows, as numbers."""
        return self.whole.problem.target.values.astype(np.float64)

    @cached_property
    def _likelihood(self) -> GaussianResponse | CensoredResponse | PoissonResponse:
        """The likelihood over all rows. A value that it does not allow is replaced by another."""
        inner = self.subsets.observations
        inside = inner.at(inner.point)[0]
        assert isinstance(inside, GaussianResponse | CensoredResponse | PoissonResponse)
        target = np.where(allows(self.noise, self.target), self.target, inner.target[0])
        noise = replace(self.noise, values=inner.noise.values)
        every = replace(inner, noise=noise, target=target, scaling=inside.scaling)
        whole = self.whole.problem.target
        every = replace(
            every, exposure=whole.exposure, powers=whole.weights, precisions=whole.precisions
        )
        if inner.censored is not None:
            every = replace(every, censored=whole.censored)
        found = every.at(inner.point)[0]
        assert isinstance(found, GaussianResponse | CensoredResponse | PoissonResponse)
        return found

    @property
    def scaling(self) -> Scaling:
        """The map from latent values to the target's scale."""
        return Scaling.of(self._likelihood, self.mode.noise)

    def deviates(self, latent: Array, variance: Array) -> Array:
        """Return each row's distance, in deviations, from latent values of this variance."""
        return self._likelihood.deviates(latent, variance, self.mode.noise)

    def residual_sizes(self) -> Array:
        """Return the absolute standard residuals of the rows that are not set aside."""
        at, observations = self.expansion, self.subsets.observations
        if observations.censored is None:
            return np.asarray(
                np.abs(at.slope[0])
                / np.sqrt(at.curvature[0, 0] * self.space.problem.target.row_weights)
            )
        likelihood = observations.at(observations.point)[0]
        assert isinstance(likelihood, CensoredResponse)
        return likelihood.residual_sizes(at.latent)

    @cached_property
    def _columns_aside(self) -> Array:
        if not self.aside.any():
            return np.empty((len(self.mode.weights), 0))
        data = {name: values[self.aside] for name, values in self.whole.data.items()}
        columns = (self.whole.terms[at].columns(data, slice(None)) for at in self.settings)
        return np.concatenate([np.ones((1, self.aside.sum())), *columns])

    @cached_property
    def held_out(self) -> tuple[Array, Array]:
        """Each row's latent value as the other rows predict it, and the variance of that."""
        inside = self.subsets.solver.held_out_latents(self.mode)
        latent, variance = self.means.copy(), np.empty(len(self.aside))
        latent[self.rows], variance[self.rows] = inside[0][0], inside[1][0]
        covariance = self.mode.noise * self.mode.precision.covariance
        variance[self.aside] = latent_variance(self._columns_aside, covariance)[0, 0]
        if self.aside.any() and self.expansion.effects is not None:
            latent[self.aside] += self._effects_aside()
            variance[self.aside] = np.median(variance[self.rows])
        return latent, variance

    def _effects_aside(self) -> Array:
        """Return the random effects of the rows set aside: their groups', and their neighbours'."""
        at, noise, total = self.expansion, self.noise, np.zeros(self.aside.sum())
        assert at.effects is not None
        assert at.effect_precision is not None
        sets = np.split(at.effects[0], at.effect_precision.effects.incidence.edges[1:-1])
        for groups, effects in zip(noise.groups, sets, strict=False):
            codes = groups.codes[self.aside]
            total += np.append(effects, 0.0)[np.where(codes < len(effects), codes, -1)]
        for series, effects in zip(noise.autoregressions, sets[len(noise.groups) :], strict=True):
            states = series.states[0]
            known = np.unique(states[self.rows][states[self.rows] >= 0])
            total += np.interp(states[self.aside], known, effects)
        return total

    @cached_property
    def _rounding(self) -> float:
        """What a normal model gains or loses once its density is integrated over each value's cell.

        A density can only be compared with a count's probability over the same unit cell.
        """
        if self.noise.distribution != "normal":
            return 0.0
        target, scale, scaling = self.target[self.rows], self.noise.scale, self.scaling
        censored = self.space.problem.target.censored
        exact = slice(None) if censored is None else censored == 0
        if not len(steps := np.diff(np.unique(target[exact]))):
            return 0.0
        step = float(steps.min())
        edges = np.nan_to_num(scale.forward(target + np.array([[-step], [step]]) / 2), nan=-np.inf)
        if scale.name == "logit":
            edges[1, edges[1] < edges[0]] = np.inf
        assert isinstance(self._likelihood, GaussianResponse | CensoredResponse)
        deviation = scaling.unit * np.sqrt(self.mode.noise / self._likelihood.precisions[self.rows])
        if np.mean(edges[1] - edges[0] > COARSE * deviation) < COARSE_SHARE:
            return 0.0
        latent, variance = (each[self.rows] for each in self.held_out)
        sd = np.hypot(deviation, scaling.unit * np.sqrt(variance))
        mean = scaling.centre + scaling.unit * latent
        z = (scale.forward(target) - mean) / sd
        low, high = np.sort((edges - mean) / sd * -np.where(z > 0, 1, -1), axis=0)
        cell = log_ndtr(high) + np.log(
            -np.expm1(np.minimum(log_ndtr(low) - log_ndtr(high), -1e-300))
        )
        density = scale.log_jacobian(target) - np.log(sd * np.sqrt(2 * np.pi)) - z**2 / 2
        return float(
            (cell - np.log(step) - density)[exact] @ self.space.problem.target.row_weights[exact]
        )


def allows(noise: NoiseModel, target: Array) -> Flags:
    """Return the rows whose values are possible under this noise model."""
    if noise.distribution == "normal":
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.isfinite(noise.scale.forward(target) + noise.scale.log_jacobian(target))
    return np.asarray((target >= 0) & (target % 1 == 0))


def robust_deviation(residuals: Array) -> float:
    """Return the standard deviation that the bulk of these residuals would have if normal."""
    return float(np.quantile(np.abs(residuals), BULK) / ndtri((1 + BULK) / 2))


def outlier_evidence(target: Target, aside: Flags) -> tuple[float, float]:
    """Return the log density of the values set aside, and the log odds of that set against none.

    The noise is a mixture: an unknown share of the rows is drawn from one broad Cauchy density,
    whatever their features are. That share has a beta prior, and is integrated out. A censored row
    pays the probability of the Cauchy's tail beyond its limit.
    """
    if not aside.any():
        return 0.0, 0.0
    centred = target.values - np.median(target.values)
    width = BROAD * (robust_deviation(centred) or float(centred[~aside].std()))
    density = -np.log(math.pi * width) - 2 * np.log(np.hypot(1, centred[aside] / width))
    if target.censored is not None:
        sides = target.censored[aside]
        tails = np.arctan2(width, sides * centred[aside]) / math.pi
        density = np.where(sides == 0, density, np.log(tails))
    count, rows = target.row_weights[aside].sum(), target.row_weights.sum() + CLEAN_ROWS
    ways = math.lgamma(1 + count) + math.lgamma(rows - count) - math.lgamma(rows)
    return float(density @ target.row_weights[aside]), ways


class NoiseFitter:
    """Fits noise models and subsets of one problem's terms to each other."""

    def __init__(self, whole: TermSpace) -> None:
        self.whole, self.problem = whole, whole.problem
        self._kept: dict[bytes, TermSpace] = {}

    def fit(
        self,
        noise: NoiseModel,
        aside: Flags,
        settings: Mapping[int, BlockPrior],
        like: NoiseFit | None = None,
    ) -> NoiseFit:
        """Return the fit of the terms in `settings` under `noise`, without the rows `aside`.

        The terms' priors and the noise's parameters are tuned in turn, starting from those of
        `like`, a similar fit.
        """
        subset, rows = frozenset(settings), np.flatnonzero(~aside)
        space = self._without(aside).with_noise(noise.on(rows), None, subset)
        anchor = first_anchor(space.problem.observations())
        if like:
            latent, known = anchor.latent, like.tuned.anchor.latent
            if latent is not None and known is not None and like.noise.scale == noise.scale:
                latent = like.means[None].copy()
                latent[:, like.rows] = known
                latent = latent[:, rows]
            anchor = replace(like.tuned.anchor, latent=latent)
        space = space.with_noise(noise.on(rows), anchor, subset)
        own = dict(enumerate(settings[at] for at in sorted(subset)))
        is_same = like is not None and like.noise is noise and like.subset == subset
        weights = like.subsets.weights_of(like.blocks, like.blocks) if like and is_same else None
        for rounds_left in reversed(range(MAX_ROUNDS)):
            subsets = space.only(subset)
            own = subsets.fit_from(own, weights).settings
            weights = subsets.weights_of(frozenset(own), frozenset(own))
            if rounds_left and (fresh := _with_fresh_spread(noise, rows, subsets, frozenset(own))):
                noise = fresh
                space = space.with_noise(noise.on(rows), space.problem.anchor, subset)
                continue
            fitted = self._tuned(noise, aside, space, subsets, frozenset(own))
            if (moved := fitted.tuned.moved - SETTLED) < SEARCHED_A_ROW * len(rows):
                break
            if moved < SETTLED_A_ROW * len(rows) and not (like and _is_close(fitted, like)):
                break
            noise, space = fitted.noise, fitted.space
        return fitted

    def reselect(self, fitted: NoiseFit) -> NoiseFit:
        """Return the fit after searching the subset and tuning the noise, in turn."""
        settled = SETTLED + SEARCHED_A_ROW * len(fitted.rows)
        for _ in range(MAX_ROUNDS):
            space = self.space_of(fitted)
            before, space.start = fitted.subset, space.greedy_subset()
            fitted = self._fit_at_start(fitted, space)
            if fitted.subset == before or fitted.tuned.moved < settled:
                break
        return fitted

    def _fit_at_start(self, fitted: NoiseFit, space: TermSpace) -> NoiseFit:
        """Return the fit of the subset at which a search of `space` has ended."""
        subsets, subset = space.subsets, space.start
        if fresh := _with_fresh_spread(fitted.noise, fitted.rows, subsets, subset):
            return self.fit(fresh, fitted.aside, subsets.fit(subset).settings, fitted)
        return self._tuned(fitted.noise, fitted.aside, space, subsets, subset)

    def space_of(self, fitted: NoiseFit) -> TermSpace:
        """Return the space of all terms under a fit's noise, with its subset fitted."""
        space = fitted.space.from_subset(fitted.subset)
        space.subsets.fit_from(fitted.settings, fitted.mode)
        return space

    def with_pairs(self, fitted: NoiseFit, add_pairs: Callable[[TermSpace], TermSpace]) -> NoiseFit:
        """Return the fit after a search for pairs under its noise, in place of any earlier ones."""
        space, mains = self.space_of(fitted), frozenset(range(len(self.whole.mains)))
        paired = add_pairs(space.with_pairs([], fitted.subset & mains) if space.pairs else space)
        return self.with_terms_of(fitted, paired) if paired.pairs or space.pairs else fitted

    def with_terms_of(self, fitted: NoiseFit, paired: TermSpace) -> NoiseFit:
        """Return the fit after a search of `paired`, a space of the same rows with other pairs."""
        if fitted.aside.any():
            self.whole = self.whole.with_pairs(paired.pairs, frozenset())
        else:
            self.whole = TermSpace(self.problem, paired.mains, paired.pairs, design=paired.design)
        self._kept = {fitted.aside.tobytes(): paired}
        return self.reselect(self._fit_at_start(fitted, paired.from_subset(paired.greedy_subset())))

    def log_prior(self, noise: NoiseModel) -> float:
        """Return the log odds of a noise model against the plain one. They pay for the search."""
        problem = self.problem
        found = [each.name for each in problem.groupings if each.role != "given"]
        groups = sum(each.name in found for each in noise.groups)
        other = (
            noise.distribution != problem.plain_noise.distribution
            or noise.scale != TargetTransform()
        )
        parts = (
            other
            + (noise.spread is not None)
            + noise.zeros
            + bool(noise.gaps)
            + groups
            + len(noise.autoregressions)
        )
        searches = groups * math.log(len(found) or 1)
        searches += bool(noise.series) * math.log(len(problem.orderings) or 1)
        return -PART_PENALTY * parts - searches

    def log_posterior(self, fitted: NoiseFit) -> float:
        """Return the log of the evidence times the priors of the noise model and the subset."""
        return (
            sum(fitted.fit_and_occam)
            + self.log_prior(fitted.noise)
            + fitted.space.prior(fitted.subset)
        )

    def _tuned(
        self,
        noise: NoiseModel,
        aside: Flags,
        space: TermSpace,
        subsets: NoiseTuningFitter,
        blocks: Subset,
    ) -> NoiseFit:
        """Return the fit of `blocks` with the noise's parameters moved to their best."""
        tuned, anchor = subsets.tuned(blocks), space.problem.anchor
        anchored = anchor is not None and anchor.parameters == tuned.anchor.parameters
        if not anchored or tuned.moved > UNMOVED + UNMOVED_A_ROW * space.problem.n:
            space = space.with_noise(tuned.noise, tuned.anchor, space.start)
        noise = replace(noise, values=tuned.noise.values)
        return NoiseFit(self.whole, noise, aside, space, subsets, blocks, tuned)

    def _without(self, aside: Flags) -> TermSpace:
        """Return the terms over the rows that are not `aside`. The last two are cached."""
        whole, key = self.whole, aside.tobytes()
        if not aside.any():
            return whole
        if key not in self._kept:
            kept = TermSpace(self.problem.on(np.flatnonzero(~aside)), whole.mains, whole.pairs)
            self._kept = dict([*list(self._kept.items())[-1:], (key, kept)])
        return self._kept[key]


def _is_close(fitted: NoiseFit, other: NoiseFit) -> bool:
    """Return whether a fit is so close to another that its next rounds may decide between them."""
    behind = sum(other.fit_and_occam) - sum(fitted.fit_and_occam)
    return abs(behind) < PART_PENALTY + 2 * fitted.tuned.moved


def _with_fresh_spread(
    noise: NoiseModel, rows: Indices, subsets: NoiseTuningFitter, blocks: Subset
) -> NoiseModel | None:
    """Return the noise with a spread that follows this fit's means, if its own follows others."""
    if noise.spread is None:
        return None
    scores = noise.spread.copy()
    scores[rows] = normal_scores(subsets.solver.expansion(subsets.mode(blocks)).terms[0])
    return replace(noise, spread=scores) if (scores - noise.spread).std() > STALE else None

"""The evidence of subsets when the noise model has parameters, which each subset tunes anew.

A column that soaks up variance between groups lowers that variance, and one that is left out raises
it. Holding the variance fixed would overstate every such Bayes factor. So a subset is first fitted
at one anchor value of the parameters, from sufficient statistics where there are any. The
parameters are then moved to their best values in a reduced model (see `noise_parameters`), and the
change in that model's evidence is carried over. Laplace's method integrates them out.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from occam.hyperprior import Hyperprior
from occam.subsets.block_design import HELD_BYTES, Array, BlockDesign, Indices, Subset
from occam.subsets.block_priors import BlockPrior
from occam.subsets.censored_likelihood import CensoredResponse
from occam.subsets.glm_likelihoods import (
    LEAST_WEIGHT,
    GaussianResponse,
    Latent,
    Likelihood,
    PoissonResponse,
    QuadraticResponse,
    WorkingResponse,
)
from occam.subsets.mode_solvers import leave_one_out, solver_for
from occam.subsets.noise_models import NoiseModel, normal_scores
from occam.subsets.noise_parameters import (
    Covariance,
    Objective,
    ReducedModel,
    maximise,
    noise_occam_factor,
    parameter_covariance,
    reduced_model,
)
from occam.subsets.observations import Observations
from occam.subsets.posterior_mode import ModeSolver, PosteriorMode
from occam.subsets.subset_evidence import MAX_BYTES, SubsetFit, SubsetFitter

EXPANDED_ROWS = 4000  # from here on a likelihood is near enough to quadratic about its mode
TOLERANCE, TOLERANCE_A_ROW = 0.05, 1e-5  # nats left to gain by moving the parameters
RELATIVE_TOLERANCE = 0.01  # or, on a large table, this share of the nats that a subset is behind
REFIT_NATS = 2.0  # a move of the parameters that changes the evidence more retunes the priors
MAX_REFITS, REFIT_OPERATIONS = 3, 5e8  # and the rows x weights^2 that such a refit may cost
MANY_EFFECTS = 3000  # so many random effects determine every parameter well
CROSSED_OPERATIONS = 1e5  # rows x parameters^2 up to which a whole Hessian is found anew
ROUGH = 20.0  # nats of a move, after which an evidence is too rough for that Hessian to matter
WELL_KNOWN, NEAR = 0.06, 20.0  # a parameter with this deviation stays put, within so many nats
FIRST_DEVIATION = 0.1  # of a new parameter's posterior: only a step size for the differences


@dataclass(frozen=True)
class Anchor:
    """What is known about a noise model at the parameters from which all subsets start."""

    covariance: Covariance
    """The posterior covariance of the parameters."""
    latent: Latent | None = None
    """The rows' latent values, if the likelihood is replaced by its expansion about them."""
    parameters: tuple[str, ...] = ()
    """The names of the parameters in `covariance`. They may be another noise model's, whose
    covariance is then only a first guess."""

    def on(self, rows: Indices) -> "Anchor":
        """Return the anchor of these rows alone."""
        return replace(self, latent=None if self.latent is None else self.latent[:, rows])


@dataclass(frozen=True)
class TunedNoise:
    """A noise model at its best parameters for one subset."""

    noise: NoiseModel
    anchor: Anchor
    fit: float
    occam: float
    moved: float
    """Nats by which the first fit was off. Where they are many, fit again from this anchor."""
    deviation: float | None
    """The standard deviation of normal noise, on the target's scale."""

    @property
    def log_evidence(self) -> float:
        """The fit plus the Occam term, which also pays for the parameters."""
        return self.fit + self.occam


@dataclass(frozen=True)
class Solution:
    """A subset's exact posterior, at its own best noise parameters."""

    noise: NoiseModel
    likelihood: Likelihood
    solver: ModeSolver
    mode: PosteriorMode


class NoiseTuningFitter(SubsetFitter):
    """A `SubsetFitter` under a noise model whose parameters can be tuned for each subset.

    `likelihood`, `solver` and `mode` are those at the anchor, and `solution` gives a subset's own.
    While a noise model is being chosen, `tuned` moves the anchor. Once it is chosen, `retune` makes
    every fit tune the parameters for itself.
    """

    def __init__(
        self,
        design: BlockDesign,
        observations: Observations,
        hyperprior: Hyperprior | None = None,
        max_bytes: int = MAX_BYTES,
        anchor: Anchor | None = None,
        like: SubsetFitter | None = None,
    ) -> None:
        """Fit at the anchor. Until `retune` is called, `fits` do not pay for the parameters."""
        self.observations, self.anchor, self._point = observations, anchor, observations.point
        self._exact, self._effects = observations.at(self._point)
        likelihood = self._exact
        if anchor and anchor.latent is not None and not isinstance(likelihood, GaussianResponse):
            likelihood = QuadraticResponse(likelihood, anchor.latent)
        self._retune, self._plain = False, not len(self._point) and likelihood is self._exact
        self._own: dict[Subset, Observations] = {}
        self._hyperprior = hyperprior
        self._best, self._best_evidence = frozenset[int](), 0.0
        self._tolerance = TOLERANCE + TOLERANCE_A_ROW * design.rows
        self._tuned: dict[Subset, TunedNoise] = {}
        self._solutions: dict[Subset, Solution] = {}
        super().__init__(design, likelihood, hyperprior, max_bytes, self._effects, like)

    def retune(self, best: Subset) -> None:
        """Tune the noise for each subset from now on. The anchor was tuned for `best`."""
        if self._plain or self._retune:
            return
        known = self.fit(best), self.fit(frozenset())
        self._retune, self._solutions, self._tuned = True, {}, {}
        self._best, self._best_evidence = best, known[0].log_evidence
        self.fits.clear()
        self._scans.clear()
        for fit in known:
            self._tune(frozenset(fit.settings), fit.settings, fit.weights)

    def tuned(self, subset: Subset) -> TunedNoise:
        """Return the best parameters for a subset, before any call of `retune`."""
        if subset not in self._tuned:
            self._tuned[subset] = self._at_best_parameters(subset)
        return self._tuned[subset]

    def _at_best_parameters(self, subset: Subset) -> TunedNoise:
        fit, observations = self.fit(subset), self.observations
        if self._plain:
            anchor, deviation = Anchor(np.zeros((0, 0))), _deviation(self._exact, fit.noise)
            return TunedNoise(observations.noise, anchor, fit.fit, fit.occam, 0.0, deviation)
        reduced = self._reduced(subset, observations)
        before, bounds = reduced.mode(self.likelihood, self._effects), observations.bounds
        covariance = _first_covariance(reduced.log_posterior, observations, self.anchor)
        point = maximise(reduced.log_posterior, self._point, covariance, bounds, self._tolerance)
        gained = (
            reduced.log_posterior(point) - observations.log_prior(self._point) - before.log_evidence
        )
        cheap = len(point) ** 2 * self.design.rows <= CROSSED_OPERATIONS
        covariance = parameter_covariance(
            reduced.log_posterior, point, observations, covariance, cheap and abs(gained) < ROUGH
        )
        likelihood, effects = observations.at(point)
        after = reduced.mode(likelihood, effects)
        change = after.log_evidence - before.log_evidence
        total = fit.log_evidence + change + noise_occam_factor(observations, point, covariance)
        new_fit = fit.fit + after.fit - before.fit
        noise, occam = observations.noise_at(point), min(total - new_fit, 0.0)
        anchor = Anchor(covariance, self._latent_of(reduced, after), tuple(observations.parameters))
        return TunedNoise(
            noise, anchor, new_fit, occam, abs(gained), _deviation(likelihood, after.noise)
        )

    def solution(self, subset: Subset) -> Solution:
        """Return the posterior at the subset's own parameters."""
        if subset not in self._solutions:
            self._solutions[subset] = self._solve_exactly(subset)
        return self._solutions[subset]

    def leave_one_out(self, subset: Subset) -> Float[Array, " rows"]:
        """Return the log density of each row given the others, at the subset's own parameters."""
        found = self.solution(subset)
        return leave_one_out(found.likelihood, found.solver, found.mode)

    def marginal_weights(self, subset: Subset) -> tuple[Float[Array, " m"], float]:
        """Return weights that predict without the series, and the share of it that they explain.

        Where the columns change along the series too, the mode's weights describe the target given
        the series, and not its mean given the columns alone (Pepe and Anderson, 1994). So the terms
        are fitted again under working independence: to the working response less the groups'
        intercepts, with the series' variance added to each row's noise, and with priors tuned anew.
        """
        found = self.solution(subset)
        mode, at, groups = found.mode, found.solver.expansion(found.mode), len(found.noise.groups)
        assert at.effects is not None
        assert at.effect_precision is not None
        effects, serial = at.effect_precision.effects, at.effects.copy()
        serial[:, : effects.incidence.edges[groups]] = 0.0  # the groups' intercepts come first
        series = effects.at_rows(serial)
        variance = float(np.mean(series**2)) / mode.noise
        curvature = np.maximum(np.trace(at.curvature) / len(series), LEAST_WEIGHT)
        working, row_weights = (
            at.terms + series + at.slope / curvature,
            1 / (1 / curvature + variance),
        )
        design = self._design_of(subset, min(HELD_BYTES, self._max_bytes))
        priors = dict(enumerate(self.fit(subset).settings.values()))
        by_output = []
        for values, intercept in zip(working, mode.weights, strict=False):
            response = WorkingResponse(
                values - intercept, row_weights, mode.noise, found.likelihood
            )
            fitter = SubsetFitter(design, response, self._hyperprior, self._max_bytes)
            first, *others = fitter.fit_from(priors).weights
            by_output.append([intercept + first, *others])
        weights = np.transpose(by_output).ravel()
        shift = design.times(list(priors), weights) - at.terms
        explained = max(variance - float(np.mean((series - shift) ** 2)) / mode.noise, 0.0)
        return weights, explained / max(variance, sum(found.noise.effect_variances()[groups:]))

    def _solve_exactly(self, subset: Subset) -> Solution:
        mode = self.mode(subset)
        if subset not in self._own:
            return Solution(self.observations.noise_at(self._point), self._exact, self.solver, mode)
        own, design = self._own[subset], self._design_of(subset, held_bytes=0)
        likelihood, effects = own.at(own.point)
        first = self.solver.expansion(mode).effects
        solver = solver_for(design, likelihood, self._max_bytes, effects, _flat(first))
        mode = solver.mode(range(len(mode.blocks)), mode.precision.prior, mode.weights)
        return Solution(own.noise, likelihood, solver, mode)

    def _design_of(self, subset: Subset, held_bytes: int) -> BlockDesign:
        return BlockDesign(
            [self.design.block(at) for at in sorted(subset)], self.design.rows, held_bytes
        )

    def _tune(self, subset: Subset, settings: dict[int, BlockPrior], start: Array) -> None:
        super()._tune(subset, settings, start)
        if not self._retune:
            return
        assert self.anchor is not None  # parameters are tuned before any subset is compared
        fit = self.fits[subset]
        behind = self._best_evidence - fit.log_evidence
        if (free := self._free(subset, behind)) is not None:
            fit = self._retuned(subset, free, behind)
            if fit.settings != self.fits[subset].settings:
                del self._modes[subset]
        point = self._own.get(subset, self.observations).point
        occam = noise_occam_factor(self.observations, point, self.anchor.covariance)
        self.fits[subset] = replace(fit, occam_scales=fit.occam_scales + occam)

    def _retuned(self, subset: Subset, free: Indices, behind: float) -> SubsetFit:
        """Return a subset's fit at its own noise parameters, which are noted in `_own`.

        Where those move far, the terms' priors were tuned for the wrong noise, and are tuned again.
        """
        assert self.anchor is not None
        large = self.design.rows >= EXPANDED_ROWS
        tolerance = max(self._tolerance, large * RELATIVE_TOLERANCE * behind)
        rounds = MAX_REFITS if self.design.rows * self.size(subset) ** 2 <= REFIT_OPERATIONS else 0
        model, blocks, fit = self, subset, self.fits[subset]
        for rounds_left in reversed(range(1 + rounds)):
            own = model.observations
            if own.noise.spread is not None and self._needs_own_spread(subset, behind):
                means = model.solver.expansion(model.mode(blocks)).terms[0]
                own = replace(own, noise=replace(own.noise, spread=normal_scores(means)))
            reduced = model._reduced(blocks, own)
            before = reduced.mode(model.likelihood, model._effects)
            point = model._best_point(reduced, free, tolerance)
            self.solver.work += reduced.work
            unchanged = point is model._point and own is model.observations
            if unchanged and model.likelihood is model._exact:
                break
            after = reduced.mode(*own.at(point))
            self._own[subset] = replace(own, noise=own.noise_at(point))
            if not rounds_left or abs(after.log_evidence - before.log_evidence) < REFIT_NATS:
                log_det_change = after.precision.log_determinant - before.precision.log_determinant
                fit = replace(
                    fit,
                    fit=fit.fit + after.fit - before.fit,
                    occam_prior=fit.occam_prior - after.penalty + before.penalty,
                    occam_curvature=fit.occam_curvature - log_det_change / 2,
                )
                break
            anchor = replace(self.anchor, latent=model._latent_of(reduced, after))
            design = self._design_of(subset, HELD_BYTES)
            model = NoiseTuningFitter(
                design, self._own[subset], self._hyperprior, self._max_bytes, anchor
            )
            fit = model.fit_from(dict(enumerate(fit.settings.values())))
            blocks = frozenset(fit.settings)
            self.solver.work += model.solver.work
        names = dict(zip(sorted(blocks), sorted(subset), strict=True))
        return replace(
            fit,
            settings={names[at]: each for at, each in fit.settings.items()},
            supports={names[at]: each for at, each in fit.supports.items()},
        )

    def _reduced(self, subset: Subset, observations: Observations) -> ReducedModel:
        """Return the small model that spans a subset's fit at the anchor."""
        mode = self.mode(subset)
        effects = mode.effects
        if isinstance(self.likelihood, QuadraticResponse) and self._effects:
            effects = _flat(self.solver.expansion(mode).effects)
        return reduced_model(self.design, mode, observations, effects, self._max_bytes)

    def _latent_of(self, reduced: ReducedModel, mode: PosteriorMode) -> Latent | None:
        """Return where to expand the likelihood next, if it is expanded at all."""
        assert reduced.solver is not None
        return None if self.likelihood is self._exact else reduced.solver.expansion(mode).latent

    def _needs_own_spread(self, subset: Subset, behind: float) -> bool:
        """Return whether a subset cannot borrow the spread that follows the best one's means.

        A wide spread, like a high mean, explains which rows pass a limit. So under censoring a
        borrowed spread could stand in for the very terms that a subset lacks.
        """
        lacks_terms = self.observations.censored is not None and not subset >= self._best
        return abs(behind) > NEAR or not subset or lacks_terms

    def _free(self, subset: Subset, behind: float) -> Indices | None:
        """Return the parameters that a subset tunes, or None if its first fit is to stand.

        Near the best subset, well-known parameters would hardly move. With very many random effects
        all are well known. A subset far behind has no probability, so on a large table it is tuned
        only if it gives a Bayes factor: if it is a part of the best one.
        """
        assert self.anchor is not None
        variances, large = self.anchor.covariance.diagonal(), self.design.rows >= EXPANDED_ROWS
        borrows = self.observations.noise.spread is not None
        if abs(behind) > NEAR or not subset or (borrows and self._needs_own_spread(subset, behind)):
            wanted = not large or behind < 0 or subset <= self._best
            return np.arange(len(variances)) if wanted else None
        many = self._effects is not None and self._effects.count > MANY_EFFECTS
        loose = np.flatnonzero(variances > WELL_KNOWN**2)
        return loose if len(loose) and not many else None

    def _best_point(self, reduced: ReducedModel, free: Indices, tolerance: float) -> Array:
        """Return the best parameters where only those of `free` move; or the anchor's own."""
        assert self.anchor is not None

        def whole(part: Array) -> Array:
            point = self._point.copy()
            point[free] = part
            return point

        def objective(part: Array) -> float:
            return reduced.log_posterior(whole(part))

        start, precision = self._point[free], np.linalg.inv(self.anchor.covariance)
        covariance = np.linalg.inv(precision[np.ix_(free, free)])
        found = maximise(objective, start, covariance, self.observations.bounds[:, free], tolerance)
        return self._point if found is start else whole(found)


def first_anchor(observations: Observations) -> Anchor:
    """Return an anchor for a noise model that has not been fitted.

    On a long table it holds first latent values, about which the likelihood is then expanded.
    """
    likelihood, effects = observations.at(observations.point)
    rows, latent = len(observations.target), None
    plain_classes = observations.noise.distribution == "categorical" and not effects
    if rows >= EXPANDED_ROWS and likelihood.outputs == 1 and not plain_classes:
        if isinstance(likelihood, CensoredResponse):
            latent = likelihood.standard[None]
        elif observations.classes or observations.noise.follow_up:
            latent = np.zeros((1, rows))
        elif isinstance(likelihood, PoissonResponse):  # halfway to the counts, as a GLM starts
            latent = np.log((1 + likelihood.counts / likelihood.rate(np.zeros((1, rows)))) / 2)
    return Anchor(np.zeros((0, 0)), latent)


def _deviation(likelihood: Likelihood, noise: float) -> float | None:
    if isinstance(likelihood, GaussianResponse):
        return likelihood.spread * math.sqrt(noise)
    return likelihood.unit if isinstance(likelihood, CensoredResponse) else None


def _flat(effects: Array | None) -> Array | None:
    return None if effects is None else effects.ravel()


def _first_covariance(
    objective: Objective, observations: Observations, anchor: Anchor | None
) -> Covariance:
    """Return the anchor's covariance, completed for the parameters that it does not have."""
    names, known = list(observations.parameters), anchor.parameters if anchor else ()
    if anchor and tuple(names) == known:
        return anchor.covariance
    guess, shared = (
        np.eye(len(names)) * FIRST_DEVIATION**2,
        [name for name in names if name in known],
    )
    if anchor and shared:
        here, there = ([each.index(name) for name in shared] for each in (names, known))
        guess[np.ix_(here, here)] = anchor.covariance[np.ix_(there, there)]
    return parameter_covariance(objective, observations.point, observations, guess, not shared)

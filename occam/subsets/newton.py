"""Newton's method for the posterior mode under a log-concave likelihood.

Random effects are found together with the weights, and integrated out by Laplace's approximation,
as lme4's `glmer` does with `nAGQ = 0`.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from occam.subsets.block_design import Array, BlockDesign, combined
from occam.subsets.glm_likelihoods import (
    ALL,
    Curvature,
    Latent,
    LogConcaveResponse,
)
from occam.subsets.posterior_mode import (
    CandidateCurvature,
    Expansion,
    PosteriorMode,
    WeightPrecision,
    gram_and_coupling,
    outside_from_rows,
    posterior_variances,
)
from occam.subsets.random_effects import EffectPrecision, EffectSets
from occam.subsets.row_threads import threaded

MAX_ROUNDS = 100  # of renewing the curvature; a log-concave posterior needs under ten
QUICK = 0.2  # a step must shrink the decrement to this share, or the curvature is renewed
MAX_HALVINGS = 40  # of a step, which is by then lost in rounding
DECREMENT = 1e-5  # twice the nats left to gain at which the mode counts as found
ROUNDING = 1e-12  # of the fit: a smaller gain could not be seen
CALL_OVERHEAD, ROW_OVERHEAD = 1e6, 500  # the interpreter's and exp's share, as operations


@dataclass(frozen=True)
class Iterate:
    """The weights and random effects at one step, with the log posterior's value and gradient."""

    position: Array
    """The weights, then any random effects."""
    latent: Latent
    fit: float
    """The log-likelihood, less half the random effects' squared length under their prior."""
    penalty: float
    gradient: Array
    """Of the log posterior."""

    @property
    def log_posterior(self) -> float:
        return self.fit - self.penalty


@dataclass(frozen=True)
class Hessian:
    """The Hessian of minus the log posterior, with the random effects eliminated."""

    weights: WeightPrecision
    effects: EffectPrecision | None = None
    coupling: Array | None = None

    def decrement(self, at: Iterate) -> float:
        """Return twice the nats that a step from `at` promises."""
        return float(at.gradient @ self.solve(at.gradient))

    def solve(self, gradient: Array) -> Array:
        if self.effects is None or self.coupling is None:
            return self.weights.solve(gradient)
        of_weights, of_effects = np.split(gradient, [len(self.coupling)])
        step = self.weights.solve(of_weights - self.coupling @ of_effects)
        return np.append(step, self.effects.solve(of_effects[None])[0] - step @ self.coupling)


class Newton:
    """Newton's method with step halving, for a log-concave likelihood."""

    exact = False

    def __init__(
        self,
        design: BlockDesign,
        likelihood: LogConcaveResponse,
        effects: EffectSets | None = None,
        first_effects: Array | None = None,
    ) -> None:
        """Start the random effects at `first_effects`, and later where the last search ended."""
        self.design, self.likelihood, self.effects, self.work = design, likelihood, effects, 0.0
        count = likelihood.outputs * effects.count if effects else 0
        self._last_effects = np.zeros(count) if first_effects is None else first_effects
        self._last_hessian: Hessian | None = None
        self._last_place: tuple[tuple[int, ...], bytes] | None = None
        self._borrowed_hessian: Hessian | None = None
        self._tolerance = DECREMENT
        self._last_mode: tuple[PosteriorMode, Latent] | None = None

    def follow(self, other: "Newton") -> None:
        """Take the first steps to the next mode under the last curvature of a similar model."""
        self._borrowed_hessian = other._last_hessian

    def mode(self, blocks: Sequence[int], prior: Array, start: Array) -> PosteriorMode:
        """Return the posterior of `blocks`, searching from the weights `start`.

        The Hessian costs most, so each one serves for as many steps as converge quickly.
        """
        point = partial(self._point, blocks, prior)
        here = point(np.r_[start, self._last_effects] if self.effects else start)
        here = self._first_steps(here, blocks, prior)
        for rounds_left in reversed(range(MAX_ROUNDS)):
            hessian = self._hessian(blocks, here, prior)
            tolerance = self._tolerance + ROUNDING * abs(here.fit)
            converged = hessian.decrement(here) < tolerance
            if converged or not rounds_left:
                break
            reached = newton_steps(point, here, hessian, tolerance)
            if reached is here:
                break
            here = reached
        return self._found(blocks, here, hessian, converged)

    def _found(
        self, blocks: Sequence[int], here: Iterate, hessian: Hessian, converged: bool = True
    ) -> PosteriorMode:
        weights, self._last_effects = np.split(here.position, [len(hessian.weights.prior)])
        self._last_hessian, self._last_place = hessian, (tuple(blocks), here.position.tobytes())
        fit = here.fit - (hessian.effects.log_determinant / 2 if hessian.effects else 0.0)
        mode = PosteriorMode(
            blocks,
            weights,
            hessian.weights,
            fit,
            here.penalty,
            converged,
            effects=self._last_effects,
        )
        self._last_mode = None if self.effects else (mode, here.latent)
        return mode

    def expansion(self, mode: PosteriorMode) -> Expansion:
        """Return the rows' latent values, slopes and curvatures at a mode."""
        latent = terms = self._terms(mode)
        found = None
        if self.effects and mode.effects is not None:
            found = mode.effects.reshape(len(terms), -1)
            latent = terms + self.effects.at_rows(found)
        slope = self.likelihood.density_and_slope(latent, ALL)[1]
        curvature = self.likelihood.curvature(latent)
        precision = self.effects.posterior_precision(curvature) if self.effects else None
        return Expansion(terms, latent, slope, curvature, found, precision)

    def outside(self, mode: PosteriorMode, blocks: Sequence[int]) -> CandidateCurvature:
        """Return the curvature and gradient of equally wide blocks that the mode's model lacks."""
        size = self.design.blocks[blocks[0]].width * self.likelihood.outputs
        self.work += 2 * self.design.rows * len(blocks) * size * (len(mode.weights) + 4 * size)
        return outside_from_rows(self.design, mode, blocks, self.expansion(mode))

    def gain(self, mode: PosteriorMode, explained: Array) -> Array:
        """Return half the fall in the penalised deviance."""
        return explained / 2

    def determinant_gradient(self, mode: PosteriorMode) -> Array:
        """Return the gradient of -log det(I + L G) / 2, which moves with the weights through W."""
        total, at = np.zeros_like(mode.weights), self.expansion(mode)
        for rows, columns, variance in posterior_variances(self.design, mode, at):
            skew = self.likelihood.skew(at.latent[:, rows], variance, rows)
            total -= (columns @ skew.T).ravel() / 2
        self.work += 2 * self.design.rows * len(total) ** 2 + CALL_OVERHEAD
        return total

    def held_out_latents(self, mode: PosteriorMode) -> tuple[Latent, Latent]:
        """Return each row's latent values one Newton step after it is left out, and their variance.

        They are f - (I - V W)^-1 V g, and the diagonal of (I - V W)^-1 V.
        """
        at = self.expansion(mode)
        latent, spread = at.latent.copy(), np.empty_like(at.latent)
        for rows, variances in self._row_variances(mode, at):
            variance = variances.transpose(2, 0, 1)
            free = np.eye(len(latent)) - variance @ at.curvature[:, :, rows].transpose(2, 0, 1)
            without = variance / free if len(latent) == 1 else np.linalg.solve(free, variance)
            latent[:, rows] -= np.einsum("nab,bn->an", without, at.slope[:, rows])
            spread[:, rows] = np.einsum("naa->an", without)
        return latent, spread

    def _row_variances(
        self, mode: PosteriorMode, at: Expansion
    ) -> Iterable[tuple[slice, Curvature]]:
        return ((rows, each) for rows, _, each in posterior_variances(self.design, mode, at))

    def _terms(self, mode: PosteriorMode) -> Latent:
        if self._last_mode and self._last_mode[0] is mode:
            return self._last_mode[1]
        return self.design.times(mode.blocks, mode.weights)

    def _first_steps(self, here: Iterate, blocks: Sequence[int], prior: Array) -> Iterate:
        """Return where steps lead that need no Hessian of their own."""
        borrowed, self._borrowed_hessian = self._borrowed_hessian, None
        point = partial(self._point, blocks, prior)
        return newton_steps(point, here, borrowed, self._tolerance) if borrowed else here

    def _point(self, blocks: Sequence[int], prior: Array, position: Array) -> Iterate:
        weights, outputs = position[: len(prior)], self.likelihood.outputs
        latent, slopes = np.zeros((2, outputs, self.design.rows))
        if self.effects:
            found = position[len(prior) :].reshape(outputs, -1)
            latent = self.effects.at_rows(found)
        fit, gradient = 0.0, -weights / prior

        def of_chunk(chunk: tuple[slice, list[Array]]) -> tuple[float, Array]:
            rows, parts = chunk
            latent[:, rows] += combined(parts, weights)
            density, slopes[:, rows] = self.likelihood.density_and_slope(latent[:, rows], rows)
            return float(density.sum()), np.concatenate([it @ slopes[:, rows].T for it in parts])

        for density, slope in threaded(of_chunk, self.design.parts(blocks)):
            fit += density
            gradient += slope.ravel()
        if self.effects:
            prior_gradient = self.effects.precision_times(found)
            fit -= float((prior_gradient * found).sum()) / 2
            gradient = np.r_[gradient, (self.effects.sums(slopes) - prior_gradient).ravel()]
        self.work += self.design.rows * (8 * len(weights) + ROW_OVERHEAD) + CALL_OVERHEAD
        return Iterate(position, latent, fit, float(weights @ (weights / prior)) / 2, gradient)

    def _hessian(self, blocks: Sequence[int], at: Iterate, prior: Array) -> Hessian:
        last, place = self._last_hessian, (tuple(blocks), at.position.tobytes())
        if last and place == self._last_place:  # only the prior has changed
            return replace(last, weights=WeightPrecision(last.weights.gram, prior))
        size, curvature = len(prior), self.likelihood.curvature(at.latent)
        effects = self.effects.posterior_precision(curvature) if self.effects else None
        chunks = self.design.chunks(blocks)
        gram, coupling = gram_and_coupling(chunks, size // len(curvature), curvature, effects)
        self.work += (2 * (self.design.rows + coupling.shape[1]) + size) * size**2 + CALL_OVERHEAD
        return Hessian(WeightPrecision(gram, prior), effects, coupling)


def newton_steps(
    point: Callable[[Array], Iterate], here: Iterate, hessian: Hessian, tolerance: float
) -> Iterate:
    """Return where steps under one Hessian lead, for as long as they converge quickly.

    A step is halved until it gains.
    """
    before = math.inf
    while True:
        step = hessian.solve(here.gradient)
        decrement = float(step @ here.gradient)
        if not tolerance / 10 < decrement < QUICK * before:
            return here
        trials = (point(here.position + step / 2**halved) for halved in range(MAX_HALVINGS))
        better = next((each for each in trials if each.log_posterior > here.log_posterior), None)
        if better is None:
            return here
        here, before = better, decrement

"""The ways to a posterior mode: least squares, or else Newton's method.

A Gaussian likelihood has an exact posterior, found from sufficient statistics where they fit in
memory. Classes, counts and censored numbers get Laplace's approximation; see `newton`.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from occam.subsets.block_design import Array, BlockDesign
from occam.subsets.glm_likelihoods import (
    ALL,
    GaussianResponse,
    Latent,
    Likelihood,
)
from occam.subsets.newton import Newton
from occam.subsets.posterior_mode import (
    CandidateCurvature,
    Chunks,
    Expansion,
    ModeSolver,
    PosteriorMode,
    WeightPrecision,
    gram_and_coupling,
    net_chunks,
    outside_from_rows,
    posterior_variances,
)
from occam.subsets.random_effects import EffectSets
from occam.subsets.row_sample import is_long
from occam.subsets.sampled_newton import SampledNewton

HELD_GRAM_WIDTH = 2048  # past this, few of the products are ever used: they are made on demand
STREAMED_GRAM_WIDTH = 8192  # unless that means rebuilding the columns each time
# Beside random effects, the weights' share of a row's leverage is costly. In a table this long it
# is also small, and every row is given the average.
LONG_ROWS, ROWS_A_WEIGHT = 8000, 20


class LeastSquares:
    """Generalised least squares: the noise has the covariance W^-1 + Z Q^-1 Z', up to a factor."""

    exact = True

    def __init__(
        self,
        design: BlockDesign,
        likelihood: GaussianResponse,
        max_bytes: int,
        effects: EffectSets | None = None,
        like: ModeSolver | None = None,
    ) -> None:
        """Take what products it can from `like`, a solver of the same likelihood and effects."""
        self.design, self.likelihood, self.work = design, likelihood, 0.0
        self._curvature = likelihood.weights[None, None]
        self._effects = effects.posterior_precision(self._curvature) if effects else None
        self._whitened = self._expansion(np.zeros((1, design.rows))).slope[0]
        self._total = float(self._whitened @ likelihood.standard)
        self._log_volume = self._effects.log_determinant / 2 if self._effects else 0.0
        widest = HELD_GRAM_WIDTH if design.held else STREAMED_GRAM_WIDTH
        longest = max(design.width, 2 * effects.count if effects else 0)
        fits = design.width <= widest and 8 * design.width * longest <= max_bytes
        self._held: tuple[Array, Array] | None = None
        if fits:
            extended = self._extended(like) if isinstance(like, LeastSquares) else None
            self._held = extended or self._products(range(len(design.blocks)))

    def mode(self, blocks: Sequence[int], prior: Array, start: Array) -> PosteriorMode:
        """Return the exact posterior of `blocks`, at the noise variance of highest evidence."""
        if self._held is None:
            gram, moment = self._products(blocks)
        else:
            at = self.design.indices(blocks)
            gram, moment = self._held[0][at[:, None], at], self._held[1][at]
        precision = WeightPrecision(gram, prior)
        weights = precision.solve(moment)
        length = float(weights @ (weights / prior))
        squares = max(self._total - float(weights @ (2 * moment - gram @ weights)), 0.0)
        noise = self.likelihood.noise(np.array(squares + length))
        fit = float(self.likelihood.log_density(np.array(squares), noise)) - self._log_volume
        penalty = length / (2 * float(noise))
        return PosteriorMode(
            blocks, weights, precision, fit, penalty, True, float(noise), squares + length
        )

    def expansion(self, mode: PosteriorMode) -> Expansion:
        """Return the rows' latent values, slopes and curvatures at a mode."""
        return self._expansion(self.design.times(mode.blocks, mode.weights))

    def outside(self, mode: PosteriorMode, blocks: Sequence[int]) -> CandidateCurvature:
        """Return the curvature and gradient of equally wide blocks that the mode's model lacks."""
        if self._held is None:
            width = self.design.blocks[blocks[0]].width
            self.work += 2 * self.design.rows * len(blocks) * width * (len(mode.weights) + width)
            return outside_from_rows(self.design, mode, blocks, self.expansion(mode))
        gram, moment = self._held
        spans = np.array([self.design.spans[at] for at in blocks])
        cross = gram[self.design.indices(mode.blocks)[:, None], spans.ravel()]
        gradient = moment[spans] - (mode.weights @ cross).reshape(spans.shape)
        return CandidateCurvature(gram[spans[:, :, None], spans[:, None]], cross, gradient)

    def gain(self, mode: PosteriorMode, explained: Array) -> Array:
        """Return the rise in fit less penalty, with the noise variance tuned again."""
        misfit = np.maximum(mode.misfit - explained, 0.0)
        after = self.likelihood.log_density(misfit, self.likelihood.noise(misfit))
        return after - self._log_volume - (mode.fit - mode.penalty)

    def determinant_gradient(self, mode: PosteriorMode) -> Array | None:
        """Return None, since the curvature does not depend on the weights."""
        return None

    def held_out_latents(self, mode: PosteriorMode) -> tuple[Latent, Latent]:
        """Return each row's latent value in the fit without that row, and its variance."""
        at, weights = self.expansion(mode), self.likelihood.weights
        if self._effects and self.design.rows > max(LONG_ROWS, ROWS_A_WEIGHT * len(mode.weights)):
            effective = mode.precision.effective_parameters
            own = self._effects.row_variances()[None]
            variance = own + (1 / weights - own) * effective / self.design.rows
        else:
            runs = posterior_variances(self.design, mode, at)
            variance = np.concatenate([each[0] for _, _, each in runs], axis=1)
        free = np.maximum(1 - weights * variance, np.finfo(float).eps)
        return at.latent - at.slope * variance / free, mode.noise * variance / free

    def _expansion(self, terms: Latent) -> Expansion:
        target, weights = self.likelihood.standard, self.likelihood.weights
        latent, found = terms, None
        if precision := self._effects:
            found = precision.solve(precision.effects.sums(weights * (target - terms)))
            latent = terms + precision.effects.at_rows(found)
        slope = weights * (target - latent)
        return Expansion(terms, latent, slope, self._curvature, found, precision)

    def _extended(self, like: "LeastSquares") -> tuple[Array, Array] | None:
        """Return all products from those of `like`, or None if it has too few of the columns."""
        design, shared = self.design, self.design.shared_with(like.design)
        here, there = design.indices([*shared]), like.design.indices([*shared.values()])
        if like._held is None or 2 * len(here) < design.width:
            return None
        gram, moment = np.zeros((design.width,) * 2), np.zeros(design.width)
        gram[here[:, None], here] = like._held[0][there[:, None], there]
        moment[here] = like._held[1][there]
        if blocks := [at for at in range(len(design.blocks)) if at not in shared]:
            new, order = design.indices(blocks)[1:], design.indices([*shared, *blocks])
            cross = np.zeros((design.width, len(new)))
            for rows, columns, free in net_chunks(
                design, [*shared, *blocks], self._effects, len(new)
            ):
                cross[order] += columns @ (free * self.likelihood.weights[rows]).T
                moment[new] += columns[len(here) :] @ self._whitened[rows]
            cross[new] = (cross[new] + cross[new].T) / 2
            gram[:, new], gram[new] = cross, cross.T
            self.work += 2 * design.rows * cross.size
        return gram, moment

    def _products(self, blocks: Sequence[int]) -> tuple[Array, Array]:
        width, moments = len(self.design.indices(blocks)), []

        def chunks() -> Chunks:  # a streamed design is built once for both products
            for rows, columns in self.design.chunks(blocks):
                moments.append(columns @ self._whitened[rows])
                yield rows, columns

        gram, _ = gram_and_coupling(chunks(), width, self._curvature, self._effects)
        self.work += self.design.rows * width**2
        return gram, np.sum(moments, axis=0)


def solver_for(
    design: BlockDesign,
    likelihood: Likelihood,
    max_bytes: int,
    effects: EffectSets | None = None,
    first_effects: Array | None = None,
    like: ModeSolver | None = None,
) -> ModeSolver:
    """Return least squares for a Gaussian likelihood, and Newton's method for any other."""
    if isinstance(likelihood, GaussianResponse):
        return LeastSquares(design, likelihood, max_bytes, effects, like)
    if effects is None and is_long(design):
        return SampledNewton(design, likelihood)
    return Newton(design, likelihood, effects, first_effects)


def leave_one_out(
    likelihood: Likelihood, solver: ModeSolver, mode: PosteriorMode
) -> Float[Array, " rows"]:
    """Return the log density of each row given the others, under the same prior.

    It is exact for a Gaussian likelihood, and else the density at the row's held-out latent values.
    """
    latent, variance = solver.held_out_latents(mode)
    if isinstance(likelihood, GaussianResponse):
        noise, residual = mode.noise / likelihood.precisions, likelihood.standard - latent[0]
        return likelihood.powers * likelihood.row_densities(residual, variance[0] + noise)
    return likelihood.density_and_slope(latent, ALL)[0]
